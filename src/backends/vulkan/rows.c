#include "backends/vulkan/rows.h"

#include <stdlib.h>

static int compare_rows(const void *left, const void *right) {
    const pippin_vk_row *a = left, *b = right;
    if (a->until != b->until) return a->until > b->until ? -1 : 1;
    if (a->frame != b->frame) return a->frame < b->frame ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

static pippin_status note_wants(const pippin_vk_plan *plan, pippin_vk_row_kind kind, const pippin_frame *frame,
                                pippin_vk_row *rows, size_t count, pippin_error *err) {
    bool settled = false;
    for (size_t at = frame->program->step_count; at-- > 0;) {
        const pippin_step *step = &frame->program->steps[at];
        if (!plan->steps[at].width || plan->steps[at].kind != kind) continue;
        const pippin_tensor *tensor = &frame->tensors[step->out_count ? step->out : pippin_vk_operand_slot(step, "x")];
        if (pippin_count(tensor) != count * plan->steps[at].width) {
            pippin_error_set(err, "Vulkan cannot take %s as %zu rows", pippin_shape_format(&tensor->shape).text, count);
            return pippin_op_blame(err, PIPPIN_ERR_UNSUPPORTED, step->node);
        }
        const pippin_want *want = &frame->step_wants[at];
        if (settled || want->extent == PIPPIN_WANT_NOTHING) continue;
        settled = want->extent == PIPPIN_WANT_ALL || want->rows != count;
        for (size_t i = 0; i < count; i++)
            if (!rows[i].until && (settled || want->flags[i])) rows[i].until = (uint32_t)at + 1;
    }
    return PIPPIN_OK;
}

pippin_status pippin_vk_order_rows(const pippin_vk_plan *plan, pippin_vk_row_kind kind, pippin_frame *const *frames,
                                   size_t count, pippin_vk_rows *rows, pippin_error *err) {
    pippin_slot_id measure = plan->measures[kind].slot;
    for (size_t i = 0; i < count; i++)
        rows->starts[i + 1] =
            rows->starts[i] +
            (measure == PIPPIN_NO_SLOT ? 0 : pippin_count(&frames[i]->tensors[measure]) / plan->measures[kind].width);
    rows->count = rows->starts[count];
    pippin_buffer_truncate(&rows->memory, 0);
    rows->ordered = pippin_buffer_extend(&rows->memory, rows->count * (sizeof *rows->ordered + sizeof *rows->places));
    if (!rows->ordered) {
        pippin_buffer_free(&rows->memory);
        return pippin_fail_nomem(err);
    }
    rows->places = (uint32_t *)(rows->ordered + rows->count);
    for (size_t i = 0; i < count; i++) {
        pippin_vk_row *own = rows->ordered + rows->starts[i];
        for (size_t j = 0; j < pippin_vk_rows_of(rows, i); j++)
            own[j] = (pippin_vk_row){.frame = (uint32_t)i, .index = (uint32_t)j};
        PIPPIN_TRY(note_wants(plan, kind, frames[i], own, pippin_vk_rows_of(rows, i), err));
    }
    qsort(rows->ordered, rows->count, sizeof *rows->ordered, compare_rows);
    for (size_t i = 0; i < rows->count; i++)
        rows->places[rows->starts[rows->ordered[i].frame] + rows->ordered[i].index] = (uint32_t)i;
    return PIPPIN_OK;
}

size_t pippin_vk_rows_at(const pippin_vk_rows *rows, size_t step) {
    size_t low = 0, high = rows->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (rows->ordered[middle].until > step)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
