/* Apple's stateful recipe, which Dolphin follows and checkpoints become: ids [1, Q], an additive mask [1, 1, Q, E] and
 * two caches [..., slots, size]. The mask's width is the position: a call writes the slots from E - Q up to E. */
#include "tasks/decoder/adapter.h"

/* The mask is all zeros but for the last call's triangle, so a call's work on it is Q squared, whatever E is. */
typedef struct {
    size_t rows, columns; /* Of that call. */
    int32_t ids[];        /* A chunk of them, then the mask. */
} inputs;

bool pippin_stateful_bind(pippin_decoder *decoder) {
    const pippin_function *function = decoder->function;
    const pippin_feature *mask = pippin_feature_either(&function->inputs, "causalMask", "causal_mask");
    const pippin_feature *caches[] = {pippin_feature_either(&function->states, "keyCache", "key_cache"),
                                      pippin_feature_either(&function->states, "valueCache", "value_cache")};
    if (function->states.count != 2) return false;
    if (!mask || mask->lower.rank < 2 || !pippin_dtype_is_float(mask->dtype)) return false;

    decoder->capacity = pippin_feature_largest(mask, 1);
    for (size_t i = 0; i < PIPPIN_COUNT(caches); i++) {
        if (!caches[i] || caches[i]->shape.rank < 2) return false;
        decoder->capacity = pippin_min(decoder->capacity, (size_t)pippin_shape_from_end(&caches[i]->shape, 2));
    }
    size_t most = pippin_min(pippin_feature_largest(decoder->ids, 1), pippin_feature_largest(mask, 2));
    most = pippin_min(most, decoder->capacity);
    decoder->chunk = most ? pippin_feature_fit(decoder->ids, 1, pippin_min(most, PIPPIN_DECODER_CHUNK)) : 0;
    decoder->mask = mask;
    decoder->mask_columns = decoder->capacity;
    decoder->convention = "stateful";
    decoder->capabilities = PIPPIN_DECODER_CACHES | PIPPIN_DECODER_REWINDS;
    return true;
}

static bool bind(pippin_decoder *decoder) {
    return decoder->function->inputs.count == 2 && pippin_stateful_bind(decoder);
}

size_t pippin_stateful_input_bytes(const pippin_decoder *decoder) {
    return sizeof(inputs) + decoder->chunk * (sizeof(int32_t) + decoder->mask_columns * sizeof(float));
}

static void fill_future(float *mask, size_t rows, size_t columns, float value) {
    for (size_t row = 0; row < rows; row++)
        for (size_t column = columns - rows + row + 1; column < columns; column++) mask[row * columns + column] = value;
}

/* Where only some shapes are allowed, the call is padded on the right, into slots that later tokens overwrite. At the
 * end of the cache it starts early instead, and computes some tokens again. */
static pippin_status prepare(pippin_sequence *sequence, size_t count, size_t *first_row, pippin_error *err) {
    const pippin_decoder *decoder = sequence->decoder;
    size_t past = sequence->length, rows = pippin_feature_fit(decoder->ids, 1, count);
    size_t end = pippin_feature_fit(decoder->mask, 1, pippin_min(past + rows, decoder->capacity));
    if (end > past + rows) rows = pippin_feature_fit(decoder->ids, 1, end - past);
    if (!rows || rows > end || rows > decoder->chunk || end > decoder->capacity)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "no allowed shapes of %s and %s take %zu tokens after %zu",
                           decoder->ids->name, decoder->mask->name, count, past);
    *first_row = past - (end - rows);
    return pippin_stateful_set_inputs(sequence, end - rows, *first_row + count, rows, err);
}

pippin_status pippin_stateful_set_inputs(pippin_sequence *sequence, size_t begin, size_t real, size_t rows,
                                         pippin_error *err) {
    const pippin_decoder *decoder = sequence->decoder;
    inputs *in = sequence->inputs;
    size_t end = begin + rows;
    memcpy(in->ids, sequence->tokens + begin, real * sizeof *in->ids);
    memset(in->ids + real, 0, (rows - real) * sizeof *in->ids);
    float *mask = (void *)(in->ids + decoder->chunk);
    fill_future(mask, in->rows, in->columns, 0);
    in->rows = rows;
    in->columns = end;
    fill_future(mask, rows, end, -PIPPIN_FP16_MAX);
    PIPPIN_TRY(pippin_sequence_set_input(sequence, decoder->ids, 1, rows, in->ids, err));
    return pippin_sequence_set_input(sequence, decoder->mask, rows, end, mask, err);
}

void pippin_stateful_copy_states(pippin_sequence *to, const pippin_sequence *from) {
    const pippin_features *states = &from->decoder->function->states;
    for (size_t i = 0; i < states->count; i++) {
        const pippin_tensor *source = pippin_states_find(from->states, states->items[i].name);
        char *target = pippin_states_find(to->states, states->items[i].name)->data;
        const pippin_shape *shape = &source->shape;
        size_t slot = pippin_dtype_bytes(source->dtype, (size_t)pippin_shape_from_end(shape, 1));
        size_t stride = slot * (size_t)pippin_shape_from_end(shape, 2);
        for (size_t head = 0, heads = pippin_shape_product(shape, 0, shape->rank - 2); head < heads; head++)
            memcpy(target + head * stride, (const char *)source->data + head * stride, from->length * slot);
    }
}

const pippin_adapter pippin_stateful_adapter = {bind, pippin_stateful_input_bytes, prepare,
                                                pippin_stateful_copy_states};
