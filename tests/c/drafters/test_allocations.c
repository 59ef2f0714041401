#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "formats/safetensors.h"
#include "support/allocations.h"
#include "support/check.h"
#include "support/tiny_model.h"

enum { HIDDEN = 64, NARROW = 32, HEAD = 16, PROMPT = 70, ANSWER = 4, PATH_SIZE = 4096 };

static pippin_error err;

typedef struct {
    char *target, *drafter;
    char bundle[PATH_SIZE];
} folders;

static void write_drafter(const char *folder) {
    static const struct {
        const char *name;
        int rows, columns;
    } parts[] = {{"fc.weight", HIDDEN, HIDDEN},
                 {"hidden_norm.weight", HIDDEN},
                 {"norm.weight", HIDDEN},
                 {"layers.0.input_layernorm.weight", HIDDEN},
                 {"layers.0.post_attention_layernorm.weight", HIDDEN},
                 {"layers.0.self_attn.q_proj.weight", NARROW, HIDDEN},
                 {"layers.0.self_attn.k_proj.weight", HEAD, HIDDEN},
                 {"layers.0.self_attn.v_proj.weight", HEAD, HIDDEN},
                 {"layers.0.self_attn.o_proj.weight", HIDDEN, NARROW},
                 {"layers.0.self_attn.q_norm.weight", HEAD},
                 {"layers.0.self_attn.k_norm.weight", HEAD},
                 {"layers.0.mlp.gate_proj.weight", NARROW, HIDDEN},
                 {"layers.0.mlp.up_proj.weight", NARROW, HIDDEN},
                 {"layers.0.mlp.down_proj.weight", HIDDEN, NARROW}};
    static float values[HIDDEN * HIDDEN];
    uint64_t seed = 1;
    for (size_t i = 0; i < PIPPIN_COUNT(values); i++) values[i] = random_unit(&seed) / 4;
    pippin_stored_tensor tensors[PIPPIN_COUNT(parts)];
    for (size_t i = 0; i < PIPPIN_COUNT(parts); i++) {
        pippin_shape shape = {parts[i].columns ? 2 : 1, {parts[i].rows, parts[i].columns}};
        tensors[i] = (pippin_stored_tensor){parts[i].name, PIPPIN_FP32, shape, values};
    }
    char path[PATH_SIZE];
    snprintf(path, sizeof path, "%s/model.safetensors", folder);
    assert_ok(pippin_safetensors_write(path, tensors, PIPPIN_COUNT(tensors), &err), &err);
    tiny_model_set_file(
        folder, "config.json",
        "{\"model_type\": \"qwen3\", \"vocab_size\": 263, \"hidden_size\": 64, \"intermediate_size\": 32, "
        "\"num_hidden_layers\": 1, \"num_attention_heads\": 2, \"num_key_value_heads\": 1, \"head_dim\": 16, "
        "\"dflash_config\": {\"mask_token_id\": 261, \"target_layer_ids\": [0]}}");
}

static int set_up(void **state) {
    static folders made;
    made = (folders){tiny_model_create((tiny_model_options){.layers = 1}), scratch_create()};
    write_drafter(made.drafter);
    snprintf(made.bundle, sizeof made.bundle, "%s/release/bundle", made.drafter);
    pippin_convert_options options = {sizeof options, .threads = 1, .sink = 4, .window = 12};
    char *report;
    assert_ok(pippin_convert(made.drafter, made.bundle, &options, &report, &err), &err);
    pippin_free(report);
    *state = &made;
    return 0;
}

static int tear_down(void **state) {
    folders *made = *state;
    scratch_remove(made->target);
    scratch_remove(made->drafter);
    return 0;
}

static pippin_status start(const folders *made, const char *draft, size_t prompt_tokens, size_t max_tokens,
                           pippin_model **model, pippin_session **session) {
    pippin_model_options open = {sizeof open, 1, .context = 256, .draft = draft, .draft_block = 4};
    pippin_generate_options options = PIPPIN_GENERATE_OPTIONS_INIT;
    options.max_tokens = max_tokens;
    options.ignore_eos = options.no_text = true;
    int32_t prompt[PROMPT];
    tiny_model_tokens(0, prompt, PROMPT);
    *session = NULL;
    PIPPIN_TRY(pippin_model_open(made->target, &open, model, &err));
    PIPPIN_TRY(pippin_session_create(*model, session, &err));
    return pippin_session_start(*session, prompt, prompt_tokens, &options, &err);
}

static void drafting_allocates_nothing(void **state) {
    const folders *made = *state;
    pippin_model *model;
    pippin_session *session;
    assert_ok(start(made, made->drafter, PROMPT, 0, &model, &session), &err);
    for (size_t step = 0; step < 3; step++) assert_ok(pippin_sessions_step(&session, 1, 0, &err), &err);
    allocations_reset(0);
    for (size_t step = 0; step < 40; step++) assert_ok(pippin_sessions_step(&session, 1, 0, &err), &err);
    assert_int_equal(allocations_made(), 0);
    assert_int_equal(pippin_session_progress(session)->drafted_tokens, 42 * 3);
    pippin_session_destroy(session);
    pippin_model_close(model);
}

/* Leaks show under the address sanitizer. */
static void any_allocation_may_fail(void **state) {
    const folders *made = *state;
    const char *const drafts[] = {made->drafter, made->bundle};
    int32_t expected[ANSWER] = {0};
    for (size_t i = 0; i < PIPPIN_COUNT(drafts); i++)
        for (size_t failing = 0, total = 0; failing <= total; failing++) {
            pippin_model *model;
            pippin_session *session;
            allocations_reset(failing);
            pippin_status status = start(made, drafts[i], 6, ANSWER, &model, &session);
            while (status == PIPPIN_OK && !pippin_session_progress(session)->finish)
                status = pippin_sessions_step(&session, 1, 0, &err);
            if (!failing) total = allocations_made();
            allocations_reset(0);
            if (status != PIPPIN_OK && (!failing || !strstr(err.message, "memory")))
                fail_msg("allocation %zu: %s", failing, err.message);
            if (!i && !failing) memcpy(expected, pippin_session_progress(session)->tokens, sizeof expected);
            if (status == PIPPIN_OK)
                assert_memory_equal(pippin_session_progress(session)->tokens, expected, sizeof expected);
            pippin_session_destroy(session);
            pippin_model_close(model);
        }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(drafting_allocates_nothing),
                                       cmocka_unit_test(any_allocation_may_fail)};
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
