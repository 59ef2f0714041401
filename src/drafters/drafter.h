/* Anything that guesses the next tokens. The target checks every guess, so a drafter decides the speed, never the text.
 * A drafter is immutable once prepared, and has a state for each session. */
#ifndef PIPPIN_DRAFTERS_DRAFTER_H
#define PIPPIN_DRAFTERS_DRAFTER_H

#include "decoder/decoder.h"
#include "pippin/model.h"

enum { PIPPIN_DRAFT_GRADES = 4, PIPPIN_NO_DRAFT = -1 };

typedef struct pippin_drafter {
    const struct pippin_drafter_kind *kind;
    size_t block; /* The last token and its drafts, at most. */
    bool fixed;   /* The block was asked for, and is not chosen for each pass. */
} pippin_drafter;

/* What a drafter needs of the model that it drafts for. */
typedef struct {
    const char *path;
    const pippin_model_options *options;
    pippin_arena *arena;
    pippin_graph *graph;
    pippin_function *function;
    /* Once that has been compiled. */
    pippin_engine *engine;
    pippin_passes passes;
    pippin_decoder *decoder;
} pippin_draft_target;

typedef struct pippin_draft_state pippin_draft_state; /* Each kind casts its own. */

/* `create`, `destroy`, `assess` and `propose` are needed; the others may be NULL. In all, `tokens` is the request so
 * far. Its last token has been chosen, but not yet fed. */
typedef struct pippin_drafter_kind {
    /* Compiles into the target's engine, once the target's own function has been compiled. */
    pippin_status (*prepare)(pippin_drafter *drafter, const pippin_draft_target *target, pippin_error *err);
    void (*unprepare)(pippin_drafter *drafter); /* Before the engine goes. */
    void (*close)(pippin_drafter *drafter);     /* After it. */

    /* The caller destroys `*out`, unless it is NULL, whatever the result. */
    pippin_status (*create)(const pippin_drafter *drafter, size_t context, pippin_draft_state **out, pippin_error *err);
    void (*destroy)(pippin_draft_state *state);
    size_t (*bytes)(const pippin_draft_state *state); /* The memory that it keeps. */
    void (*restart)(pippin_draft_state *state);       /* A request begins. */
    /* What it knows of the tokens so far, for another session. `save` returns the size, and writes nothing to NULL.
     * Restoring NULL forgets all. */
    size_t (*save)(const pippin_draft_state *state, void *saved);
    void (*restore)(pippin_draft_state *state, const void *saved);

    /* Room for the target's taps of up to PIPPIN_DECODER_CHUNK tokens from `position` on; whatever came from there on
     * is forgotten. `keep` follows the feed: `count` rows are valid, and no draft comes before position `horizon`. */
    float *(*taps)(pippin_draft_state *state, size_t position);
    pippin_status (*keep)(pippin_draft_state *state, size_t count, size_t horizon, pippin_error *err);

    /* Cheaply, how promising a draft would be: a grade, the highest being the best, or PIPPIN_NO_DRAFT. */
    int (*assess)(pippin_draft_state *state, const int32_t *tokens, size_t length);
    /* Does the work that was put off while nothing was drafted, so that `propose` can be timed without it. */
    pippin_status (*catch_up)(pippin_draft_state *state, pippin_error *err);
    /* After both: writes up to `*count` drafts, which is below `block` and not 0, and says how many. */
    pippin_status (*propose)(pippin_draft_state *state, const int32_t *tokens, size_t length, int32_t *out,
                             size_t *count, pippin_error *err);
} pippin_drafter_kind;

extern const pippin_drafter_kind pippin_lookup_kind;

/* Opens what the target's options name, or leaves `*out` NULL. The caller closes it whatever the result. This may add
 * taps to the target's function, and so comes before that is bound. */
pippin_status pippin_drafter_open(const pippin_draft_target *target, pippin_drafter **out, pippin_error *err);

#endif
