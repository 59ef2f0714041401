/* The answers that a model may give when it has tools. */
#include "text/tools.h"

#include <string.h>

#include "grammar/grammar.h"

enum { MAX_SCHEMA_READS = 32 << 20 }; /* Bytes. A format with keys reads a tool's schema once for each property. */

typedef struct {
    const pippin_tools *tools;
    const pippin_tool_format *format;
    pippin_grammar *grammar;
    pippin_arena arena;
    pippin_buffer schema; /* Of the tool at hand. */
    size_t schema_reads;
    pippin_error *err;
} builder;

#define PHRASES(...) (pippin_phrase[]){__VA_ARGS__}, PIPPIN_COUNT(((pippin_phrase[]){__VA_ARGS__}))
#define sequence(b, ...) pippin_phrase_sequence((b)->grammar, PHRASES(__VA_ARGS__))
#define choice(b, ...) pippin_phrase_choice((b)->grammar, PHRASES(__VA_ARGS__))

static pippin_phrase optional(builder *b, pippin_phrase phrase) {
    return pippin_phrase_repeat(b->grammar, phrase, 0, 1);
}

static pippin_phrase pattern(builder *b, const char *text) {
    return pippin_phrase_regex(b->grammar, text, strlen(text));
}

/* The size of the longest special token that `text` begins with. */
static size_t special_prefix(const pippin_tokenizer *tokenizer, const char *text) {
    size_t size = strlen(text);
    while (size && !pippin_tokenizer_is_special(tokenizer, pippin_tokenizer_token_id(tokenizer, text, size))) size--;
    return size;
}

/* A part of the format, with the special tokens in it. */
static pippin_phrase part(builder *b, const char *text) {
    if (!*text) return pippin_phrase_literal(b->grammar, "");
    if (*text == *PIPPIN_CALL_ID) return sequence(b, pattern(b, "[a-zA-Z0-9]{9}"), part(b, text + 1));
    char piece[64] = "";
    size_t special = special_prefix(b->tools->tokenizer, text), size = special ? special : 1;
    memcpy(piece, text, size);
    pippin_phrase first = (special ? pippin_phrase_mark : pippin_phrase_literal)(b->grammar, piece);
    return sequence(b, first, part(b, text + size));
}

static pippin_phrase instance(builder *b, pippin_schema_options options) {
    options.size = sizeof options;
    return pippin_phrase_schema(b->grammar, b->schema.data, b->schema.size, &options);
}

static pippin_phrase value(builder *b, const pippin_json *root, const pippin_json_member *property) {
    const pippin_tool_format *format = b->format;
    pippin_schema_options options = {.property = property->key, .python = !format->quote, .quote = format->quote};
    if (*format->after_value)
        options.raw_end = format->cdata ? "<" : format->after_value + (*format->after_value == '\n');
    pippin_phrase plain = instance(b, options);
    if (!format->cdata || !(pippin_schema_kinds(root, &property->value) & 1U << PIPPIN_JSON_STRING)) return plain;
    options.raw_end = PIPPIN_CDATA_CLOSE;
    return choice(b, plain, sequence(b, part(b, PIPPIN_CDATA_OPEN), instance(b, options), part(b, PIPPIN_CDATA_CLOSE)));
}

static bool is_required(const pippin_json *required, const char *key) {
    for (size_t i = 0; pippin_json_is(required, PIPPIN_JSON_ARRAY) && i < required->count; i++)
        if (pippin_json_string(&required->items[i]) && !strcmp(required->items[i].text, key)) return true;
    return false;
}

