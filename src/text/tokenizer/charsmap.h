/* SentencePiece's compiled normalisation rules, which the normaliser Precompiled holds in base 64: the size in bytes of
 * a double-array trie (32 bits), the trie, and the replacements, each ended by a NUL. */
#ifndef PIPPIN_TEXT_TOKENIZER_CHARSMAP_H
#define PIPPIN_TEXT_TOKENIZER_CHARSMAP_H

#include "base/json.h"

enum { PIPPIN_MAX_CHARSMAP_BYTES = 16 << 20 };

typedef struct {
    const uint32_t *units;
    size_t unit_count;
    const char *replacements; /* Valid UTF-8, followed by a NUL. */
    size_t replacements_size;
    bool keeps[128]; /* The ASCII characters that have no rule. */
} pippin_charsmap;

/* The map lives in `arena`. */
pippin_status pippin_charsmap_read(pippin_charsmap *map, pippin_arena *arena, const pippin_json *base64,
                                   pippin_error *err);

/* Appends the mapped form of valid UTF-8 to `out`, and stops early once that has more than `most` bytes. */
void pippin_charsmap_apply(const pippin_charsmap *map, const char *text, size_t size, size_t most, pippin_buffer *out);

#endif
