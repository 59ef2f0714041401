/* How a kind of decision function takes a group of questions. packed.c lists the layouts, and does the rest. */
#ifndef PIPPIN_TASKS_DECIDE_LAYOUT_H
#define PIPPIN_TASKS_DECIDE_LAYOUT_H

#include "runtime/runtime.h"
#include "tasks/decide/plan.h"

typedef struct {
    const pippin_function *function;
    const pippin_capacity *capacity;
    const pippin_decision_config *config;
    pippin_frame *frame;
    pippin_buffer *memory; /* Empty; for the inputs' elements. Extend it once, since growing moves it. */
} pippin_packed_call;

typedef struct {
    /* Whether the function has this layout; if so, fills in the capacity but for its slots and cost. */
    bool (*bind)(const pippin_function *function, pippin_capacity *out);
    /* Sets every input but cand_idx and query_idx. `*first_row` is the index that those give to the first token after
     * the prefix; the remainders follow it back to back. */
    pippin_status (*fill)(const pippin_packed_call *call, const pippin_group *group, size_t *first_row,
                          pippin_error *err);
} pippin_packed_layout;

extern const pippin_packed_layout pippin_masked_layout, pippin_branched_layout, pippin_segmented_layout;

/* The function has an input of that name. */
static inline pippin_status pippin_packed_set_input(const pippin_packed_call *call, const char *name,
                                                    pippin_shape shape, const void *data, pippin_error *err) {
    const pippin_features *inputs = &call->function->inputs;
    return pippin_frame_set_input(call->frame, (size_t)(pippin_features_find(inputs, name) - inputs->items), &shape,
                                  data, err);
}

#endif
