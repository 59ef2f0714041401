/* An answer with tool calls, in every format. What it parses to does not depend on the pieces in which it arrives. */
#include <string.h>

#include "base/bytes.h"
#include "fuzz.h"
#include "text/tools.h"

static const char TOOLS[] = "[{\"function\":{\"name\":\"f\",\"parameters\":{\"properties\":{"
                            "\"s\":{\"type\":\"string\"},\"n\":{\"type\":[\"array\",\"number\"]}}}}}]";

static void check_json(pippin_text text) {
    pippin_arena arena = {0};
    const pippin_json *value;
    fuzz_check(pippin_json_parse(&arena, text.data, text.size, &value, &fuzz_error) == PIPPIN_OK);
    pippin_arena_free(&arena);
}

static bool parse(const pippin_tools *tools, const char *text, size_t size, size_t step, pippin_buffer *out) {
    pippin_call_parser *parser;
    fuzz_check(fuzz_ok(pippin_call_parser_create(tools, NULL, &parser, &fuzz_error)));
    bool good = true;
    for (size_t at = 0; good && at < size; at += step)
        good = fuzz_ok(
            pippin_call_parser_push(parser, text + at, pippin_min(step, size - at), step >= size - at, &fuzz_error));
    const pippin_answer *answer = pippin_call_parser_answer(parser);
    pippin_buffer_add(out, answer->content.data, answer->content.size);
    for (size_t i = 0; i < answer->call_count; i++) {
        const pippin_tool_call *call = &answer->calls[i];
        pippin_buffer_format(out, "%d%s", call->complete, call->arguments.data);
        if (call->complete && tools->format->after_key) check_json(call->arguments);
    }
    pippin_call_parser_destroy(parser);
    return good;
}

static void run(const uint8_t *data, size_t size) {
    static pippin_tools tools;
    if (!tools.count) {
        const pippin_json *list;
        fuzz_check(fuzz_ok(pippin_json_parse(&tools.arena, TOOLS, strlen(TOOLS), &list, &fuzz_error)) &&
                   fuzz_ok(pippin_tools_read(&tools, list, &fuzz_error)));
    }
    for (size_t i = 0; size && i < pippin_tool_format_count; i++) {
        tools.format = &pippin_tool_formats[i];
        pippin_buffer whole = {0}, pieces = {0};
        fuzz_check(parse(&tools, (const char *)data, size, size, &whole) ==
                   parse(&tools, (const char *)data, size, 1 + size % 7 + size / 1000, &pieces));
        fuzz_check(whole.size == pieces.size &&
                   !memcmp(pippin_buffer_text(&whole), pippin_buffer_text(&pieces), whole.size));
        pippin_buffer_free(&whole);
        pippin_buffer_free(&pieces);
    }
}

static void seed(void) {
    fuzz_seed_text("a <tool_call>[{\"name\": \"f\", \"arguments\": {\"s\": \"}\\\"\"}}, {\"name\": \"f\", "
                   "\"arguments\": {}}]</tool_call><tool_call>[]</tool_call>");
    fuzz_seed_text("<tool_call>\n<function=f>\n<parameter=s>\n1\n</parameter>\n<parameter=n>\n[1, {\"a\": None}]\n"
                   "</parameter>\n<parameter=x>\nTrue\n</parameter>\n</function>\n</tool_call>");
    fuzz_seed_text(
        "<function name=\"f\"><param name=\"s\"><![CDATA[<]]></param><param name=\"n\">2</param></function>");
    fuzz_seed_text("<|tool_call>call:f{n:[{a:<|\"|>b<|\"|>},1e3],s:<|\"|><|\"|>}<tool_call|>");
    fuzz_seed_text("<|tool_call_start|>[f(s='it's \\x41\\ud83d\\ude00', n={\"a\": [False]}), f()]<|tool_call_end|>");
    fuzz_seed_text("[TOOL_CALLS]f[CALL_ID]call00001[ARGS]{}[TOOL_CALLS]f[ARGS]{}");
    fuzz_seed_text("{\"name\": \"f\", \"parameters\": {}}");
}

const fuzz_target fuzz_calls = {"calls", run, seed};
