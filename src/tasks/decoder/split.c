/* ANEMLL's convention, as formats/split.h links it. Both functions have fixed shapes: ids [1, Q], their positions [Q],
 * a mask [1, 1, Q, C] over the whole cache, and the first slot to write. One takes a token and gives its logits; the
 * other takes a batch and only fills the cache. */
#include "formats/split.h"

#include <math.h>

#include "tasks/decoder/adapter.h"

enum { IDS, POSITIONS, MASK, FIRST_SLOT, INPUTS };
static const char *const input_names[INPUTS] = {"input_ids", "position_ids", "causal_mask", "current_pos"};

/* A batch is computed whole, padding included, and costs about as much as this share of it would one by one. */
enum { BATCH_WORTH = 8, MAX_BATCH = 4096 };

/* The tokens in a call, or 0 when the function has other inputs. */
static size_t rows_of(const pippin_function *function, int64_t capacity) {
    const pippin_feature *positions = pippin_features_find(&function->inputs, input_names[POSITIONS]);
    int64_t rows = positions ? pippin_shape_from_end(&positions->shape, 1) : 0;
    const pippin_shape shapes[INPUTS] = {PIPPIN_SHAPE(1, rows), PIPPIN_SHAPE(rows), PIPPIN_SHAPE(1, 1, rows, capacity),
                                         PIPPIN_SHAPE(1)};
    for (int i = 0; i < INPUTS; i++) {
        const pippin_feature *input = pippin_features_find(&function->inputs, input_names[i]);
        if (!input || !pippin_shape_equal(&input->shape, &shapes[i]) ||
            pippin_dtype_is_float(input->dtype) != (i == MASK))
            return 0;
    }
    return function->inputs.count == INPUTS && rows <= capacity && rows <= MAX_BATCH ? (size_t)rows : 0;
}

/* Any other state, such as a recurrent one or a sliding window, could not take padding or go back. */
static bool has_only_caches(const pippin_function *function, int64_t capacity) {
    for (size_t i = 0; i < function->states.count; i++) {
        const pippin_feature *state = &function->states.items[i];
        if (!strstr(state->name, "kv_cache") || pippin_shape_from_end(&state->shape, 2) < capacity) return false;
    }
    return function->states.count;
}

static bool bind(pippin_decoder *decoder) {
    const pippin_function *step = decoder->function,
                          *prefill = pippin_graph_function(decoder->graph, PIPPIN_SPLIT_PREFILL);
    decoder->mask = pippin_features_find(&step->inputs, input_names[MASK]);
    if (!decoder->mask || !prefill || prefill == step) return false;
    int64_t capacity = pippin_shape_from_end(&decoder->mask->shape, 1);
    decoder->prefill = prefill;
    decoder->prefill_rows = rows_of(prefill, capacity);
    decoder->capacity = (size_t)capacity;
    decoder->chunk = 1;
    decoder->convention = "split";
    decoder->capabilities = PIPPIN_DECODER_CACHES | PIPPIN_DECODER_REWINDS;
    return rows_of(step, capacity) == 1 && decoder->prefill_rows && capacity <= PIPPIN_DECODER_MAX_CONTEXT &&
           has_only_caches(step, capacity) && has_only_caches(prefill, capacity);
}

static size_t input_bytes(const pippin_decoder *decoder) {
    return decoder->prefill_rows * (2 * sizeof(int32_t) + decoder->capacity * sizeof(float));
}

/* For `rows` tokens from the position `begin`, of which the first `real` are the sequence's. */
static pippin_status set_inputs(pippin_sequence *sequence, const pippin_function *function, pippin_frame *frame,
                                size_t begin, size_t real, size_t rows, pippin_error *err) {
    size_t capacity = sequence->decoder->capacity;
    int32_t *ids = sequence->inputs, *positions = ids + rows;
    float *mask = (void *)(positions + rows);
    for (size_t row = 0; row < rows; row++) {
        ids[row] = row < real ? sequence->tokens[begin + row] : 0;
        positions[row] = (int32_t)(begin + row);
        for (size_t slot = 0; slot < capacity; slot++)
            mask[row * capacity + slot] = slot <= begin + row ? 0 : -INFINITY;
    }
    const void *data[INPUTS] = {[IDS] = ids, [POSITIONS] = positions, [MASK] = mask, [FIRST_SLOT] = positions};
    for (int i = 0; i < INPUTS; i++) {
        const pippin_feature *input = pippin_features_find(&function->inputs, input_names[i]);
        PIPPIN_TRY(
            pippin_frame_set_input(frame, (size_t)(input - function->inputs.items), &input->shape, data[i], err));
    }
    return PIPPIN_OK;
}

static pippin_status prepare(pippin_sequence *sequence, size_t count, size_t *first_row, pippin_error *err) {
    *first_row = 0;
    return set_inputs(sequence, sequence->decoder->function, sequence->frame, sequence->length, count, 1, err);
}

/* Padding goes into slots that later tokens overwrite. At the end of the cache a batch starts early instead. */
static pippin_status fill_cache(pippin_sequence *sequence, size_t end, pippin_error *err) {
    const pippin_decoder *decoder = sequence->decoder;
    size_t rows = decoder->prefill_rows;
    while (end - sequence->length > rows / BATCH_WORTH) {
        if (!sequence->prefill_frame)
            PIPPIN_TRY(pippin_frame_create(decoder->prefill_program, &sequence->prefill_frame, err));
        pippin_frame *frame = sequence->prefill_frame;
        pippin_frame_set_states(frame, sequence->states);
        pippin_frame_observe_like(frame, sequence->frame);
        size_t begin = pippin_min(sequence->length, decoder->capacity - rows), real = pippin_min(end - begin, rows);
        PIPPIN_TRY(set_inputs(sequence, decoder->prefill, frame, begin, real, rows, err));
        PIPPIN_TRY(pippin_execute(&frame, 1, err));
        sequence->length = begin + real;
    }
    return PIPPIN_OK;
}

const pippin_adapter pippin_split_adapter = {bind, input_bytes, prepare, pippin_stateful_copy_states,
                                             .fill_cache = fill_cache};
