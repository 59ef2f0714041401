/* The pre-tokenizer: cuts text into the pieces that no token crosses. */
#ifndef PIPPIN_TEXT_TOKENIZER_SPLIT_H
#define PIPPIN_TEXT_TOKENIZER_SPLIT_H

#include "text/tokenizer/fields.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/unicode.h"

enum { PIPPIN_MAX_SPLIT_STEPS = 16 };

typedef enum {
    PIPPIN_SPLIT_ISOLATED,
    PIPPIN_SPLIT_REMOVED,
    PIPPIN_SPLIT_MERGED_WITH_PREVIOUS,
    PIPPIN_SPLIT_MERGED_WITH_NEXT,
    PIPPIN_SPLIT_CONTIGUOUS,
    /* These rewrite a piece, and look for nothing. */
    PIPPIN_SPLIT_PREFIX_SPACE, /* Puts a space before a piece that has none. */
    PIPPIN_SPLIT_METASPACE,
    PIPPIN_SPLIT_SPELL /* Makes ByteLevel's stand-ins for bytes, which only a step after it needs. */
} pippin_split_behavior;

typedef struct {
    pippin_pattern pattern;
    pippin_character_test *test; /* In place of a pattern: each character that passes is a match. */
    pippin_metaspace metaspace;
    pippin_split_behavior behavior;
    bool invert;
} pippin_split_step;

typedef struct {
    pippin_split_step steps[PIPPIN_MAX_SPLIT_STEPS];
    size_t count;
    bool byte_level, spells;
    bool needs_head; /* Some step treats the first piece of a text differently. */
} pippin_splitter;

pippin_status pippin_splitter_read(pippin_splitter *splitter, const pippin_json *step, pippin_error *err);
void pippin_splitter_free(pippin_splitter *splitter);

/* One thread's state. The caller sets the first four fields. */
typedef struct {
    const pippin_splitter *splitter;
    pippin_status (*emit)(void *context, const char *piece, size_t size, pippin_error *err);
    void *context;
    pippin_searcher *searcher;
    pippin_buffer rewritten[PIPPIN_MAX_SPLIT_STEPS + 1]; /* By step, and then the bytes that stand-ins spell. */
} pippin_split_run;

/* Emits the pieces of valid UTF-8 in order; none is empty. One that starts in the first `head` bytes starts the text.
 */
pippin_status pippin_split(pippin_split_run *run, const char *text, size_t size, size_t head, pippin_error *err);
void pippin_split_run_free(pippin_split_run *run);

#endif
