/* probe_tools FOLDER REQUEST
 *
 * The request is a JSON file with "tools", and optionally "required", "single" and "schema" (a string). The result has:
 *   for "messages", the "prompt" and its "ids";
 *   for each of "answers", and of so many "walks" through the grammar's masks, what it parses to. It fails unless every
 *   cut of the text gives the same. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "pippin.h"

typedef struct {
    pippin_chat *chat;
    pippin_tools *tools;
    pippin_grammar *grammar;
    pippin_tool_choice choice;
    pippin_error err;
} probe;

static void check(probe *p, pippin_status status) {
    if (status == PIPPIN_OK) return;
    fprintf(stderr, "%s\n", p->err.message);
    _Exit(1);
}

static void add_fresh(pippin_buffer *to, pippin_text text) {
    pippin_buffer_add(to, text.data + text.fresh, text.size - text.fresh);
}

/* In pieces of `step` bytes after the first `cut`. `fresh` gets what a stream would send. */
static pippin_call_parser *parse(probe *p, const char *text, size_t cut, size_t step, pippin_buffer *fresh) {
    pippin_call_parser *parser;
    check(p, pippin_call_parser_create(p->tools, &p->choice, &parser, &p->err));
    const pippin_answer *answer = pippin_call_parser_answer(parser);
    pippin_buffer_truncate(fresh, 0);
    for (size_t at = 0, size = strlen(text), piece = cut, named = 0, last = 0; !last; at += piece, piece = step) {
        if ((last = piece >= size - at)) piece = size - at;
        check(p, pippin_call_parser_push(parser, text + at, piece, last, &p->err));
        add_fresh(fresh, answer->content);
        for (size_t i = 0; i < answer->call_count; i++) {
            if (i == named) pippin_buffer_format(fresh, "\n%s\n", answer->calls[named++].name);
            add_fresh(fresh, answer->calls[i].arguments);
        }
    }
    return parser;
}

static bool is_allowed(probe *p, const char *text) {
    const pippin_tokenizer *tokenizer = pippin_chat_tokenizer(p->chat);
    int32_t *ids;
    size_t count, taken = 0;
    pippin_matcher *matcher;
    check(p,
          pippin_tokenizer_encode(tokenizer, text, strlen(text), PIPPIN_ENCODE_PARSE_SPECIAL, &ids, &count, &p->err));
    check(p, pippin_matcher_create(p->grammar, tokenizer, &matcher, &p->err));
    while (taken < count && pippin_matcher_accept(matcher, ids[taken], NULL) == PIPPIN_OK) taken++;
    bool allowed = taken == count && pippin_matcher_is_complete(matcher);
    pippin_matcher_destroy(matcher);
    pippin_free(ids);
    return allowed;
}

static void put_answer(probe *p, pippin_json_writer *json, const char *text, bool cut_everywhere) {
    pippin_buffer whole = {0}, pieces = {0};
    size_t size = strlen(text);
    pippin_call_parser *parser = parse(p, text, size, size, &whole);
    for (size_t cut = 0; cut <= (cut_everywhere ? size : 0); cut++) {
        pippin_call_parser_destroy(parse(p, text, cut, cut ? size : 1, &pieces));
        if (strcmp(pippin_buffer_text(&whole), pippin_buffer_text(&pieces)) != 0)
            check(p, pippin_fail(&p->err, PIPPIN_ERR_FORMAT, "a cut at byte %zu changes %s", cut, text));
    }
    const pippin_answer *answer = pippin_call_parser_answer(parser);
    pippin_json_begin_object(json, NULL);
    pippin_json_put_string(json, "text", text);
    pippin_json_put_bool(json, "allowed", is_allowed(p, text));
    pippin_json_put_string(json, "content", answer->content.data);
    pippin_json_begin_array(json, "calls");
    for (const pippin_tool_call *call = answer->calls; call && call < answer->calls + answer->call_count; call++) {
        pippin_json_begin_array(json, NULL);
        pippin_json_put_string(json, NULL, call->name);
        pippin_json_put_string(json, NULL, call->complete ? call->arguments.data : NULL);
        pippin_json_end_array(json);
    }
    pippin_json_end_array(json);
    pippin_json_end_object(json);
    pippin_call_parser_destroy(parser);
    pippin_buffer_free(&whole);
    pippin_buffer_free(&pieces);
}

