/* Choosing an adapter, and reading limits from features. */
#include "tasks/decoder/adapter.h"

static const pippin_adapter *const adapters[] = {&pippin_stateful_adapter, &pippin_hybrid_adapter,
                                                 &pippin_stateless_adapter, &pippin_split_adapter};

const pippin_feature *pippin_feature_either(const pippin_features *features, const char *name, const char *other) {
    const pippin_feature *feature = pippin_features_find(features, name);
    return feature ? feature : pippin_features_find(features, other);
}

bool pippin_feature_is_row(const pippin_feature *feature) {
    for (int axis = 0; axis + 1 < feature->lower.rank; axis++)
        if (feature->lower.dims[axis] > 1) return false;
    return feature->lower.rank > 0;
}

size_t pippin_feature_largest(const pippin_feature *feature, int n) {
    int64_t upper = pippin_shape_from_end(&feature->upper, n);
    return upper < 0 ? PIPPIN_DECODER_MAX_CONTEXT : pippin_min((size_t)upper, PIPPIN_DECODER_MAX_CONTEXT);
}

size_t pippin_feature_fit(const pippin_feature *feature, int n, size_t size) {
    int64_t lower = pippin_shape_from_end(&feature->lower, n);
    size_t best = feature->choice_count ? SIZE_MAX : pippin_max(size, lower < 0 ? 0 : (size_t)lower);
    for (size_t i = 0; i < feature->choice_count; i++) {
        size_t choice = (size_t)pippin_shape_from_end(&feature->choices[i], n);
        if (choice >= size) best = pippin_min(best, choice);
    }
    return best <= pippin_feature_largest(feature, n) ? best : 0;
}

pippin_status pippin_sequence_set_input(pippin_sequence *sequence, const pippin_feature *feature, size_t rows,
                                        size_t columns, const void *data, pippin_error *err) {
    pippin_shape shape = {.rank = feature->lower.rank};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = axis == shape.rank - 1 ? (int64_t)columns : axis == shape.rank - 2 ? (int64_t)rows : 1;
    size_t index = (size_t)(feature - sequence->decoder->function->inputs.items);
    if (!sequence->decoder->valid_length || sequence->padded_rows)
        return pippin_frame_set_input(sequence->frame, index, &shape, data, err);
    pippin_frame_force_input(sequence->frame, index, &shape, data); /* The function takes any length: see hybrid.c. */
    return PIPPIN_OK;
}

/* What every convention has: a row of ids in, and a row of logits out for each. */
static bool bind_ids_and_logits(pippin_decoder *decoder) {
    const pippin_function *function = decoder->function;
    decoder->ids = pippin_feature_either(&function->inputs, "inputIds", "input_ids");
    decoder->logits = pippin_features_find(&function->outputs, "logits");
    if (!decoder->ids || !decoder->logits || !pippin_feature_is_row(decoder->ids)) return false;
    const pippin_type *type = &decoder->logits->value->type;
    int64_t vocab_size = pippin_shape_from_end(&type->shape, 1);
    if (vocab_size < 0)
        vocab_size = decoder->logits->shape.rank ? pippin_shape_from_end(&decoder->logits->shape, 1) : 0;
    decoder->vocab_size = (size_t)vocab_size;
    decoder->row_axis = type->shape.rank - 2;
    return pippin_dtype_is_int(decoder->ids->dtype) && pippin_dtype_is_float(type->dtype) && decoder->row_axis >= 0 &&
           vocab_size > 0 && vocab_size <= INT32_MAX;
}

static void list_features(pippin_buffer *out, const char *title, const pippin_features *features) {
    for (size_t i = 0; i < features->count; i++)
        pippin_buffer_format(out, "%s%s", i ? ", " : title, features->items[i].name);
}

static pippin_status refuse(const pippin_function *function, pippin_error *err) {
    pippin_buffer found = {0};
    list_features(&found, "; its inputs are ", &function->inputs);
    list_features(&found, "; its states are ", &function->states);
    list_features(&found, "; its outputs are ", &function->outputs);
    pippin_error_set(err,
                     "function %s is not a language model of a known kind (inputIds and causalMask with keyCache and "
                     "valueCache, or input_ids and attention_mask, giving logits)%s",
                     function->name, pippin_buffer_text(&found));
    pippin_buffer_free(&found);
    return PIPPIN_ERR_UNSUPPORTED;
}

pippin_status pippin_decoder_bind(const pippin_graph *graph, const pippin_function *function, size_t context,
                                  pippin_decoder *out, pippin_error *err) {
    for (size_t i = 0; i < PIPPIN_COUNT(adapters); i++) {
        pippin_decoder decoder = {.adapter = adapters[i], .graph = graph, .function = function};
        if (!bind_ids_and_logits(&decoder) || !adapters[i]->bind(&decoder) || !decoder.chunk) continue;
        if (context > decoder.capacity)
            return pippin_fail(err, PIPPIN_ERR_LIMIT, "a context of %zu tokens was asked for, but it was built for %zu",
                               context, decoder.capacity);
        decoder.context = context ? context : decoder.capacity;
        *out = decoder;
        return PIPPIN_OK;
    }
    return refuse(function, err);
}
