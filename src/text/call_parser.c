/* An answer's text and calls, as it arrives. Each step reads one whole part of a format, or waits for more text; only a
 * JSON object is passed on byte by byte. */
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "text/literal.h"
#include "text/tools.h"

typedef enum { TEXT, OBJECT, KEYS, AFTER_OBJECT, AFTER_CALL } phase;

struct pippin_call_parser {
    const pippin_tools *tools;
    const pippin_tool_format *format;
    bool at_start_only; /* A call cannot follow text. */
    phase phase;
    pippin_buffer unread, content;
    pippin_buffer calls;     /* Of pippin_tool_call. */
    pippin_buffer arguments; /* Of all calls, with a NUL between two. */
    pippin_answer answer;

    const pippin_tool *tool; /* Of the last call. */
    pippin_json_writer json; /* With keys: writes its arguments. */
    size_t depth;            /* Without: how far its object has come. */
    bool quoted, escaped;
};

static pippin_tool_call *last_call(const pippin_call_parser *p) {
    return (pippin_tool_call *)(p->calls.data + p->calls.size) - 1;
}

/* A part of the format. Its white space stands for any, and may also precede its brackets. Otherwise `at` stays. */
static pippin_scan scan_part(pippin_scanner *text, const char *part) {
    pippin_scanner rest = *text;
    for (bool loose = false; *part; part++) {
        if (loose || pippin_is_blank(*part) || strchr("{}],", *part)) pippin_scan_blanks(&rest);
        loose = *part == '{';
        if (pippin_is_blank(*part)) continue;
        size_t size = *part == *PIPPIN_CALL_ID ? PIPPIN_CALL_ID_SIZE : 1;
        if ((size_t)(rest.end - rest.at) < size) return PIPPIN_SCAN_SHORT;
        if (size == 1 && *rest.at != *part) return PIPPIN_SCAN_WRONG;
        rest.at += size;
    }
    *text = rest;
    return PIPPIN_SCAN_FOUND;
}

/* Up to a call's arguments. */
static pippin_scan open_call(pippin_call_parser *p, pippin_scanner *text) {
    pippin_scan_blanks(text);
    PIPPIN_SCAN(scan_part(text, p->format->before_name));
    const char *name = text->at;
    while (text->at < text->end && *text->at != *p->format->after_name)
        if (++text->at - name > PIPPIN_MAX_TOOL_NAME) return PIPPIN_SCAN_WRONG;
    if (text->at == text->end) return PIPPIN_SCAN_SHORT;
    p->tool = pippin_tools_find(p->tools, name, (size_t)(text->at - name));
    if (!p->tool) return PIPPIN_SCAN_WRONG;
    PIPPIN_SCAN(scan_part(text, p->format->after_name));
    if (p->calls.size) pippin_buffer_add_byte(&p->arguments, 0);
    pippin_buffer_add(&p->calls, &(pippin_tool_call){.name = p->tool->name}, sizeof(pippin_tool_call));
    p->phase = p->format->after_key ? KEYS : OBJECT;
    p->json = (pippin_json_writer){.out = &p->arguments, .spaced = true};
    if (p->phase == KEYS) pippin_json_begin_object(&p->json, NULL);
    return PIPPIN_SCAN_FOUND;
}

static pippin_scan open_calls(pippin_call_parser *p, pippin_scanner *text, bool last) {
    const pippin_tool_format *format = p->format;
    PIPPIN_SCAN(pippin_scan_word(text, format->mark));
    pippin_scan found = scan_part(text, format->open);
    if (found == PIPPIN_SCAN_FOUND) {
        found = pippin_tool_format_is_list(format) ? scan_part(text, format->close) : PIPPIN_SCAN_WRONG;
        if (found == PIPPIN_SCAN_WRONG) found = open_call(p, text);
    }
    if (found != PIPPIN_SCAN_SHORT || !last || !*format->mark) return found;
    text->at = text->end; /* A call that was cut off before its name is no text either. */
    return PIPPIN_SCAN_FOUND;
}

/* A run of blanks and the byte after it are text, unless calls open there. */
static pippin_scan read_text(pippin_call_parser *p, pippin_scanner *text, bool last) {
    const char *begin = text->at;
    if (p->at_start_only && p->content.size) {
        text->at = text->end;
    } else {
        pippin_scan_blanks(text);
        pippin_scanner rest = *text;
        pippin_scan found = open_calls(p, &rest, last);
        if (found == PIPPIN_SCAN_FOUND) *text = rest;
        if (found == PIPPIN_SCAN_FOUND || (found == PIPPIN_SCAN_SHORT && !last)) return found;
        text->at += text->at < text->end;
    }
    pippin_buffer_add(&p->content, begin, (size_t)(text->at - begin));
    return PIPPIN_SCAN_FOUND;
}

