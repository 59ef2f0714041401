/* The embedding and the head of a drafter that has none in its own function. They are two small programs over the
 * matrices that the engine has already, so they take no memory. The head computes only a shortlist of ids. */
#ifndef PIPPIN_DRAFTERS_HEAD_H
#define PIPPIN_DRAFTERS_HEAD_H

#include "base/buffer.h"
#include "decoder/taps.h"
#include "drafters/drafter.h"
#include "drafters/shortlist.h"

typedef struct {
    pippin_program *embed, *project;
    const pippin_vector_kernels *kernels;
    size_t vocab_size, width, first_ids;
} pippin_draft_head;

/* The `ends` are values of `graph`. The caller destroys the head whatever the result. */
pippin_status pippin_draft_head_compile(pippin_draft_head *head, const pippin_draft_target *target, pippin_graph *graph,
                                        const pippin_model_ends *ends, pippin_error *err);
pippin_status pippin_draft_head_load(const pippin_draft_head *head, pippin_error *err);
void pippin_draft_head_destroy(pippin_draft_head *head);

/* A session's side. A drafter's state that has one starts with it. */
typedef struct {
    const pippin_draft_head *head;
    pippin_arena arena;
    pippin_frame *embed, *project;
    pippin_shortlist list;
    float *logits; /* A row for each token of the last draft, as long as the list. */
    float *spare;
    size_t max_rows;
    /* Of a batch that this one leads. */
    pippin_shortlist joint;
    pippin_buffer rows;
} pippin_head_state;

/* `state` is zeroed. The caller frees it whatever the result. */
pippin_status pippin_head_state_init(pippin_head_state *state, const pippin_draft_head *head, size_t max_rows,
                                     pippin_error *err);
void pippin_head_state_free(pippin_head_state *state);
size_t pippin_head_state_bytes(const pippin_head_state *state);
void pippin_head_restart(pippin_draft_state *state); /* A kind's `restart`. */

/* `*out` has a row for each id, until the next call. */
pippin_status pippin_head_embed(pippin_head_state *state, const int32_t *ids, size_t count, const float **out,
                                pippin_error *err);
/* In one pass over the head, computes the logits of each draft's next token from its `hidden` row, or with `whole` of
 * all the tokens that it may get. */
pippin_status pippin_heads_project(pippin_draft *const *drafts, const float *const *hidden, size_t count, bool whole,
                                   pippin_error *err);
float *pippin_head_logits(const pippin_draft *draft); /* Those of its next token. */
/* Adds the likeliest token by them, and returns whether the draft goes on. `confidence` is NULL for its probability. */
bool pippin_head_choose(pippin_draft *draft, const float *confidence);

#endif
