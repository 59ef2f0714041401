/* An open model, as the other tasks see it. What is costly is made on first use, under the model's lock. */
#ifndef PIPPIN_MODEL_MODEL_H
#define PIPPIN_MODEL_MODEL_H

#include <pthread.h>

#include "checkpoint/decision_config.h"
#include "decoder/decoder.h"
#include "model/features.h"
#include "sampling/generation_config.h"

struct pippin_model {
    pippin_arena arena;
    pippin_model_options options; /* Without its strings, but for `base`, which is NULL unless there is one. */
    pippin_model_info info;
    const char *companions;                /* Where the tokenizer is looked for. */
    const char *tokenizer_files[2];        /* The second is NULL, or the merges of a vocab.json. */
    pippin_file_stamp tokenizer_stamps[2]; /* As they were at opening. */
    bool random_weights;
    pippin_graph *graph;
    pippin_function *function;  /* The chosen one. */
    pippin_function *generator; /* The one that generates text for it; see pippin_generating_function. */
    const char *source;         /* As in the options. */
    pippin_status link_status;  /* Why a package could not be linked, which matters only to text. */
    pippin_error link_error;
    pippin_engine *engine;
    pippin_passes passes;           /* A task may change them until something has been compiled. */
    struct pippin_drafter *drafter; /* NULL without one. Prepared with the generator. */
    bool drafter_is_optional;
    pippin_model *draft_model;   /* The small model behind the drafter, or NULL. */
    pippin_engine *draft_engine; /* The CPU, for a drafter's own network when the target is on another device. */

    pthread_mutex_t chat_lock; /* Its own, so that it can be read while weights load. Taken after `lock`. */
    pippin_chat *chat;

    pthread_mutex_t lock; /* For the rest. */
    struct pippin_model_function *functions;
    pippin_decoder decoder; /* Without a context when the function is no language model. */
    /* NULL until it is read. In the arena, since sessions keep the one that they were made with. */
    const pippin_generation_config *config;
    const pippin_decision_config *decision; /* Likewise, for a decision model. */
    bool skips_hashes;                      /* For a package that has just been written. */
    bool knows_message_end;
    int32_t message_end;
    double load_seconds; /* Spent opening, compiling and packing. */
};

/* pippin_model_open, or with `random_weights` pippin_bench_open_random. */
pippin_status pippin_model_create(const char *path, const pippin_model_options *options, bool random_weights,
                                  pippin_model **out, pippin_error *err);
/* A fresh copy of the model's graph, untouched by passes, which the caller owns. */
pippin_status pippin_model_read_graph(const pippin_model *model, pippin_graph **out, pippin_error *err);
/* An engine on the CPU. 0 threads means one for each usable core. */
pippin_status pippin_engine_open(int threads, pippin_math math, pippin_engine **out, pippin_error *err);
/* Puts the model's path before the message of a failure that lacks it, and returns `status`. */
pippin_status pippin_model_blame(const pippin_model *model, pippin_status status, pippin_error *err);

/* The results belong to the model. A NULL `function` is the chosen one. */
pippin_status pippin_model_program(pippin_model *model, const char *function, const pippin_program **out,
                                   pippin_error *err);
pippin_status pippin_model_decoder(pippin_model *model, const pippin_decoder **out, pippin_error *err);
pippin_status pippin_model_generation_config(pippin_model *model, const pippin_generation_config **out,
                                             pippin_error *err);
/* The first call reads it, and checks the hashes of the manifest. */
pippin_status pippin_model_decision_config(pippin_model *model, pippin_decision_config *out, pippin_error *err);
double pippin_model_load_seconds(pippin_model *model);
/* Has a sequence of the model use `cache`, which empties it, or no cache. */
pippin_status pippin_model_share(pippin_model *model, pippin_sequence *sequence, pippin_cache *cache,
                                 const char *client, pippin_error *err);

#endif