static pippin_scan read_object(pippin_call_parser *p, pippin_scanner *text) {
    char byte = *text->at++;
    if (!p->depth && byte != '{') return pippin_is_blank(byte) ? PIPPIN_SCAN_FOUND : PIPPIN_SCAN_WRONG;
    if (!byte) return PIPPIN_SCAN_WRONG;
    pippin_buffer_add_byte(&p->arguments, byte);
    p->quoted ^= byte == '"' && !p->escaped;
    p->escaped = p->quoted && byte == '\\' && !p->escaped;
    p->depth += !p->quoted && byte == '{';
    p->depth -= !p->quoted && byte == '}';
    if (p->depth) return PIPPIN_SCAN_FOUND;
    last_call(p)->complete = true;
    p->phase = AFTER_OBJECT;
    return PIPPIN_SCAN_FOUND;
}

static pippin_json_kind kind_of(const char *json) {
    static const char first[] = "ntf[{";
    static const pippin_json_kind kinds[] = {PIPPIN_JSON_NULL, PIPPIN_JSON_BOOL, PIPPIN_JSON_BOOL, PIPPIN_JSON_ARRAY,
                                             PIPPIN_JSON_OBJECT};
    if (strchr(first, *json)) return kinds[strchr(first, *json) - first];
    return strpbrk(json, ".eE") ? PIPPIN_JSON_FLOAT : PIPPIN_JSON_INTEGER;
}

/* A bare value is a string, unless it spells something else that the schema takes. */
static void put_bare_value(pippin_call_parser *p, unsigned kinds, pippin_scanner value) {
    pippin_buffer ended = {0}, json = {0};
    pippin_buffer_add(&ended, value.at, (size_t)(value.end - value.at));
    pippin_buffer_add_byte(&ended, ',');
    pippin_scanner whole = {pippin_buffer_text(&ended), pippin_buffer_text(&ended) + ended.size}, text = whole;
    pippin_scan found =
        pippin_scan_value(&text, NULL, &(pippin_json_writer){.out = &json, .depth = 1, .after_key = true});
    pippin_scan_blanks(&text);
    if (found == PIPPIN_SCAN_FOUND && json.size && text.end - text.at == 1 && *json.data != '"' &&
        kinds & 1U << kind_of(json.data))
        pippin_scan_value(&whole, NULL, &p->json);
    else
        pippin_json_put_text(&p->json, NULL, value.at, (size_t)(value.end - value.at));
    p->arguments.failed |= ended.failed || json.failed;
    pippin_buffer_free(&ended);
    pippin_buffer_free(&json);
}

static unsigned kinds_of_argument(pippin_call_parser *p, pippin_scanner key) {
    const pippin_json *root = p->tool->parameters, *properties = pippin_json_get(root, "properties");
    for (size_t i = 0; pippin_json_is(properties, PIPPIN_JSON_OBJECT) && i < properties->count; i++) {
        const pippin_json_member *at = &properties->members[i];
        if (at->key_size == (size_t)(key.end - key.at) && !memcmp(at->key, key.at, at->key_size))
            return pippin_schema_kinds(root, &at->value);
    }
    return pippin_schema_kinds(root, NULL);
}

static pippin_scan read_value(pippin_call_parser *p, pippin_scanner *text, pippin_scanner key) {
    const pippin_tool_format *format = p->format;
    unsigned kinds = *format->after_value ? kinds_of_argument(p, key) : 0;
    if (!(kinds & 1U << PIPPIN_JSON_STRING)) {
        PIPPIN_SCAN(pippin_scan_value(text, format->quote, &p->json));
        return scan_part(text, format->after_value);
    }
    pippin_scanner value;
    pippin_scan wrapped = format->cdata ? pippin_scan_word(text, PIPPIN_CDATA_OPEN) : PIPPIN_SCAN_WRONG;
    if (wrapped == PIPPIN_SCAN_SHORT) return wrapped;
    PIPPIN_SCAN(pippin_scan_until(text, wrapped ? PIPPIN_CDATA_CLOSE : format->after_value, &value));
    put_bare_value(p, kinds, value);
    return pippin_scan_word(text, wrapped ? format->after_value : "");
}

