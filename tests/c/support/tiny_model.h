/* A tiny Llama checkpoint with seeded random weights, a tokenizer and a ChatML template. */
#ifndef PIPPIN_TEST_TINY_MODEL_H
#define PIPPIN_TEST_TINY_MODEL_H

#include "pippin.h"

/* A byte's id is its value, so text can be turned into ids by hand. */
enum {
    TINY_END_OF_TEXT = 256, /* The stop id of generation_config.json, */
    TINY_IM_START,          /* of config.json, which that overrules, */
    TINY_IM_END,            /* and of tokenizer_config.json. */
    TINY_THINK,
    TINY_END_THINK,
    TINY_UNUSED, /* In the table's padded tail. */
    TINY_POISON, /* The same, and its embedding is NaN when the model is poisoned. */
    TINY_VOCAB_SIZE,
    TINY_CONTEXT = 2048
};

typedef struct {
    uint64_t seed;
    int layers; /* 0: two. */
    bool poisoned;
    bool qwen3;  /* In place of Llama. */
    bool hybrid; /* Qwen3.5 in place of Llama: every other layer, from the first, is recurrent. */
} tiny_model_options;

/* A new folder, for scratch_remove. */
char *tiny_model_create(tiny_model_options options);
/* Replaces one of the folder's files, or removes it when `text` is NULL. */
void tiny_model_set_file(const char *folder, const char *name, const char *text);
pippin_model *tiny_model_open(const char *folder, const pippin_model_options *options);
/* Seeded ids of printable ASCII. */
void tiny_model_tokens(uint64_t seed, int32_t *ids, size_t count);

#endif
