/* A request's tokens as text: whole characters, cut at a stop string, with reasoning apart when asked. */
#ifndef PIPPIN_TASKS_GENERATE_TRANSCRIPT_H
#define PIPPIN_TASKS_GENERATE_TRANSCRIPT_H

#include "pippin/generate.h"
#include "text/stream.h"

/* A zeroed transcript takes tokens and stays empty. */
typedef struct {
    pippin_detokenizer detokenizer;
    pippin_stop_filter stops;
    pippin_reasoning_splitter splitter;
    bool split, stopped;
    bool keeps_special;              /* Under a grammar, which allows only those that it names. */
    int32_t tags[2];                 /* The ids of <think> and </think>, which are text even if marked special. */
    pippin_buffer decoded, filtered; /* Between the stages. */
    pippin_buffer content, reasoning;
} pippin_transcript;

/* `transcript` is zeroed. Room is made for about `max_tokens`. The caller frees it whatever the result. */
pippin_status pippin_transcript_start(pippin_transcript *transcript, const pippin_tokenizer *tokenizer,
                                      const pippin_generate_options *options, const int32_t *prompt, size_t count,
                                      pippin_error *err);
void pippin_transcript_free(pippin_transcript *transcript); /* Leaves it zeroed. */

/* Both may set `stopped`. */
pippin_status pippin_transcript_push(pippin_transcript *transcript, int32_t id, pippin_error *err);
pippin_status pippin_transcript_finish(pippin_transcript *transcript, pippin_error *err);

#endif
