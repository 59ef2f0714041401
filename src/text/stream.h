/* Three stages between sampled ids and a reader: ids to text, stop strings, reasoning apart from content.
 *
 * Each holds back only what the next piece could change, and its output, joined, does not depend on how the input was
 * cut. Output is appended to the caller's buffers, where running out of memory also shows; a caller who truncates and
 * reuses them allocates nothing per token. Call each stage's `finish`, in order, when generation ends. */
#ifndef PIPPIN_TEXT_STREAM_H
#define PIPPIN_TEXT_STREAM_H

#include "text/tokenizer.h"

/* Start from `{.tokenizer = ..., .skip_special = ...}`, and with `.inside_text` if the tokens continue a text. At its
 * start, the decoder may drop the space that encoding put there. */
typedef struct {
    const pippin_tokenizer *tokenizer;
    bool skip_special, inside_text;
    bool had_token;
    size_t stripped; /* Bytes dropped from the start. */
    char held[4];    /* The start of a character. */
    size_t held_size;
    pippin_buffer fallback; /* A run of byte tokens. If any of it is not UTF-8, each of its bytes is U+FFFD. */
} pippin_detokenizer;

/* Appends whole characters only, with U+FFFD for broken ones. An id without a token adds nothing. */
void pippin_detokenizer_push(pippin_detokenizer *stream, int32_t id, pippin_buffer *out);
void pippin_detokenizer_push_bytes(pippin_detokenizer *stream, const char *bytes, size_t size, pippin_buffer *out);
/* Sends what is held. More tokens may follow. */
void pippin_detokenizer_finish(pippin_detokenizer *stream, pippin_buffer *out);
void pippin_detokenizer_free(pippin_detokenizer *stream);

enum { PIPPIN_MAX_STOP_STRINGS = 1024, PIPPIN_MAX_STOP_BYTES = 1 << 16 /* Of one string. */ };

/* Passes text up to the stop string that starts first. A zeroed filter passes everything. */
typedef struct {
    struct pippin_stop *stops;
    size_t count;
    pippin_buffer held;
    size_t seen, sent; /* Bytes since the start. */
    size_t cut;        /* Where the earliest match starts, once `matched`. */
    const char *match; /* And its stop string. */
    bool matched, stopped;
} pippin_stop_filter;

/* Copies the strings. Empty ones are ignored; invalid UTF-8 is refused. */
pippin_status pippin_stop_filter_init(pippin_stop_filter *filter, const char *const *stops, size_t count,
                                      pippin_error *err);
/* Both return true once a stop string has ended the text; later input is dropped. `finish` can be the first to say so:
 * a match waits while a longer stop string that starts before it is still possible. */
bool pippin_stop_filter_push(pippin_stop_filter *filter, const char *text, size_t size, pippin_buffer *out);
bool pippin_stop_filter_finish(pippin_stop_filter *filter, pippin_buffer *out);
/* Whether pushing `text` would complete a stop string. */
bool pippin_stop_filter_would_match(const pippin_stop_filter *filter, const char *text, size_t size);
void pippin_stop_filter_free(pippin_stop_filter *filter);

/* Separates a leading "<think>...</think>" from the answer, dropping the tags and the newlines next to them. Output
 * that does not open with the tag is all content, unchanged. The tags must reach it as text. */
typedef struct {
    int phase;
    pippin_buffer held;
    size_t tag_size; /* Bytes at the end of `held` that may begin a tag. */
    size_t seen;     /* Bytes since the start. */
    /* Whether the opening and the closing tag have a token. Such a tag counts only at `token_at`, where that token
     * first came (SIZE_MAX until then): the same letters from other tokens are text. */
    bool has_token[2];
    size_t token_at[2];
} pippin_reasoning_splitter;

/* A `prompt` that ends in "<think>" and white space makes the output start as reasoning. It may be NULL. */
void pippin_reasoning_splitter_init(pippin_reasoning_splitter *splitter, const char *prompt, size_t size);
bool pippin_reasoning_splitter_is_open(const pippin_reasoning_splitter *splitter); /* Inside the block. */
void pippin_reasoning_splitter_push(pippin_reasoning_splitter *splitter, const char *text, size_t size,
                                    pippin_buffer *reasoning, pippin_buffer *content);
void pippin_reasoning_splitter_finish(pippin_reasoning_splitter *splitter, pippin_buffer *reasoning,
                                      pippin_buffer *content);
void pippin_reasoning_splitter_free(pippin_reasoning_splitter *splitter);

#endif