/* A format with keys writes the listed properties and no others, so only what follows from that can be enforced. */
static pippin_status check_listed(builder *b, const pippin_json *root, const pippin_json *properties) {
    static const char *const refused[] = {"$ref",
                                          "$dynamicRef",
                                          "allOf",
                                          "anyOf",
                                          "oneOf",
                                          "not",
                                          "if",
                                          "enum",
                                          "const",
                                          "patternProperties",
                                          "propertyNames",
                                          "minProperties",
                                          "maxProperties",
                                          "dependencies",
                                          "dependentRequired",
                                          "dependentSchemas"};
    for (size_t i = 0; i < PIPPIN_COUNT(refused); i++)
        if (pippin_json_get(root, refused[i]))
            return pippin_fail(b->err, PIPPIN_ERR_UNSUPPORTED,
                               "%s cannot be enforced at the top of its parameters in this model's format", refused[i]);
    const pippin_json *required = pippin_json_get(root, "required");
    if ((properties && properties->kind != PIPPIN_JSON_OBJECT) || (required && required->kind != PIPPIN_JSON_ARRAY))
        return pippin_fail(b->err, PIPPIN_ERR_ARGUMENT, "properties must be an object, and required a list");
    b->schema_reads += properties ? properties->count * b->schema.size : 0;
    if (b->schema_reads > MAX_SCHEMA_READS)
        return pippin_fail(b->err, PIPPIN_ERR_LIMIT, "the schemas' bytes times their properties pass the limit of %d",
                           MAX_SCHEMA_READS);
    for (size_t i = 0; required && i < required->count; i++)
        if (!pippin_json_string(&required->items[i]) || !pippin_json_get(properties, required->items[i].text))
            return pippin_fail(b->err, PIPPIN_ERR_UNSUPPORTED, "required names a property that is not listed");
    for (size_t i = 0; properties && i < properties->count; i++) {
        const pippin_json_member *at = &properties->members[i];
        if (!at->key_size || strcspn(at->key, "\"<>=:,(){} \t\r\n") != at->key_size)
            return pippin_fail(b->err, PIPPIN_ERR_UNSUPPORTED, "this model's format cannot spell the key '%.100s'",
                               at->key);
    }
    return PIPPIN_OK;
}

static pippin_status keyed_arguments(builder *b, pippin_phrase *out) {
    const pippin_tool_format *format = b->format;
    const pippin_json *root;
    PIPPIN_TRY(pippin_json_parse(&b->arena, b->schema.data, b->schema.size, &root, b->err));
    const pippin_json *properties = pippin_json_get(root, "properties");
    PIPPIN_TRY(check_listed(b, root, properties));
    pippin_phrase before = part(b, format->before_key), after = part(b, format->after_key);
    pippin_phrase end = part(b, format->after_value), separator = part(b, format->separator);
    pippin_phrase rest = *out = part(b, ""); /* The arguments from here on: after another, and as the first. */
    for (size_t i = properties ? properties->count : 0; i--;) {
        const pippin_json_member *property = &properties->members[i];
        pippin_phrase key = pippin_phrase_literal(b->grammar, property->key);
        pippin_phrase one = sequence(b, before, key, after, value(b, root, property), end);
        bool required = is_required(pippin_json_get(root, "required"), property->key);
        *out = required ? sequence(b, one, rest) : choice(b, sequence(b, one, rest), *out);
        one = sequence(b, separator, one);
        rest = sequence(b, required ? one : optional(b, one), rest);
    }
    return PIPPIN_OK;
}

static pippin_status arguments(builder *b, const pippin_tool *tool, pippin_phrase *out) {
    pippin_buffer_truncate(&b->schema, 0);
    /* The templates of these formats sort keys. */
    pippin_json_writer json = {.out = &b->schema, .sort_keys = b->format->quote};
    if (tool->parameters)
        pippin_json_put_value(&json, NULL, tool->parameters);
    else
        pippin_buffer_add_text(&b->schema, "{\"properties\":{}}");
    PIPPIN_TRY(pippin_buffer_status(&b->schema, b->err));
    if (b->format->after_key) return keyed_arguments(b, out);
    *out = instance(b, (pippin_schema_options){.object = true, .closed = true});
    return PIPPIN_OK;
}

