/* A tokenizer's model turns one piece of text into ids. Each kind is a file with one entry of this table. */
#ifndef PIPPIN_TEXT_TOKENIZER_MODEL_H
#define PIPPIN_TEXT_TOKENIZER_MODEL_H

#include "text/tokenizer/vocabulary.h"

#define PIPPIN_MAX_PIECE_BYTES ((size_t)3 << 30) /* Positions in a piece have 32 bits. */

/* Where one text's ids go, and what they may be. */
typedef struct {
    pippin_buffer *ids; /* Of int32_t. Running out of memory shows here. */
    size_t room;        /* As in pippin_encode_rules. */
    /* An added token may also be in the model's own vocabulary. These keep the model from yielding it. */
    bool bars_special, bars_marks;
    pippin_buffer scratch; /* The model's, from piece to piece. */
} pippin_piece_output;

typedef struct {
    const char *type;
    /* The state lives in `arena`, and `vocabulary` outlives it. Added tokens are entered later. */
    pippin_status (*read)(pippin_arena *arena, const pippin_vocabulary *vocabulary, const pippin_json *model,
                          const void **state, pippin_error *err);
    /* The piece is not empty. It is valid UTF-8, unless the vocabulary is byte-level. */
    pippin_status (*encode_piece)(const void *state, const char *piece, size_t size, pippin_piece_output *out,
                                  pippin_error *err);
} pippin_tokenizer_model;

extern const pippin_tokenizer_model pippin_bpe_model, pippin_unigram_model, pippin_wordpiece_model;

static inline void pippin_output_add(pippin_piece_output *out, int32_t id) {
    pippin_buffer_add(out->ids, &id, sizeof id);
}

static inline bool pippin_output_bars(const pippin_piece_output *out, const pippin_vocabulary *vocabulary, int32_t id) {
    const pippin_token_entry *token = &vocabulary->tokens[id];
    return (out->bars_special && token->special) || (out->bars_marks && token->mark);
}

/* Fails if `more` ids would be far past the room. */
static inline pippin_status pippin_output_check(const pippin_piece_output *out, size_t more, pippin_error *err) {
    if (!out->room || (out->ids->size / sizeof(int32_t) + more) / 2 <= out->room) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_LIMIT, "the prompt has more than %zu tokens, but there is room for %zu",
                       2 * out->room, out->room);
}

#endif
