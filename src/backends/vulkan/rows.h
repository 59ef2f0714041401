/* The rows of all frames of a pass, in one order: those that the latest steps want come first. So every dispatch
 * computes the first so many, and no kernel knows of demand. */
#ifndef PIPPIN_BACKENDS_VULKAN_ROWS_H
#define PIPPIN_BACKENDS_VULKAN_ROWS_H

#include "backends/vulkan/plan.h"
#include "runtime/frame.h"

typedef struct {
    uint32_t frame, index;
    uint32_t until; /* One more than the last step that wants it. */
} pippin_vk_row;

typedef struct {
    pippin_buffer memory;
    size_t count, starts[PIPPIN_MAX_BATCH + 1];
    pippin_vk_row *ordered;
    uint32_t *places; /* Where each is in that order, frame after frame. */
} pippin_vk_rows;

/* Fails if some step's tensor does not have those rows. */
pippin_status pippin_vk_order_rows(const pippin_vk_plan *plan, pippin_vk_row_kind kind, pippin_frame *const *frames,
                                   size_t count, pippin_vk_rows *rows, pippin_error *err);
/* How many this step or a later one wants. */
size_t pippin_vk_rows_at(const pippin_vk_rows *rows, size_t step);

static inline size_t pippin_vk_rows_of(const pippin_vk_rows *rows, size_t frame) {
    return rows->starts[frame + 1] - rows->starts[frame];
}

#endif
