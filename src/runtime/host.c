#include "runtime/host.h"

#include <stdatomic.h>

#include "base/clock.h"
#include "runtime/step.h"

static const pippin_want want_all = {.extent = PIPPIN_WANT_ALL};

static const pippin_want *want_at(const pippin_frame *frame, size_t at) {
    return frame->program->steps[at].early ? &want_all : &frame->step_wants[at];
}

bool pippin_step_is_wanted(const pippin_frame *frame, size_t at) {
    return want_at(frame, at)->extent != PIPPIN_WANT_NOTHING;
}

double pippin_host_clock(const pippin_frame *frame) {
    return frame->observer && !frame->in_task ? pippin_seconds() : 0;
}

static pippin_buffers *buffers_for(pippin_frame *frame, size_t slot, size_t elements) {
    const pippin_program *program = frame->program;
    if (program->slots[slot].last_reader < 0) return &frame->buffers;
    return elements < PIPPIN_PARALLEL_WORK || slot < program->function->inputs.count ? frame->small : frame->workspace;
}

void pippin_host_note_size(pippin_frame *frame, size_t at) {
    const pippin_step *step = &frame->program->steps[at];
    const pippin_op_call *call = &frame->calls[at];
    bool large = call->scratch_size && !pippin_step_is_shared(step);
    for (size_t i = 0; i < step->out_count && !(step->def->flags & PIPPIN_OP_VIEW); i++)
        large |= buffers_for(frame, step->out + i, pippin_count(&call->out[i])) == frame->workspace;
    frame->large_steps += large - frame->is_large[at];
    frame->is_large[at] = large;
}

static inline __attribute__((always_inline)) void prefetch(const void *memory, size_t size) {
    for (size_t at = 0; at < size; at += PIPPIN_CACHE_LINE) __builtin_prefetch((const char *)memory + at);
    __builtin_prefetch((const char *)memory + size - 1);
}

void pippin_host_prefetch(const pippin_frame *frame, size_t at) {
    const pippin_step *step = &frame->program->steps[at];
    prefetch(&frame->calls[at], sizeof *frame->calls);
    __builtin_prefetch(&frame->step_wants[at]);
    __builtin_prefetch(&frame->places[step->out]);
    __builtin_prefetch(&frame->held[step->out]);
    __builtin_prefetch(&frame->program->slots[step->out]);
    prefetch(&frame->tensors[step->out], pippin_max(step->out_count * sizeof *frame->tensors, 1));
    for (size_t i = 0; i < step->operand_count; i++) {
        pippin_slot_id slot = step->operands[i].slot;
        prefetch(&frame->tensors[slot], sizeof *frame->tensors);
        __builtin_prefetch(frame->program->tensors[slot].data);
    }
}

pippin_status pippin_host_hold(pippin_frame *frame, size_t slot, size_t elements, pippin_error *err) {
    if (frame->places[slot].memory && frame->places[slot].count == elements) {
        frame->tensors[slot].data = frame->places[slot].memory;
        return PIPPIN_OK;
    }
    pippin_buffers *buffers = frame->records ? &frame->buffers : buffers_for(frame, slot, elements);
    PIPPIN_TRY(pippin_buffers_acquire(buffers, elements * sizeof(float), &frame->held[slot], err));
    frame->tensors[slot].data = frame->held[slot];
    return PIPPIN_OK;
}

static void release_if_last(pippin_frame *frame, pippin_slot_id slot, size_t at) {
    const pippin_slot *slots = frame->program->slots;
    pippin_slot_id root = slots[slot].root;
    if (slots[root].last_reader != (int32_t)at) return;
    pippin_buffers_release(frame->held[root]);
    frame->held[root] = NULL;
}

/* Runs a row-wise op on each run of wanted rows, as if that were the whole tensor. */
static pippin_status run_pieces(const pippin_op_call *whole, const pippin_want *want) {
    int from_end = whole->out->shape.rank - pippin_row_axis(&whole->out->shape, want->rows);
    for (size_t begin = 0, end; begin < want->rows; begin = end + 1) {
        for (end = begin; end < want->rows && want->flags[end];) end++;
        if (end == begin) continue;
        pippin_op_call call = *whole;
        pippin_tensor pieces[PIPPIN_MAX_PARAMS + 1];
        for (int i = 0; i <= PIPPIN_MAX_PARAMS; i++) {
            bool result = i == PIPPIN_MAX_PARAMS;
            const pippin_tensor *tensor = result ? whole->out : whole->in[i];
            if (!result && (!tensor || !pippin_follows_rows(tensor, whole->def->params[i].flags, from_end))) continue;
            pieces[i] = *tensor;
            pieces[i].shape.dims[tensor->shape.rank - from_end] = (int64_t)(end - begin);
            pieces[i].data = pippin_floats(tensor) + pippin_count(tensor) / want->rows * begin;
            if (result)
                call.out = &pieces[i];
            else
                call.in[i] = &pieces[i];
        }
        PIPPIN_TRY(call.def->run(&call));
    }
    return PIPPIN_OK;
}

