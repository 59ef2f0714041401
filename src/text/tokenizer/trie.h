/* A tokenizer's tokens by their bytes, for finding all that a grammar allows in one walk.
 *
 * Most tokens are plain: whole characters, none of which a JSON string escapes or a pattern's "." leaves out. Inside a
 * string they are all allowed, so they have masks that are ready and a trie of their own that can be skipped. */
#ifndef PIPPIN_TEXT_TOKENIZER_TRIE_H
#define PIPPIN_TEXT_TOKENIZER_TRIE_H

#include "base/buffer.h"
#include "pippin/tokenizer.h"

enum {
    PIPPIN_PLAIN_SPANS = 5,
    PIPPIN_PLAIN_LONGEST = 32,  /* Characters. A longer token does not count as plain. */
    PIPPIN_CONTROL_FENCE = 0xff /* It is in no UTF-8, so it stands around the text of a control token. */
};
extern const uint32_t pippin_plain_spans[PIPPIN_PLAIN_SPANS][2]; /* The first and last code of each. */

typedef struct {
    uint32_t end;    /* The first node past those below this one. */
    uint32_t token;  /* For none, the first bit after a mask. */
    uint16_t depth;  /* Bytes before this one. */
    uint8_t byte;    /* Tokens with the same bytes are siblings. */
    uint8_t longest; /* The most characters in a plain token from here down; 255 in the other trie. */
} pippin_trie_node;

typedef struct pippin_token_trie {
    pippin_trie_node *nodes; /* Depth first. */
    uint32_t starts[513];    /* Where the nodes under each first byte start: for other tokens, then for plain ones. */
    uint32_t *plain_masks;   /* For 0 to PIPPIN_PLAIN_LONGEST: the plain tokens of at most that many characters. */
    size_t words, depth;     /* Of a mask, and of the deepest node. */
} pippin_token_trie;

/* It is built at the first call, and lives as long as the tokenizer. */
pippin_status pippin_tokenizer_trie(const pippin_tokenizer *tokenizer, const pippin_token_trie **out,
                                    pippin_error *err);
void pippin_token_trie_destroy(pippin_token_trie *trie);

/* Appends a token's bytes as a grammar sees them: none for a token that no grammar takes. The control tokens are the
 * special ones and the tags of reasoning. */
void pippin_token_spell(const pippin_tokenizer *tokenizer, int32_t id, pippin_buffer *out);

#endif
