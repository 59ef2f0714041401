/* Running a call: see runtime/program.h for its three sweeps. */
#include <stdatomic.h>

#include "base/clock.h"
#include "runtime/frame.h"
#include "runtime/states.h"
#include "runtime/step.h"

static const pippin_want want_all = {PIPPIN_WANT_ALL};

static const pippin_want *want_at(const pippin_frame *frame, size_t at) {
    return frame->program->steps[at].early ? &want_all : &frame->step_wants[at];
}

static bool rounds(const pippin_frame *frame) { return frame->program->compute->math == PIPPIN_MATH_FP16; }

static pippin_status acquire(pippin_frame *frame, size_t size, void **out, pippin_error *err) {
    return pippin_buffers_acquire(&frame->buffers, size, out, err);
}

static pippin_status hold(pippin_frame *frame, size_t slot, size_t elements, pippin_error *err) {
    if (frame->places[slot].memory && frame->places[slot].count == elements) {
        frame->tensors[slot].data = frame->places[slot].memory;
        return PIPPIN_OK;
    }
    PIPPIN_TRY(acquire(frame, elements * sizeof(float), &frame->held[slot], err));
    frame->tensors[slot].data = frame->held[slot];
    return PIPPIN_OK;
}

static void release_if_last(pippin_frame *frame, pippin_slot_id slot, size_t at) {
    const pippin_slot *slots = frame->program->slots;
    pippin_slot_id root = slots[slot].root;
    if (slots[root].last_reader != (int32_t)at) return;
    pippin_buffers_release(&frame->buffers, frame->held[root]);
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

static pippin_status run_plain(pippin_frame *frame, size_t at, pippin_error *err) {
    const pippin_step *step = &frame->program->steps[at];
    pippin_op_call *call = &frame->calls[at];
    const pippin_want *want = want_at(frame, at);
    for (size_t i = 0; i < step->out_count; i++)
        PIPPIN_TRY(hold(frame, step->out + i, pippin_count(&call->out[i]), err));
    if (call->scratch_size) PIPPIN_TRY(acquire(frame, call->scratch_size, &call->scratch, err));
    bool cut = want->extent == PIPPIN_WANT_ROWS && !step->def->demand;
    pippin_status status = cut ? run_pieces(call, want) : step->def->run(call);
    if (frame->records && step->def->replay) {
        /* Buffers that no slot holds are not reused before the next call. */
        for (size_t i = 0; i < step->operand_count; i++)
            frame->held[frame->program->slots[step->operands[i].slot].root] = NULL;
    } else if (call->scratch_size) {
        pippin_buffers_release(&frame->buffers, call->scratch);
    }
    return status;
}

void pippin_frame_replay(pippin_frame *frame, size_t rows) {
    const pippin_program *program = frame->program;
    for (size_t at = 0; at < program->step_count; at++) {
        const pippin_step *step = &program->steps[at];
        bool kept = step->def->replay && want_at(frame, at)->extent != PIPPIN_WANT_NOTHING;
        for (size_t i = 1; kept && i < step->out_count; i++) kept = program->slots[step->out + i].last_reader < 0;
        if (kept) step->def->replay(&frame->calls[at], rows);
    }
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
        if (column) PIPPIN_TRY(hold(frame, step->out + column - 1, (direct ? direct->count : rows) * width, err));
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
static pippin_status run_batched(pippin_frame *const *frames, size_t count, size_t at, pippin_error *err) {
    const pippin_step *step = &frames[0]->program->steps[at];
    pippin_op_call *call = &frames[0]->calls[at];
    size_t total = 0, listed = 0;
    for (size_t i = 0; i < count; i++) total += wanted_rows(frames[i], at);
    size_t pointers = total * (1 + step->out_count) + step->out_count;
    size_t table_size = pippin_round_up(pointers * sizeof(void *), 64);
    void *memory;
    PIPPIN_TRY(acquire(frames[0], table_size + (total ? step->def->batch_scratch(call, total) : 0), &memory, err));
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
    pippin_buffers_release(&frames[0]->buffers, memory);
    return PIPPIN_OK;
}

static pippin_status finish_step(pippin_frame *frame, size_t at, double started) {
    const pippin_step *step = &frame->program->steps[at];
    const pippin_op_call *call = &frame->calls[at];
    if (want_at(frame, at)->extent != PIPPIN_WANT_NOTHING && !(step->def->flags & PIPPIN_OP_VIEW)) {
        for (size_t i = 0; i < step->out_count && rounds(frame); i++)
            if (pippin_round_declared(&call->out[i], frame->program->slots[step->out + i].only_softmax) &&
                !frame->overflow) {
                frame->overflow = step->node;
                atomic_compare_exchange_strong(frame->program->overflow, &(const pippin_node *){NULL}, step->node);
            }
        if (frame->observer) PIPPIN_TRY(frame->observer(frame->observer_context, call, pippin_seconds() - started));
    }
    for (size_t i = 0; i < step->operand_count; i++) release_if_last(frame, step->operands[i].slot, at);
    for (size_t i = 0; i < step->out_count; i++) release_if_last(frame, step->out + (pippin_slot_id)i, at);
    return PIPPIN_OK;
}

/* `count` is above one only for a batched step. */
static pippin_status run_step(pippin_frame *const *frames, size_t count, size_t at, pippin_error *err) {
    const pippin_step *step = &frames[0]->program->steps[at];
    pippin_op_call *call = &frames[0]->calls[at];
    double started = frames[0]->observer ? pippin_seconds() : 0;
    pippin_status status = PIPPIN_OK;
    if (step->def->flags & PIPPIN_OP_VIEW)
        call->out->data = call->in[0]->data;
    else if (step->batched)
        status = run_batched(frames, count, at, err);
    else if (step->def->flags & PIPPIN_OP_BLOCKS)
        status = pippin_frame_run_blocks(frames[0], at, err);
    else if (want_at(frames[0], at)->extent != PIPPIN_WANT_NOTHING)
        status = run_plain(frames[0], at, err);
    if (status != PIPPIN_OK) return pippin_op_blame(err, status, step->node);
    for (size_t i = 0; i < count; i++) PIPPIN_TRY(finish_step(frames[i], at, started));
    return PIPPIN_OK;
}

static pippin_status bind_features(pippin_frame *frame, pippin_error *err) {
    const pippin_function *function = frame->program->function;
    for (size_t i = 0; i < function->inputs.count; i++) {
        pippin_tensor *input = &frame->tensors[i];
        if (!frame->inputs[i])
            return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the input '%s' is missing", function->inputs.items[i].name);
        input->data = (void *)frame->inputs[i];
        if (!rounds(frame) || input->dtype != PIPPIN_FP16) continue;
        PIPPIN_TRY(hold(frame, i, pippin_count(input), err));
        memcpy(input->data, frame->inputs[i], pippin_count(input) * sizeof(float));
        pippin_round_declared(input, false);
    }
    if (function->states.count && !frame->states)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the function '%s' needs a state", function->name);
    for (size_t i = 0; i < function->states.count; i++)
        frame->tensors[function->inputs.count + i] = frame->states->entries[frame->program->first_state + i].tensor;
    return PIPPIN_OK;
}

static pippin_status prepare(pippin_frame *frame, pippin_error *err) {
    const pippin_program *program = frame->program;
    pippin_buffers_release_all(&frame->buffers);
    memset(frame->held, 0, program->slot_count * sizeof *frame->held);
    for (size_t i = 0; i < program->function->outputs.count; i++) frame->results[i].tensor.data = NULL;
    frame->overflow = NULL;
    frame->turns = 0;
    PIPPIN_TRY(bind_features(frame, err));
    for (size_t at = 0; at < program->step_count; at++) {
        PIPPIN_TRY(pippin_step_infer(&program->steps[at], &frame->calls[at], err));
        if (program->steps[at].early) PIPPIN_TRY(run_step(&frame, 1, at, err));
    }
    return pippin_frame_find_demand(frame, err);
}

static pippin_status deliver(const pippin_frame *frame, size_t output, pippin_tensor *tensor, pippin_error *err) {
    const pippin_place *place = &frame->places[frame->program->outputs[output]];
    if (!place->memory || place->memory == tensor->data) return PIPPIN_OK;
    if (pippin_count(tensor) != place->count)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "the output '%s' has the shape %s, not %zu elements",
                           frame->program->function->outputs.items[output].name,
                           pippin_shape_format(&tensor->shape).text, place->count);
    tensor->data = memcpy(place->memory, tensor->data, place->count * sizeof(float));
    return PIPPIN_OK;
}

static pippin_status collect(pippin_frame *frame, size_t output, pippin_error *err) {
    pippin_frame_result *result = &frame->results[output];
    const pippin_tensor *whole = &frame->tensors[frame->program->outputs[output]];
    bool direct = result->tensor.data != NULL;
    result->tensor = *whole;
    if (!result->rows) return deliver(frame, output, &result->tensor, err);
    result->tensor.shape.dims[result->axis] = (int64_t)result->count;
    if (direct || (int64_t)result->count == whole->shape.dims[result->axis]) return PIPPIN_OK;
    size_t width = pippin_shape_product(&whole->shape, result->axis + 1, whole->shape.rank);
    PIPPIN_TRY(acquire(frame, result->count * width * sizeof(float), &result->tensor.data, err));
    for (size_t i = 0; i < result->count; i++)
        memcpy(pippin_floats(&result->tensor) + i * width, pippin_floats(whole) + result->rows[i] * width,
               width * sizeof(float));
    return PIPPIN_OK;
}

pippin_status pippin_execute(pippin_frame *const *frames, size_t count, pippin_error *err) {
    if (!count) return PIPPIN_OK;
    const pippin_program *program = frames[0]->program;
    for (size_t i = 0; i < count; i++) PIPPIN_TRY(prepare(frames[i], err));
    for (size_t at = 0; at < program->step_count; at++) {
        size_t together = program->steps[at].batched ? count : 1;
        for (size_t i = 0; i < count && !program->steps[at].early; i += together)
            PIPPIN_TRY(run_step(frames + i, together, at, err));
    }
    for (size_t i = 0; i < count; i++)
        for (size_t output = 0; output < program->function->outputs.count; output++)
            PIPPIN_TRY(collect(frames[i], output, err));
    return PIPPIN_OK;
}