pippin_status pippin_host_hold_results(pippin_frame *frame, size_t at, pippin_error *err) {
    const pippin_step *step = &frame->program->steps[at];
    frame->calls[at].err = err;
    for (size_t i = 0; i < step->out_count; i++)
        PIPPIN_TRY(pippin_host_hold(frame, step->out + i, pippin_count(&frame->calls[at].out[i]), err));
    return PIPPIN_OK;
}

static pippin_status compute(pippin_frame *frame, size_t at) {
    pippin_op_call *call = &frame->calls[at];
    const pippin_want *want = want_at(frame, at);
    return want->extent == PIPPIN_WANT_ROWS && !call->def->demand ? run_pieces(call, want) : call->def->run(call);
}

static pippin_status run_plain(pippin_frame *frame, size_t at, pippin_error *err) {
    pippin_op_call *call = &frame->calls[at];
    PIPPIN_TRY(pippin_host_hold_results(frame, at, err));
    if (!call->scratch_size) return compute(frame, at);
    PIPPIN_TRY(pippin_buffers_acquire(frame->workspace, call->scratch_size, &call->scratch, err));
    pippin_status status = compute(frame, at);
    pippin_buffers_release(call->scratch);
    return status;
}

static size_t width_of(const pippin_tensor *tensor) { return (size_t)pippin_shape_from_end(&tensor->shape, 1); }

static size_t rows_of(const pippin_tensor *tensor) {
    return pippin_shape_product(&tensor->shape, 0, tensor->shape.rank - 1);
}

static size_t wanted_rows(const pippin_frame *frame, size_t at) {
    const pippin_want *want = want_at(frame, at);
    size_t count = want->extent == PIPPIN_WANT_ALL ? rows_of(frame->calls[at].in[0]) : 0;
    for (size_t row = 0; want->extent == PIPPIN_WANT_ROWS && row < want->rows; row++) count += want->flags[row] != 0;
    return count;
}

/* The result that a batched step alone writes and nothing else reads, such as the logits. Only its wanted rows get
 * memory, already side by side. */
static pippin_frame_result *direct_result(const pippin_frame *frame, size_t at) {
    const pippin_program *program = frame->program;
    const pippin_step *step = &program->steps[at];
    if (want_at(frame, at)->extent != PIPPIN_WANT_ROWS || step->out_count != 1 ||
        program->slots[step->out].readers != 1)
        return NULL;
    for (size_t i = 0; i < program->function->outputs.count; i++)
        if (program->outputs[i] == step->out) return &frame->results[i];
    return NULL;
}

/* Gives one frame's results memory, and lists its wanted rows in the table from `first` on. The table has a column of
 * `total` pointers for the input, then one for each result. */
static pippin_status list_rows(pippin_frame *frame, size_t at, float **table, size_t total, size_t first,
                               pippin_error *err) {
    const pippin_step *step = &frame->program->steps[at];
    const pippin_op_call *call = &frame->calls[at];
    const pippin_want *want = want_at(frame, at);
    pippin_frame_result *direct = direct_result(frame, at);
    size_t rows = rows_of(call->in[0]);
    for (size_t column = 0; column <= step->out_count; column++) {
        const pippin_tensor *tensor = column ? &call->out[column - 1] : call->in[0];
        size_t width = width_of(tensor), listed = 0;
        if (column)
            PIPPIN_TRY(pippin_host_hold(frame, step->out + column - 1, (direct ? direct->count : rows) * width, err));
        for (size_t row = 0; row < rows; row++) {
            if (want->extent == PIPPIN_WANT_ROWS && !want->flags[row]) continue;
            table[column * total + first + listed] = pippin_floats(tensor) + (column && direct ? listed : row) * width;
            listed++;
        }
    }
    if (direct) direct->tensor.data = call->out->data;
    return PIPPIN_OK;
}

