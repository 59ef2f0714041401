/* Damaged bodies are read or refused as the client's fault, and what is read can be started. */
#include <string.h>

#include "support/check.h"
#include "support/tiny_model.h"

#include "request.h"

static const struct {
    server_task_kind kind;
    const char *body;
} samples[] = {
    {SERVER_TASK_CHAT, "{\"model\":\"m\",\"messages\":[{\"role\":\"developer\",\"content\":\"a\",\"name\":\"n\"},"
                       "{\"role\":\"user\",\"content\":[{\"type\":\"text\",\"text\":\"\\ud83d\\ude00\"}]}],"
                       "\"stop\":[\"x\",\"y\"],\"logit_bias\":{\"7\":1},\"top_logprobs\":2,\"n\":1,\"seed\":-1,"
                       "\"stream_options\":{\"include_usage\":true},\"chat_template_kwargs\":{\"a\":1},\"top_k\":5}"},
    {SERVER_TASK_COMPLETION, "{\"prompt\":[[1,2,3]],\"logprobs\":3,\"stop\":\"x\",\"max_tokens\":9,\"top_p\":0.5}"},
    {SERVER_TASK_COMPLETION, "{\"prompt\":[\"text\"],\"response_format\":{\"type\":\"text\"},\"temperature\":1}"},
    {SERVER_TASK_CHAT,
     "{\"messages\":[{\"role\":\"assistant\",\"tool_calls\":[{\"id\":\"a\",\"function\":{\"name\":\"f\","
     "\"arguments\":\"{}\"}}]},{\"role\":\"tool\",\"tool_call_id\":\"a\",\"content\":\"b\"}],"
     "\"tool_choice\":\"none\",\"reasoning_effort\":\"none\",\"continue_final_message\":true}"},
    {SERVER_TASK_RESPONSE, "{\"instructions\":\"i\",\"input\":[{\"type\":\"reasoning\",\"content\":[{\"text\":\"t\"}]},"
                           "{\"type\":\"function_call\",\"call_id\":\"a\",\"name\":\"f\",\"arguments\":\"\"},"
                           "{\"type\":\"function_call_output\",\"call_id\":\"a\",\"output\":\"b\"}],"
                           "\"text\":{\"format\":{\"type\":\"json_schema\",\"schema\":{\"type\":\"null\"}}}}"},
    {SERVER_TASK_TOKEN_COUNT,
     "{\"system\":[{\"text\":\"s\"}],\"messages\":[{\"role\":\"assistant\",\"content\":[{\"type\":"
     "\"tool_use\",\"id\":\"a\",\"name\":\"f\",\"input\":{}}]},{\"role\":\"user\",\"content\":"
     "[{\"type\":\"tool_result\",\"tool_use_id\":\"a\"}]}],\"tools\":[{\"name\":\"f\","
     "\"input_schema\":{\"properties\":{\"a\":{\"type\":\"null\"}}}}],"
     "\"tool_choice\":{\"type\":\"tool\",\"name\":\"f\"},\"thinking\":{\"type\":\"disabled\"}}"},
    {SERVER_TASK_DECISION, "{\"state\":\"s\",\"questions\":{\"q\":{\"type\":\"noul\"}},\"temperature\":2}"},
};

/* Puts another value in the place of one that follows a colon or opens a list. */
static void swap_value(const char *body, uint64_t *seed, pippin_buffer *out) {
    static const char *const values[] = {"null", "true", "-1",   "0",    "1e999",       "99999999999999999999",
                                         "\"\"", "[]",   "[[]]", "[{}]", "\"\\u0000\"", "{}"};
    const char *begin = body + random_next(seed) % strlen(body);
    begin += strcspn(begin, ":[");
    begin += *begin != 0;
    const char *end = begin;
    for (int depth = 0; *end && (depth || !strchr(",]}", *end)); end++)
        depth += (*end == '[' || *end == '{') - (*end == ']' || *end == '}');
    pippin_buffer_format(out, "%.*s%s%s", (int)(begin - body), body, values[random_next(seed) % PIPPIN_COUNT(values)],
                         end);
}

static void damaged_bodies_are_read_or_refused(void **state) {
    (void)state;
    pippin_error err;
    server_catalog catalog = {0};
    pippin_session *session;
    char *folder = tiny_model_create((tiny_model_options){.seed = 1});
    assert_ok(server_catalog_add(&catalog, "m", tiny_model_open(folder, NULL), &err), &err);
    assert_ok(pippin_session_create(catalog.models->model, &session, &err), &err);
    uint64_t seed = 1;
    size_t accepted = 0, rounds = 8000;
    for (size_t round = 0; round < rounds; round++) {
        size_t which = round % PIPPIN_COUNT(samples);
        bool intact = round < PIPPIN_COUNT(samples);
        pippin_buffer body = {0};
        if (intact)
            pippin_buffer_add_text(&body, samples[which].body);
        else
            swap_value(samples[which].body, &seed, &body);
        require(body.size);
        if (!intact && round % 3 == 0) body.data[random_next(&seed) % body.size] = (char)random_next(&seed);

        server_task_request request;
        server_refusal refusal = {0};
        bool good = server_task_request_read(&catalog, samples[which].kind, body.data, body.size, &request, &refusal);
        if (good ? refusal.status : intact || refusal.status != 400 || !*refusal.error.message)
            fail_msg("%s: %u %s", body.data, refusal.status, refusal.error.message);
        if (good && request.kind != SERVER_TASK_DECISION && request.kind != SERVER_TASK_TOKEN_COUNT)
            assert_ok(
                pippin_session_start(session, request.prompts->ids, request.prompts->count, &request.generate, &err),
                &err);
        accepted += good;
        server_task_request_free(&request);
        pippin_buffer_free(&body);
    }
    assert_in_range(accepted, rounds / 20, rounds / 2);
    pippin_session_destroy(session);
    server_catalog_close(&catalog);
    scratch_remove(folder);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(damaged_bodies_are_read_or_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
