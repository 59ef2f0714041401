/* A network that guesses the next tokens. The target checks every guess, so a drafter decides the speed, never the
 * text. A drafter is immutable once prepared, and has a state for each session. */
#ifndef PIPPIN_DRAFTERS_DRAFTER_H
#define PIPPIN_DRAFTERS_DRAFTER_H

#include "decoder/decoder.h"
#include "drafters/draft.h"

enum { PIPPIN_STEPWISE_BLOCK = 16 }; /* The block of a stepwise drafter, unless another is asked for. */

typedef struct pippin_drafter {
    const struct pippin_drafter_kind *kind;
    size_t block; /* The last token and its drafts, at most. */
    bool fixed;   /* The block was asked for, and is not chosen for each pass. */
} pippin_drafter;

/* What a drafter needs of the model that it drafts for. */
typedef struct {
    const char *path;
    const pippin_model_options *options;
    bool random_weights;
    pippin_compression compression; /* Of the drafter's matrices. */
    pippin_arena *arena;
    pippin_graph *graph;
    pippin_function *function;
    pippin_decoder *decoder;
    pippin_passes passes;
    pippin_engine *engine; /* Once the function has been compiled. */
} pippin_draft_target;

/* Any of these may be NULL. In all, `tokens` is the request so far. */
typedef struct pippin_drafter_kind {
    bool stepwise; /* Each token takes a pass of its own. Otherwise a whole draft takes one. */
    size_t lag;    /* Its sequence lacks so many of the request's first tokens. */

    /* Compiles into the target's engine, once the target's own function has been loaded. */
    pippin_status (*prepare)(pippin_drafter *drafter, const pippin_draft_target *target, pippin_error *err);
    void (*unprepare)(pippin_drafter *drafter); /* Before the engine goes. */
    void (*close)(pippin_drafter *drafter);     /* After it. */

    /* The caller destroys `*out`, unless it is NULL, whatever the result. */
    pippin_status (*create)(const pippin_drafter *drafter, pippin_draft_state **out, pippin_error *err);
    void (*destroy)(pippin_draft_state *state);
    size_t (*bytes)(const pippin_draft_state *state); /* The memory that it keeps, but for its sequence's pages. */
    void (*restart)(pippin_draft_state *state);       /* A request begins. */
    /* A sequence of its own, which is shared, forked and released along with the target's. Between two passes it holds
     * no drafts. */
    pippin_sequence *(*sequence)(const pippin_draft_state *state);
    /* What else it knows of the tokens so far, for another session. `save` returns the size, and writes nothing to
     * NULL. Restoring NULL forgets all. */
    size_t (*save)(const pippin_draft_state *state, void *saved);
    void (*restore)(pippin_draft_state *state, const void *saved);

    /* Room for the target's taps of up to PIPPIN_DECODER_CHUNK tokens from `position` on; whatever came from there on
     * is forgotten. `keep` follows the feed: the target now holds `end` tokens, and no draft comes before position
     * `horizon`. */
    float *(*taps)(pippin_draft_state *state, size_t position);
    pippin_status (*keep)(pippin_draft_state *state, const int32_t *tokens, size_t end, size_t horizon,
                          pippin_error *err);

    /* How many tokens it could draft, where it has a limit besides its block. */
    size_t (*room)(const pippin_draft_state *state, const int32_t *tokens, size_t length);
    /* Does the work that was put off while nothing was drafted, so that `propose` can be timed without it. */
    pippin_status (*catch_up)(const pippin_draft *draft, pippin_error *err);
    /* After that: fills up to PIPPIN_MAX_BATCH drafts of different sessions, which share each pass over the weights. */
    pippin_status (*propose)(pippin_draft *const *drafts, size_t count, pippin_error *err);
} pippin_drafter_kind;

extern const pippin_drafter_kind pippin_no_network; /* Lookup then drafts alone. */

/* With the block that the options ask for, or else `usual`. */
static inline pippin_drafter pippin_drafter_of(const pippin_drafter_kind *kind, const pippin_model_options *options,
                                               size_t usual) {
    return (pippin_drafter){
        .kind = kind, .block = options->draft_block ? options->draft_block : usual, .fixed = options->draft_block};
}

#endif