/* One pass over the weights for the wanted rows of all frames. */
static pippin_status multiply_rows(pippin_frame *const *frames, size_t count, size_t at, pippin_error *err) {
    const pippin_step *step = &frames[0]->program->steps[at];
    pippin_op_call *call = &frames[0]->calls[at];
    size_t total = 0, listed = 0;
    for (size_t i = 0; i < count; i++) total += wanted_rows(frames[i], at);
    size_t pointers = total * (1 + step->out_count) + step->out_count;
    size_t table_size = pippin_round_up(pointers * sizeof(void *), 64);
    void *memory;
    PIPPIN_TRY(pippin_buffers_acquire(frames[0]->workspace,
                                      table_size + (total ? step->def->batch_scratch(call, total) : 0), &memory, err));
    float **table = memory;
    for (size_t i = 0; i < count; listed += wanted_rows(frames[i++], at))
        if (want_at(frames[i], at)->extent != PIPPIN_WANT_NOTHING)
            PIPPIN_TRY(list_rows(frames[i], at, table, total, listed, err));
    float ***columns = (float ***)(table + pointers - step->out_count);
    for (size_t i = 0; i < step->out_count; i++) columns[i] = table + (i + 1) * total;
    call->scratch = (char *)memory + table_size;
    if (total)
        step->def->run_batch(call,
                             &(pippin_row_batch){total, (const float *const *)table, (float *const *const *)columns});
    pippin_buffers_release(memory);
    return PIPPIN_OK;
}

static void round_results(pippin_frame *frame, size_t at) {
    const pippin_step *step = &frame->program->steps[at];
    if (!strcmp(step->node->op, "state_slice")) return; /* A state keeps its declared type. */
    for (size_t i = 0; i < step->out_count; i++) {
        bool positive_only = frame->program->slots[step->out + i].only_softmax;
        if (!pippin_round_declared(&frame->calls[at].out[i], positive_only) || frame->overflow) continue;
        frame->overflow = step->node;
        atomic_compare_exchange_strong(&frame->program->engine->overflow, &(const pippin_node *){NULL}, step->node);
    }
}

pippin_status pippin_host_finish(pippin_frame *frame, size_t at, double seconds) {
    const pippin_step *step = &frame->program->steps[at];
    const pippin_op_call *call = &frame->calls[at];
    if (pippin_step_is_wanted(frame, at) && !(step->def->flags & PIPPIN_OP_VIEW)) {
        if (call->compute->math == PIPPIN_MATH_FP16) round_results(frame, at);
        if (frame->observer && !frame->in_task) PIPPIN_TRY(frame->observer(frame->observer_context, call, seconds));
        /* A buffer that no slot holds is not reused before the next call. */
        for (size_t i = 0; frame->records && step->def->replay && i < step->operand_count; i++)
            frame->held[frame->program->slots[step->operands[i].slot].root] = NULL;
    }
    for (size_t i = 0; i < step->operand_count; i++) release_if_last(frame, step->operands[i].slot, at);
    for (size_t i = 0; i < step->out_count; i++) release_if_last(frame, step->out + (pippin_slot_id)i, at);
    return PIPPIN_OK;
}

pippin_status pippin_host_run_batched(pippin_frame *const *frames, size_t count, size_t at, pippin_error *err) {
    double started = pippin_host_clock(frames[0]);
    pippin_status status = multiply_rows(frames, count, at, err);
    if (status != PIPPIN_OK) return pippin_op_blame(err, status, frames[0]->calls[at].node);
    double seconds = pippin_host_clock(frames[0]) - started;
    for (size_t i = 0; i < count; i++) PIPPIN_TRY(pippin_host_finish(frames[i], at, seconds));
    return PIPPIN_OK;
}

pippin_status pippin_host_run_step(pippin_frame *frame, size_t at, pippin_error *err) {
    const pippin_step *step = &frame->program->steps[at];
    if (step->batched) return pippin_host_run_batched(&frame, 1, at, err);
    pippin_op_call *call = &frame->calls[at];
    double started = pippin_host_clock(frame);
    pippin_status status = PIPPIN_OK;
    if (step->def->flags & PIPPIN_OP_VIEW)
        call->out->data = call->in[0]->data;
    else if (step->def->flags & PIPPIN_OP_BLOCKS)
        status = pippin_frame_run_blocks(frame, at, err);
    else if (pippin_step_is_wanted(frame, at))
        status = run_plain(frame, at, err);
    if (status != PIPPIN_OK) return pippin_op_blame(err, status, step->node);
    return pippin_host_finish(frame, at, pippin_host_clock(frame) - started);
}
