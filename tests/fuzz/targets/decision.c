/* A decision request, answered by a small chat model. */
#include "fuzz.h"

static void run(const uint8_t *data, size_t size) {
    static pippin_model *model;
    static pippin_decider *decider;
    pippin_model_options options = {sizeof options, .threads = 1};
    if (!model)
        fuzz_check(pippin_model_open(FUZZ_RELEASE, &options, &model, &fuzz_error) == PIPPIN_OK &&
                   pippin_decider_create(model, &decider, &fuzz_error) == PIPPIN_OK);
    char *reply;
    if (!fuzz_ok(pippin_decide(decider, (const char *)data, size, NULL, &reply, &fuzz_error))) return;
    pippin_arena arena = {0};
    const pippin_json *value;
    fuzz_check(pippin_json_parse(&arena, reply, strlen(reply), &value, &fuzz_error) == PIPPIN_OK);
    pippin_arena_free(&arena);
    pippin_free(reply);
}

static void seed(void) {
    fuzz_seed_text("{\"state\":{\"b\":[1.5],\"a\":null},\"questions\":{\"q\":{\"type\":\"score\",\"instructions\":\"?"
                   "\",\"criteria\":[\"x\",[]]},\"bad\":0}}");
    fuzz_seed_text("{\"model\":\"m\",\"state\":\"s\",\"questions\":{\"q\":{\"type\":\"choice\",\"instructions\":[\"?\"]"
                   ",\"criteria\":{\"a\":null,\"b\":\"x\"}}}}");
    fuzz_seed_text("{\"state\":[],\"questions\":{\"q\":{\"type\":\"noul\",\"instructions\":\"?\",\"criteria\":{"
                   "\"true\":\"y\",\"false\":{}}}}}");
}

const fuzz_target fuzz_decision = {"decision", run, seed};
