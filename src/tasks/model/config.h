/* How a model's makers want it to generate. */
#ifndef PIPPIN_TASKS_MODEL_CONFIG_H
#define PIPPIN_TASKS_MODEL_CONFIG_H

#include "pippin/tokenizer.h"

enum { PIPPIN_MAX_STOP_IDS = 256 };

typedef struct {
    double temperature, top_p, min_p, repetition_penalty;
    int32_t top_k;
    int32_t stop_ids[PIPPIN_MAX_STOP_IDS];
    size_t stop_count;
} pippin_generation_config;

/* Greedy, with no stop id. */
#define PIPPIN_GENERATION_CONFIG_INIT ((pippin_generation_config){.top_p = 1, .repetition_penalty = 1})

/* Takes the sampling settings of the folder's generation_config.json, and adds the stop ids of that, config.json and,
 * unless `tokenizer` is NULL, tokenizer_config.json. Each file may be missing, but not damaged. */
pippin_status pippin_generation_config_read(pippin_generation_config *config, const char *folder,
                                            const pippin_tokenizer *tokenizer, pippin_error *err);
bool pippin_generation_config_stops(const pippin_generation_config *config, int32_t id);

#endif
