/* The inside of a sequence. sequence.c keeps its tokens, call.c sets up one call, and feed.c runs the calls. */
#ifndef PIPPIN_DECODER_SEQUENCE_H
#define PIPPIN_DECODER_SEQUENCE_H

#include "base/buffer.h"
#include "decoder/decoder.h"

/* A call's `rows` stand at the positions from `begin` on, and its mask has `columns`. */
typedef struct {
    size_t begin, rows, columns;
} pippin_call_shape;

typedef struct {
    size_t max_rows;
    int32_t *rows; /* Room for each input that is a row, then for the wanted rows of the logits. */
    int32_t first_slot, valid_length;
    float *mask;               /* All zeros but where the last call blocked keys, so a call does not write it whole. */
    pippin_call_shape last;    /* Of that call. */
    pippin_call_shape most;    /* Since the mask was mapped. */
    pippin_paged_state *paged; /* By state. */
} pippin_call_inputs;

struct pippin_sequence {
    const pippin_decoder *decoder;
    pippin_kv kv;
    pippin_frame *frames[PIPPIN_ENTRIES];
    pippin_call_inputs inputs;
    bool marked;
    size_t tentative;       /* Tokens that were fed after the mark, and that `kv` does not count yet. */
    pippin_buffer gathered; /* Logits that took more than one call. */
};

/* Sizes of a feature's n-th axis from the end: the largest allowed, and the smallest that holds `size` (0 when none
 * does). */
size_t pippin_feature_largest(const pippin_feature *feature, int n);
size_t pippin_feature_fit(const pippin_feature *feature, int n, size_t size);

pippin_status pippin_call_inputs_init(pippin_sequence *sequence, pippin_error *err);
void pippin_call_inputs_free(pippin_sequence *sequence); /* Also after a failure. */
size_t pippin_call_inputs_bytes(const pippin_sequence *sequence);
/* Readies the entry's frame and the pages for the `count` tokens that are stored after the sequence's length. `*rows`
 * says which row of the call each of them is. `hidden` is as in a feed. */
pippin_status pippin_call_prepare(pippin_sequence *sequence, pippin_entry entry, size_t count, const float *hidden,
                                  const int32_t **rows, pippin_error *err);

#endif
