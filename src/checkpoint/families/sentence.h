/* What sentence-transformers saves beside an encoder: how a text is prepared, and how its rows become one embedding. */
#ifndef PIPPIN_CHECKPOINT_FAMILIES_SENTENCE_H
#define PIPPIN_CHECKPOINT_FAMILIES_SENTENCE_H

#include "checkpoint/families/keys.h"

enum { PIPPIN_MAX_SENTENCE_MODULES = 16 };

typedef enum {
    PIPPIN_POOL_FIRST,
    PIPPIN_POOL_MAX,
    PIPPIN_POOL_MEAN,
    PIPPIN_POOL_ROOT_MEAN,     /* The sum over the root of the count. */
    PIPPIN_POOL_WEIGHTED_MEAN, /* By position, counted from 1. */
    PIPPIN_POOL_LAST,
    PIPPIN_POOLINGS
} pippin_pooling;

/* A step after pooling. */
typedef struct {
    enum { PIPPIN_SENTENCE_NORMALIZE, PIPPIN_SENTENCE_DENSE, PIPPIN_SENTENCE_LAYER_NORM } kind;
    const char *name, *folder;
    /* Of a dense layer. */
    int32_t outputs;
    const char *activation; /* MIL's op, or NULL. */
    bool bias, residual;
} pippin_sentence_module;

typedef struct {
    int32_t max_tokens; /* 0 where the files set no limit. */
    bool lower_case, truncates_start;
    const pippin_json *prompts; /* An object of strings and nulls; or NULL. */
    const char *default_prompt; /* Its name; or NULL. */

    pippin_pooling poolings[PIPPIN_POOLINGS]; /* Their results are joined. */
    size_t pooling_count;
    bool pools_prompt;
    pippin_sentence_module modules[PIPPIN_MAX_SENTENCE_MODULES];
    size_t module_count;
    int32_t kept_dimensions; /* The first so many are the embedding; 0 for all. */
} pippin_sentence_config;

/* A folder without those files gets the mean, as upstream. Whatever would change an embedding and is not understood is
 * refused. The result lives in `arena`. */
pippin_status pippin_sentence_config_read(pippin_arena *arena, const char *folder, pippin_sentence_config *out,
                                          pippin_error *err);

#endif
