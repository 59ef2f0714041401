/* What a drafter borrows from any decoder's graph: the residual stream after chosen layers, the embedding table and
 * the head. They are found by structure, so other people's packages have them too. */
#ifndef PIPPIN_DECODER_TAPS_H
#define PIPPIN_DECODER_TAPS_H

#include "decoder/decoder.h"

typedef struct {
    size_t layers, width, vocab_size;
} pippin_stream_sizes;

/* Both of these come before the passes, and work on plain ops and composites alike. */
pippin_status pippin_taps_measure(const pippin_function *function, pippin_stream_sizes *out, pippin_error *err);
/* Appends an output to the decoder's function for the stream that leaves each of `layers`, which count from 0 and
 * exist. As in transformers' hidden_states, -1 is the embedding, and the last layer's is taken after the final norm. */
pippin_status pippin_taps_add(pippin_decoder *decoder, pippin_graph *graph, pippin_function *function,
                              const int32_t *layers, size_t count, pippin_error *err);

enum { PIPPIN_MAX_HEAD_SLICES = 256 };

/* Weights that pippin_matrix_source_of can read. */
typedef struct {
    pippin_value *table, *slices[PIPPIN_MAX_HEAD_SLICES]; /* The latter are the head's rows, in order. */
    size_t slice_count;
} pippin_model_ends;

/* After the passes, which make the head a `linear`. */
pippin_status pippin_taps_find_ends(const pippin_function *function, pippin_model_ends *out, pippin_error *err);

/* For a sequence, before and after a call. `out` gets `count` rows, each with all taps side by side. */
void pippin_taps_want(const pippin_decoder *decoder, pippin_frame *frame, const int32_t *rows, size_t count);
pippin_status pippin_taps_copy(const pippin_decoder *decoder, const pippin_frame *frame, size_t count, float *out,
                               pippin_error *err);

#endif
