/* From a text to the tokens that an encoder reads: the prompt in front, the case, the special tokens and the length. */
#ifndef PIPPIN_TASKS_EMBED_TEXTS_H
#define PIPPIN_TASKS_EMBED_TEXTS_H

#include "pippin/embed.h"
#include "text/tokenizer/normalize.h"

typedef struct {
    const pippin_tokenizer *tokenizer;
    size_t max_tokens;
    const pippin_json *prompts;
    const char *default_prompt; /* Its name, or NULL. */
    bool truncates_start;
    pippin_normalizer lower_case; /* Without steps where the case is kept. */

    /* Of the call under way. */
    pippin_embed_options options;
    pippin_embed_text prompt;
    size_t prompt_tokens; /* With the special tokens before it. */

    pippin_buffer joined;
    pippin_normalizer_run lowering;
} pippin_text_reader;

/* `settings` is the metadata PIPPIN_ENCODER_KEY, and outlives the reader, as does the tokenizer. The caller closes the
 * reader whatever the result. */
pippin_status pippin_text_reader_open(pippin_text_reader *reader, const pippin_tokenizer *tokenizer,
                                      const pippin_json *settings, size_t max_tokens, pippin_error *err);
void pippin_text_reader_close(pippin_text_reader *reader); /* Accepts a zeroed one. */

/* Takes a call's options, which may be NULL, and finds its prompt. */
pippin_status pippin_text_reader_begin(pippin_text_reader *reader, const pippin_embed_options *options,
                                       pippin_error *err);
/* Replaces `ids` with the text's, as int32_t. There is at least one. */
pippin_status pippin_text_read(pippin_text_reader *reader, pippin_embed_text text, pippin_buffer *ids,
                               pippin_error *err);

#endif
