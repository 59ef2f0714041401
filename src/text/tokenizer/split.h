/* The pre-tokenizer: cuts text into the pieces that merges cannot cross. */
#ifndef PIPPIN_TEXT_TOKENIZER_SPLIT_H
#define PIPPIN_TEXT_TOKENIZER_SPLIT_H

#include "base/json.h"
#include "text/tokenizer/pattern.h"

enum { PIPPIN_MAX_SPLIT_STEPS = 16 };

typedef enum {
    PIPPIN_SPLIT_ISOLATED,
    PIPPIN_SPLIT_REMOVED,
    PIPPIN_SPLIT_MERGED_WITH_PREVIOUS,
    PIPPIN_SPLIT_MERGED_WITH_NEXT,
    PIPPIN_SPLIT_CONTIGUOUS,
    PIPPIN_SPLIT_PREFIX_SPACE /* No pattern: puts a space before a piece that has none. */
} pippin_split_behavior;

typedef struct {
    pippin_pattern pattern;
    pippin_split_behavior behavior;
    bool invert;
} pippin_split_step;

typedef struct {
    pippin_split_step steps[PIPPIN_MAX_SPLIT_STEPS];
    size_t count;
    bool byte_level;
} pippin_splitter;

pippin_status pippin_splitter_read(pippin_splitter *splitter, const pippin_json *step, pippin_error *err);
void pippin_splitter_free(pippin_splitter *splitter);

/* One thread's state. The caller sets the fields, and frees `searcher` and `spaced`. */
typedef struct {
    const pippin_splitter *splitter;
    pippin_status (*emit)(void *context, const char *piece, size_t size, pippin_error *err);
    void *context;
    pippin_searcher searcher;
    pippin_buffer spaced;
} pippin_split_run;

/* Emits the pieces of valid UTF-8 in order; none is empty. */
pippin_status pippin_split(pippin_split_run *run, const char *text, size_t size, pippin_error *err);

#endif
