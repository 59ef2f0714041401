/* What a drafter borrows from any decoder's graph: the residual stream after chosen layers, the embedding table and
 * the head. They are found by structure, so other people's packages have them too. */
#ifndef PIPPIN_DECODER_TAPS_H
#define PIPPIN_DECODER_TAPS_H

#include "decoder/decoder.h"
#include "weights/source.h"

typedef struct {
    size_t layers, width, vocab_size;
} pippin_stream_sizes;

/* Both of these come before the passes, and work on plain ops and composites alike. */
pippin_status pippin_taps_measure(const pippin_function *function, pippin_stream_sizes *out, pippin_error *err);
/* Appends an output for the stream that leaves each of `layers`, which count from 0 and exist. The last layer's is
 * taken after the final norm, as in transformers' hidden_states. Earlier pointers to the function's outputs become
 * invalid. */
pippin_status pippin_taps_add(pippin_graph *graph, pippin_function *function, const int32_t *layers, size_t count,
                              pippin_error *err);

/* After the passes, which make the head a `linear`. */
pippin_status pippin_taps_find_ends(const pippin_function *function, pippin_matrix_source *table,
                                    pippin_matrix_source *head, pippin_error *err);

/* For a sequence, before and after a call. `out` gets `count` rows, each with all taps side by side. */
void pippin_taps_want(const pippin_decoder *decoder, pippin_frame *frame, const int32_t *rows, size_t count);
pippin_status pippin_taps_copy(const pippin_decoder *decoder, const pippin_frame *frame, size_t count, float *out,
                               pippin_error *err);

#endif
