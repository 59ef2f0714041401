/* A config, read as a model's, a drafter's and a generation config, whose rules then choose some tokens. */
#include "checkpoint/drafter.h"
#include "fuzz.h"
#include "sampling/rules.h"

enum { VOCABULARY = 16, TOKENS = 8 };

static void apply_rules(const pippin_generation_config *config) {
    int32_t tokens[TOKENS] = {3};
    pippin_history history = {.tokens = tokens, .prompt_count = 1, .max_count = TOKENS};
    for (history.count = 1; history.count < TOKENS; history.count++) {
        float scores[VOCABULARY] = {1, -1};
        pippin_rules_bias(config, &history, scores);
        pippin_rules_restrict(config, &history, scores, VOCABULARY);
        for (int32_t id = 0; id < VOCABULARY; id++)
            if (scores[id] > scores[tokens[history.count]]) tokens[history.count] = id;
    }
}

static void run(const uint8_t *data, size_t size) {
    const char *folder = fuzz_write(PIPPIN_GENERATION_CONFIG_NAME, data, size);
    pippin_arena arena = {0};
    pippin_settings_file file;
    pippin_generation_config config = PIPPIN_GENERATION_CONFIG_INIT;
    if (fuzz_ok(pippin_generation_settings_read(&arena, folder, &file, &fuzz_error))) {
        fuzz_ok(pippin_model_config_read(&arena, file.json, &(pippin_model_config){0}, &fuzz_error));
        fuzz_ok(pippin_drafter_config_read(&arena, file.json, file.path, &(pippin_drafter_config){0}, &fuzz_error));
        if (fuzz_ok(pippin_stop_ids_read(&config.stops, folder, NULL, &fuzz_error)) &&
            fuzz_ok(pippin_generation_config_read(&arena, &file, VOCABULARY, &config, &fuzz_error)))
            apply_rules(&config);
    }
    pippin_arena_free(&arena);
}

static void seed(void) {
    fuzz_seed_text(
        "{\"eos_token_id\":[1,99],\"sequence_bias\":[[[3,0],-2.0],[[5],1.5]],\"bad_words_ids\":[[0,0],[1]],"
        "\"no_repeat_ngram_size\":2,\"min_new_tokens\":3,\"suppress_tokens\":[-1,4],\"forced_eos_token_id\":1,"
        "\"exponential_decay_length_penalty\":[2,1.5],\"stop_strings\":\"x\",\"num_beams\":2}");
    fuzz_seed_text("{\"model_type\":\"qwen3\",\"architectures\":[\"DFlashDraftModel\"],\"num_hidden_layers\":2,"
                   "\"use_sliding_window\":true,\"max_window_layers\":1,\"dflash_config\":{\"mask_token_id\":1,"
                   "\"target_layer_ids\":[0]}}");
    fuzz_seed_text("{\"model_type\":\"qwen3\",\"architectures\":[\"DFlash2DraftModel\"],\"dflash_config\":{"
                   "\"mask_token_id\":1,\"target_layer_ids\":[0],\"conv_kernel_size\":2,\"conv_group_size\":16,"
                   "\"selector_rank\":8,\"selector_top_k\":4,\"final_logit_softcapping\":9}}");
    fuzz_seed_text("{\"model_type\":\"qwen3\",\"architectures\":[\"Qwen3DSparkModel\"],\"mask_token_id\":1,"
                   "\"target_layer_ids\":[-1],\"markov_rank\":8,\"markov_head_type\":\"vanilla\"}");
    fuzz_seed_text("{\"model_type\":\"qwen3_5\",\"auto_map\":{\"AutoModelForCausalLM\":\"a.Qwen3_5Model\"},"
                   "\"text_config\":{\"rope_scaling\":{\"type\":\"linear\",\"factor\":2}}}");
    fuzz_seed_text("{\"model_type\":\"gemma4_text\",\"num_hidden_layers\":8,\"num_kv_shared_layers\":2,"
                   "\"per_layer_config\":{\"5\":{\"head_dim\":4},\"7\":{\"head_dim\":4}},\"rope_parameters\":{"
                   "\"sliding_attention\":{\"rope_theta\":9,\"rope_type\":\"yarn\",\"factor\":2},"
                   "\"full_attention\":{\"rope_theta\":9,\"rope_type\":\"proportional\"}}}");
    fuzz_seed_text(
        "{\"model_type\":\"lfm2\",\"head_dim\":2,\"full_attn_idxs\":[1],\"block_ff_dim\":9,\"rope_scaling\":{"
        "\"type\":\"longrope\",\"short_factor\":[1],\"long_factor\":[2.5]}}");
}

const fuzz_target fuzz_config = {"config", run, seed};