/* One argument, or the end of them. */
static pippin_scan read_argument(pippin_call_parser *p, pippin_scanner *text) {
    const pippin_tool_format *format = p->format;
    pippin_scan found = scan_part(text, format->after_arguments);
    if (found == PIPPIN_SCAN_FOUND) {
        pippin_json_end_object(&p->json);
        last_call(p)->complete = true;
        p->phase = AFTER_CALL;
    }
    if (found != PIPPIN_SCAN_WRONG) return found;
    if (p->json.has_items) PIPPIN_SCAN(scan_part(text, format->separator));
    PIPPIN_SCAN(scan_part(text, format->before_key));
    pippin_scanner key;
    PIPPIN_SCAN(pippin_scan_until(text, format->after_key, &key));
    pippin_json_writer before = p->json;
    size_t size = p->arguments.size;
    pippin_json_put_key(&p->json, key.at, (size_t)(key.end - key.at));
    found = read_value(p, text, key);
    if (found == PIPPIN_SCAN_FOUND) return found;
    p->json = before;
    pippin_buffer_truncate(&p->arguments, size);
    return found;
}

static pippin_scan read_after_call(pippin_call_parser *p, pippin_scanner *text) {
    const pippin_tool_format *format = p->format;
    pippin_scan found = format->between ? scan_part(text, format->between) : PIPPIN_SCAN_WRONG;
    if (found != PIPPIN_SCAN_WRONG) return found == PIPPIN_SCAN_FOUND ? open_call(p, text) : found;
    PIPPIN_SCAN(scan_part(text, format->close));
    p->phase = TEXT;
    return PIPPIN_SCAN_FOUND;
}

static pippin_scan read_part(pippin_call_parser *p, pippin_scanner *text, bool last) {
    switch (p->phase) {
    case TEXT: return read_text(p, text, last);
    case OBJECT: return read_object(p, text);
    case KEYS: return read_argument(p, text);
    case AFTER_CALL: return read_after_call(p, text);
    case AFTER_OBJECT: break;
    }
    PIPPIN_SCAN(scan_part(text, p->format->after_arguments));
    p->phase = AFTER_CALL;
    return PIPPIN_SCAN_FOUND;
}

static void publish(pippin_call_parser *p) {
    pippin_tool_call *calls = (void *)p->calls.data;
    p->answer = (pippin_answer){.content = {pippin_buffer_text(&p->content), p->content.size, p->answer.content.size},
                                .calls = calls,
                                .call_count = p->calls.size / sizeof *calls};
    const char *at = pippin_buffer_text(&p->arguments);
    for (size_t i = 0; i < p->answer.call_count; at += calls[i++].arguments.size + 1) {
        size_t known = calls[i].arguments.size;
        calls[i].arguments = (pippin_text){at, known + strlen(at + known), known};
    }
}

pippin_status pippin_call_parser_push(pippin_call_parser *p, const char *piece, size_t size, bool last,
                                      pippin_error *err) {
    pippin_buffer_add(&p->unread, piece, size);
    pippin_scanner text = {pippin_buffer_text(&p->unread), pippin_buffer_text(&p->unread) + p->unread.size};
    pippin_scan found = PIPPIN_SCAN_FOUND;
    while (found == PIPPIN_SCAN_FOUND && text.at < text.end && !p->calls.failed) {
        pippin_scanner rest = text;
        found = read_part(p, &rest, last);
        if (found == PIPPIN_SCAN_FOUND) text = rest;
    }
    if (p->unread.size) memmove(p->unread.data, text.at, (size_t)(text.end - text.at));
    pippin_buffer_truncate(&p->unread, (size_t)(text.end - text.at));
    if (p->unread.failed || p->content.failed || p->calls.failed || p->arguments.failed) {
        p->answer = (pippin_answer){.content = {""}};
        return pippin_fail_nomem(err);
    }
    publish(p);
    if (found != PIPPIN_SCAN_WRONG) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "the answer is malformed in or after its call of %s",
                       last_call(p)->name);
}

pippin_status pippin_call_parser_create(const pippin_tools *tools, const pippin_tool_choice *choice,
                                        pippin_call_parser **out, pippin_error *err) {
    *out = NULL;
    pippin_tool_choice chosen = PIPPIN_TOOL_CHOICE_INIT;
    PIPPIN_TRY(pippin_options_merge(&chosen, sizeof chosen, choice, err));
    *out = malloc(sizeof **out);
    if (!*out) return pippin_fail_nomem(err);
    **out = (pippin_call_parser){.tools = tools,
                                 .format = tools->format,
                                 .at_start_only = chosen.schema || !*tools->format->mark,
                                 .answer = {.content = {""}}};
    return PIPPIN_OK;
}

void pippin_call_parser_destroy(pippin_call_parser *parser) {
    if (!parser) return;
    pippin_buffer_free(&parser->unread);
    pippin_buffer_free(&parser->content);
    pippin_buffer_free(&parser->calls);
    pippin_buffer_free(&parser->arguments);
    free(parser);
}

const pippin_answer *pippin_call_parser_answer(const pippin_call_parser *parser) { return &parser->answer; }