static bool is_chosen(const pippin_tool_choice *chosen, const char *name) {
    for (size_t i = 0; chosen->names && i < chosen->name_count; i++)
        if (!strcmp(chosen->names[i], name)) return true;
    return !chosen->names;
}

static pippin_status any_call(builder *b, const pippin_tool_choice *chosen, pippin_phrase *out) {
    const pippin_tools *tools = b->tools;
    for (size_t i = 0; chosen->names && i < chosen->name_count; i++)
        if (!pippin_tools_find(tools, chosen->names[i], strlen(chosen->names[i])))
            return pippin_fail(b->err, PIPPIN_ERR_ARGUMENT, "tool_choice names '%.200s', which is not among the tools",
                               chosen->names[i]);
    pippin_phrase *calls = pippin_arena_new(&b->arena, pippin_phrase, tools->count);
    if (!calls) return pippin_fail_nomem(b->err);
    pippin_phrase after_name = part(b, b->format->after_name);
    size_t count = 0;
    for (const pippin_tool *tool = tools->items; tool < tools->items + tools->count; tool++) {
        if (!is_chosen(chosen, tool->name)) continue;
        pippin_phrase given;
        pippin_status status = arguments(b, tool, &given);
        if (status == PIPPIN_OK) status = pippin_exprs_status(&b->grammar->store, b->err);
        if (status != PIPPIN_OK) return pippin_error_prefix(b->err, status, "the tool %s", tool->name);
        calls[count++] = sequence(b, pippin_phrase_literal(b->grammar, tool->name), after_name, given);
    }
    *out = sequence(b, part(b, b->format->before_name), pippin_phrase_choice(b->grammar, calls, count),
                    part(b, b->format->after_arguments));
    return PIPPIN_OK;
}

/* An answer that need not have calls. */
static pippin_phrase free_answer(builder *b, pippin_phrase calls) {
    const pippin_tool_format *format = b->format;
    if (!*format->mark) return choice(b, pattern(b, "[ \\t\\r\\n]*([^{ \\t\\r\\n][\\s\\S]*)?"), calls);
    pippin_phrase text = pippin_phrase_text(b->grammar, &format->mark, 1);
    if (pippin_tool_format_is_list(format))
        calls =
            choice(b, calls, sequence(b, part(b, format->mark), part(b, format->open), part(b, format->close), text));
    return sequence(b, text, optional(b, calls));
}

static pippin_status build(builder *b, const pippin_tool_choice *chosen) {
    const pippin_tool_format *format = b->format;
    pippin_phrase call;
    PIPPIN_TRY(any_call(b, chosen, &call));
    if (format->between && !chosen->single)
        call = sequence(
            b, call,
            pippin_phrase_repeat(b->grammar, sequence(b, part(b, format->between), call), 0, PIPPIN_UNBOUNDED));
    pippin_phrase whole = sequence(b, part(b, format->mark), part(b, format->open), call, part(b, format->close));
    if (!chosen->required && chosen->schema)
        whole = choice(b, whole, pippin_phrase_schema(b->grammar, chosen->schema, strlen(chosen->schema), NULL));
    else if (!chosen->required)
        whole = free_answer(b, whole);
    return pippin_grammar_finish(b->grammar, whole, b->err);
}

pippin_status pippin_tools_grammar(const pippin_tools *tools, const pippin_tool_choice *given, pippin_grammar **out,
                                   pippin_error *err) {
    *out = NULL;
    pippin_tool_choice chosen = PIPPIN_TOOL_CHOICE_INIT;
    PIPPIN_TRY(pippin_options_merge(&chosen, sizeof chosen, given, err));
    builder b = {.tools = tools, .format = tools->format, .err = err};
    PIPPIN_TRY(pippin_grammar_create(&b.grammar, err));
    pippin_status status = build(&b, &chosen);
    pippin_buffer_free(&b.schema);
    pippin_arena_free(&b.arena);
    if (status == PIPPIN_OK)
        *out = b.grammar;
    else
        pippin_grammar_destroy(b.grammar);
    return status;
}
