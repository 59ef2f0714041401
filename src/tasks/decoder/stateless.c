/* Functions without a cache, Dolphin's legacy one and Apple's baseline: each call takes the whole prefix, padded on the
 * right, with a mask of ones over the real tokens and perhaps their positions. */
#include "tasks/decoder/adapter.h"

enum { INPUTS = 3 };

typedef union {
    int32_t integer;
    float real;
} element;

static bool bind(pippin_decoder *decoder) {
    const pippin_function *function = decoder->function;
    decoder->mask = pippin_feature_either(&function->inputs, "attentionMask", "attention_mask");
    decoder->positions = pippin_feature_either(&function->inputs, "cache_position", "position_ids");
    const pippin_feature *features[INPUTS] = {decoder->ids, decoder->mask, decoder->positions};
    size_t known = 0;
    decoder->capacity = PIPPIN_DECODER_MAX_CONTEXT;
    for (size_t i = 0; i < INPUTS; i++) {
        if (!features[i] || !pippin_feature_is_row(features[i])) continue;
        decoder->capacity = pippin_min(decoder->capacity, pippin_feature_largest(features[i], 1));
        known++;
    }
    decoder->chunk = decoder->capacity;
    decoder->convention = "stateless";
    decoder->capabilities = PIPPIN_DECODER_REWINDS;
    return known == function->inputs.count && !function->states.count;
}

static size_t input_bytes(const pippin_decoder *decoder) { return INPUTS * decoder->capacity * sizeof(element); }

static element element_of(const pippin_feature *feature, size_t value) {
    return pippin_dtype_is_float(feature->dtype) ? (element){.real = (float)value} : (element){(int32_t)value};
}

static pippin_status prepare(pippin_sequence *sequence, size_t count, size_t *first_row, pippin_error *err) {
    const pippin_decoder *decoder = sequence->decoder;
    size_t real = sequence->length + count, size = pippin_feature_fit(decoder->ids, 1, real);
    if (!size || size > decoder->capacity)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "no allowed shape of %s takes %zu tokens", decoder->ids->name,
                           real);
    element *ids = sequence->inputs, *mask = ids + size, *positions = mask + size;
    for (size_t i = 0; i < size; i++) {
        ids[i].integer = i < real ? sequence->tokens[i] : 0;
        if (decoder->mask) mask[i] = element_of(decoder->mask, i < real);
        if (decoder->positions) positions[i] = element_of(decoder->positions, i);
    }
    *first_row = sequence->length;
    if (decoder->mask) PIPPIN_TRY(pippin_sequence_set_input(sequence, decoder->mask, 1, size, mask, err));
    if (decoder->positions)
        PIPPIN_TRY(pippin_sequence_set_input(sequence, decoder->positions, 1, size, positions, err));
    return pippin_sequence_set_input(sequence, decoder->ids, 1, size, ids, err);
}

const pippin_adapter pippin_stateless_adapter = {bind, input_bytes, prepare, NULL};