/* Prefers punctuation and long tokens, which end values. False if it has not ended in time. */
static bool walk(probe *p, uint64_t seed, pippin_buffer *text) {
    const pippin_tokenizer *tokenizer = pippin_chat_tokenizer(p->chat);
    uint32_t allowed[32];
    int32_t count = pippin_tokenizer_vocab_size(tokenizer);
    if (count > 1024) check(p, pippin_fail(&p->err, PIPPIN_ERR_LIMIT, "the vocabulary is too large"));
    pippin_matcher *matcher;
    check(p, pippin_matcher_create(p->grammar, tokenizer, &matcher, &p->err));
    for (size_t step = 0; step < 600 && !pippin_matcher_is_complete(matcher); step++) {
        check(p, pippin_matcher_mask(matcher, allowed, &p->err));
        int32_t chosen = -1;
        size_t total = 0, size;
        for (int32_t id = 0; id < count; id++) {
            const char *bytes = pippin_tokenizer_token_bytes(tokenizer, id, &size);
            if (!(allowed[id / 32] >> id % 32 & 1) || !*bytes) continue;
            size_t weight = size > 2 || strchr("\"'\\,:<>)]}\n", *bytes) ? 20 : 1;
            seed = seed * 6364136223846793005U + 1442695040888963407U;
            if ((seed >> 33) % (total += weight) < weight) chosen = id;
        }
        check(p, pippin_matcher_accept(matcher, chosen, &p->err));
        const char *bytes = pippin_tokenizer_token_bytes(tokenizer, chosen, &size);
        pippin_buffer_add(text, bytes, size);
    }
    bool complete = pippin_matcher_is_complete(matcher);
    pippin_matcher_destroy(matcher);
    return complete;
}

static void put_prompt(probe *p, pippin_json_writer *json, const pippin_buffer *messages) {
    pippin_prompt *prompt;
    pippin_chat_options options = {sizeof options, .tools = p->tools};
    check(p, pippin_chat_encode(p->chat, messages->data, messages->size, &options, &prompt, &p->err));
    pippin_json_put_string(json, "prompt", prompt->text);
    pippin_json_begin_array(json, "ids");
    for (size_t i = 0; i < prompt->count; i++) pippin_json_put_int(json, NULL, prompt->ids[i]);
    pippin_json_end_array(json);
    pippin_prompt_free(prompt);
}

static const pippin_buffer *spelled(const pippin_json *value, pippin_buffer *text) {
    pippin_buffer_truncate(text, 0);
    pippin_json_put_value(&(pippin_json_writer){.out = text}, NULL, value);
    return text;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    probe p = {.choice = PIPPIN_TOOL_CHOICE_INIT};
    pippin_arena arena = {0};
    pippin_buffer text = {0}, out = {0};
    const pippin_json *request;
    check(&p, pippin_json_read_file(&arena, argv[2], &request, &p.err));
    pippin_json_bool(pippin_json_get(request, "required"), &p.choice.required);
    pippin_json_bool(pippin_json_get(request, "single"), &p.choice.single);
    p.choice.schema = pippin_json_string(pippin_json_get(request, "schema"));
    check(&p, pippin_chat_open(argv[1], &p.chat, &p.err));
    spelled(pippin_json_get(request, "tools"), &text);
    check(&p, pippin_tools_create(p.chat, text.data, text.size, NULL, &p.tools, &p.err));
    check(&p, pippin_tools_grammar(p.tools, &p.choice, &p.grammar, &p.err));

    pippin_json_writer json = {.out = &out};
    pippin_json_begin_object(&json, NULL);
    const pippin_json *messages = pippin_json_get(request, "messages"), *answers = pippin_json_get(request, "answers");
    if (messages) put_prompt(&p, &json, spelled(messages, &text));
    pippin_json_begin_array(&json, "answers");
    for (size_t i = 0; answers && i < answers->count; i++) put_answer(&p, &json, answers->items[i].text, true);
    int64_t walks = 0;
    pippin_json_int(pippin_json_get(request, "walks"), &walks);
    for (int64_t i = 0; i < walks; i++) {
        pippin_buffer_truncate(&text, 0);
        if (walk(&p, (uint64_t)i, &text)) put_answer(&p, &json, pippin_buffer_text(&text), false);
    }
    pippin_json_end_array(&json);
    pippin_json_end_object(&json);
    puts(pippin_buffer_text(&out));

    pippin_grammar_destroy(p.grammar);
    pippin_tools_destroy(p.tools);
    pippin_chat_close(p.chat);
    pippin_buffer_free(&text);
    pippin_buffer_free(&out);
    pippin_arena_free(&arena);
    return 0;
}
