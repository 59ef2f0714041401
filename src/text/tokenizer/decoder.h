/* The decoder. What its steps make of a token depends only on whether it is the text's first, so that is worked out
 * once. What they do across tokens is left to the detokenizer. */
#ifndef PIPPIN_TEXT_TOKENIZER_DECODER_H
#define PIPPIN_TEXT_TOKENIZER_DECODER_H

#include "text/tokenizer/added.h"

enum { PIPPIN_MAX_DECODER_STEPS = 16 };

typedef struct {
    const pippin_vocabulary *later, *first; /* The tokens' bytes inside a text, and at its start. */
    pippin_vocabulary tables[2];            /* What those point to, unless the vocabulary is byte-level. */
    char strip;                             /* Dropped from the start of the text, up to `strip_count` times. */
    size_t strip_count;
} pippin_token_decoder;

/* `vocabulary` outlives the decoder, and holds the added tokens. */
pippin_status pippin_token_decoder_read(pippin_token_decoder *decoder, const pippin_json *json,
                                        const pippin_vocabulary *vocabulary, const pippin_added_tokens *added,
                                        pippin_error *err);
void pippin_token_decoder_free(pippin_token_decoder *decoder);

#endif
