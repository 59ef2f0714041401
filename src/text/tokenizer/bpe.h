/* Byte-pair encoding of one piece. */
#ifndef PIPPIN_TEXT_TOKENIZER_BPE_H
#define PIPPIN_TEXT_TOKENIZER_BPE_H

#include <stdatomic.h>

#include "text/tokenizer/vocabulary.h"

enum { PIPPIN_MAX_MERGES = 1 << 22 };

typedef struct {
    const pippin_vocabulary *vocabulary;
    int32_t byte_ids[256]; /* -1 for a byte without a token. */
    int32_t unknown_id;    /* Takes the place of such a byte; with -1 it is dropped, as the reference does. */
    bool fuse_unknown, ignore_merges;
    uint64_t *pairs; /* Open addressing: the result's id + 1 above the left and right ids, or 0. */
    uint32_t *ranks; /* Beside `pairs`. */
    size_t capacity;
    uint16_t *longest; /* By two bytes: the size of the longest token that starts with them, or 0. */
    /* By id: its bytes have been seen to merge into this one token. A memo that any thread may fill. */
    atomic_bool *merges_whole;
} pippin_bpe;

/* `vocabulary` outlives `bpe`. */
pippin_status pippin_bpe_read(pippin_bpe *bpe, const pippin_vocabulary *vocabulary, const pippin_json *model,
                              pippin_error *err);
void pippin_bpe_free(pippin_bpe *bpe);

/* No encoding of the piece has fewer ids. Unlike merging, this takes no memory. */
size_t pippin_bpe_fewest_ids(const pippin_bpe *bpe, const char *piece, size_t size);

/* Appends int32_t ids for fewer than 2^32 - 1 bytes. Running out of memory shows in `ids`. */
void pippin_bpe_encode(const pippin_bpe *bpe, const char *piece, size_t size, pippin_buffer *scratch,
                       pippin_buffer *ids);

#endif
