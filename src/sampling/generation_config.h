/* How a model's makers want it to generate. Fields have the names and meanings of transformers' GenerationConfig. */
#ifndef PIPPIN_SAMPLING_GENERATION_CONFIG_H
#define PIPPIN_SAMPLING_GENERATION_CONFIG_H

#include "sampling/settings_file.h"
#include "sampling/stop_ids.h"

typedef struct {
    const int32_t *ids; /* Inside the vocabulary. */
    size_t count;
} pippin_token_list;

/* Each bias goes to the last of its tokens, wherever the text ends in the others. */
typedef struct {
    struct pippin_sequence_bias {
        pippin_token_list tokens;
        float bias;
    } *items;
    size_t count;
} pippin_sequence_biases;

typedef struct {
    const char *path;   /* Of the file that the settings came from. */
    const char *notice; /* NULL, or what the user should be told of them. */

    /* What a request may replace. A length of 0 is no limit. */
    double temperature, top_p, min_p, repetition_penalty;
    int32_t top_k, max_length, max_new_tokens;

    double typical_p, epsilon_cutoff, eta_cutoff;
    int32_t min_length, min_new_tokens, no_repeat_ngram_size, encoder_no_repeat_ngram_size;
    pippin_sequence_biases sequence_bias, bad_words_ids;
    pippin_token_list suppress_tokens, begin_suppress_tokens, forced_bos_token_id, forced_eos_token_id;
    struct pippin_length_penalty {
        double start, factor; /* A factor of 0 is off. */
    } exponential_decay_length_penalty;
    struct pippin_stop_strings {
        const char **items;
        size_t count;
    } stop_strings;
    pippin_stop_ids stops;
} pippin_generation_config;

/* Greedy, with no rule and no stop id. */
#define PIPPIN_GENERATION_CONFIG_INIT ((pippin_generation_config){.top_p = 1, .repetition_penalty = 1, .typical_p = 1})

/* Takes the file's settings into a config that has only its `stops` so far. One that would change the answer and cannot
 * be honoured is PIPPIN_ERR_UNSUPPORTED. The config then points into `arena`, where the file must live too. */
pippin_status pippin_generation_config_read(pippin_arena *arena, const pippin_settings_file *file, size_t vocab_size,
                                            pippin_generation_config *config, pippin_error *err);

#endif
