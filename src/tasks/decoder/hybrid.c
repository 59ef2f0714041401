/* The stateful recipe with recurrent layers beside it (recurrent.h). A package's function takes a fixed number of
 * tokens, of which `valid_length` are real; the caches have slots to spare for the padding. */
#include "models/decoder.h"
#include "tasks/decoder/adapter.h"

/* Our own functions depend on their number of tokens only inside the lowered delta rule. So once that has been fused
 * they take any number, and nothing is padded. */
static bool says_any_length(const pippin_decoder *decoder) {
    const char *claim = pippin_graph_metadata(decoder->graph, PIPPIN_ANY_LENGTH_KEY);
    return claim && !strcmp(claim, "true");
}

static bool bind(pippin_decoder *decoder) {
    const pippin_function *function = decoder->function;
    const pippin_feature *length = pippin_features_find(&function->inputs, "valid_length");
    size_t bytes, states = pippin_recurrent_count(function, &bytes);
    if (!states || function->inputs.count != 2 + states + (length != NULL) || !pippin_stateful_bind(decoder))
        return false;
    size_t least = pippin_feature_fit(decoder->ids, 1, 1), most = pippin_feature_largest(decoder->ids, 1);
    if (length ? least != most || !pippin_dtype_is_int(length->dtype) : least != 1 || decoder->ids->choice_count)
        return false;
    if (decoder->mask->choice_count || pippin_feature_fit(decoder->mask, 1, least) != least) return false;
    if (length && says_any_length(decoder))
        decoder->chunk = pippin_max(decoder->chunk, pippin_min(decoder->capacity, PIPPIN_DECODER_CHUNK));
    if (decoder->chunk < least || decoder->capacity < least) return false;
    decoder->valid_length = length;
    decoder->recurrent_bytes = PIPPIN_RECURRENT_COPIES * bytes;
    decoder->convention = "hybrid";
    decoder->capabilities = PIPPIN_DECODER_CACHES | PIPPIN_DECODER_RECURS;
    decoder->mask_columns = decoder->capacity;
    decoder->capacity -= least - 1;
    return true;
}

static size_t padded_rows(const pippin_decoder *decoder) {
    if (!decoder->valid_length || (says_any_length(decoder) && pippin_recurrent_replays(decoder->function))) return 0;
    return pippin_feature_largest(decoder->ids, 1);
}

static pippin_status prepare(pippin_sequence *sequence, size_t count, size_t *first_row, pippin_error *err) {
    const pippin_decoder *decoder = sequence->decoder;
    *first_row = 0;
    sequence->valid_length = (int32_t)count;
    if (decoder->valid_length)
        PIPPIN_TRY(pippin_sequence_set_input(sequence, decoder->valid_length, 1, 1, &sequence->valid_length, err));
    pippin_recurrent_bind(sequence->recurrent, sequence->frame);
    size_t rows = sequence->padded_rows ? sequence->padded_rows : count;
    return pippin_stateful_set_inputs(sequence, sequence->length, count, rows, err);
}

const pippin_adapter pippin_hybrid_adapter = {bind, pippin_stateful_input_bytes, prepare, pippin_stateful_copy_states,
                                              padded_rows};
