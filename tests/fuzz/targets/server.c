/* The body of a request to the server, read as each kind. It is started, or refused as the client's fault. */
#include "fuzz.h"
#include "request.h"

static void run(const uint8_t *data, size_t size) {
    static const server_task_kind kinds[] = {SERVER_TASK_CHAT, SERVER_TASK_COMPLETION, SERVER_TASK_DECISION,
                                             SERVER_TASK_RESPONSE, SERVER_TASK_MESSAGE};
    static server_catalog catalog;
    static pippin_session *session;
    if (!session) {
        pippin_model *model;
        pippin_model_options options = {sizeof options, .threads = 1};
        fuzz_check(pippin_model_open(FUZZ_RELEASE, &options, &model, &fuzz_error) == PIPPIN_OK &&
                   server_catalog_add(&catalog, "m", model, &fuzz_error) == PIPPIN_OK &&
                   pippin_session_create(model, &session, &fuzz_error) == PIPPIN_OK);
    }
    for (size_t i = 0; i < PIPPIN_COUNT(kinds); i++) {
        server_task_request request;
        server_refusal refusal = {0};
        if (server_task_request_read(&catalog, kinds[i], (const char *)data, size, &request, &refusal) &&
            kinds[i] != SERVER_TASK_DECISION) {
            pippin_status status = pippin_session_start(session, request.prompts->ids, request.prompts->count,
                                                        &request.generate, &fuzz_error);
            if (status != PIPPIN_OK) server_refusal_from(&refusal, status, NULL, fuzz_error.message);
        }
        fuzz_check(!refusal.status || (refusal.status / 100 == 4 && *refusal.error.message));
        server_task_request_free(&request);
    }
}

static void seed(void) {
    fuzz_seed_text(
        "{\"model\":\"m\",\"messages\":[{\"role\":\"system\",\"content\":\"a\"},{\"role\":\"user\",\"content\":"
        "[{\"type\":\"text\",\"text\":\"b\"}]}],\"stream\":true,\"stream_options\":{\"include_usage\":true},"
        "\"chat_template_kwargs\":{\"a\":1},\"logprobs\":true,\"top_logprobs\":2,\"max_completion_tokens\":3}");
    fuzz_seed_text(
        "{\"prompt\":[[1,263]],\"stop\":[\"x\"],\"logit_bias\":{\"7\":1},\"seed\":-1,\"top_k\":5,\"top_p\":0.5,"
        "\"min_p\":0.1,\"presence_penalty\":1,\"repetition_penalty\":1.1,\"max_tokens\":9,\"logprobs\":3}");
    fuzz_seed_text(
        "{\"messages\":[{\"role\":\"assistant\",\"content\":[{\"type\":\"tool_use\",\"id\":\"a\",\"name\":\"f\","
        "\"input\":{}}]},{\"role\":\"user\",\"content\":[{\"type\":\"tool_result\",\"tool_use_id\":\"a\"}]}],"
        "\"tools\":[{\"name\":\"f\",\"input_schema\":{\"properties\":{\"a\":{}}}}],\"tool_choice\":\"any\"}");
    fuzz_seed_text("{\"input\":[{\"type\":\"function_call\",\"call_id\":\"a\",\"name\":\"f\",\"arguments\":\"{}\"}],"
                   "\"text\":{\"format\":{\"type\":\"json_object\"}},\"reasoning\":{\"effort\":\"none\"}}");
    fuzz_seed_text("{\"prompt\":\"p\",\"state\":\"s\",\"questions\":{\"q\":{\"type\":\"noul\"}},\"temperature\":2}");
}

const fuzz_target fuzz_server = {"server", run, seed};
