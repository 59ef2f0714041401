/* Fitting a small decision model to labelled texts: an encoder with a calibrated linear head. Include <pippin.h>, not
 * this file. */
#ifndef PIPPIN_FIT_H
#define PIPPIN_FIT_H

#include "pippin/convert.h"
#include "pippin/model.h"

enum { PIPPIN_FIT_MAX_EXAMPLES = 1000000, PIPPIN_FIT_MAX_QUESTIONS = 64 };

typedef struct {
    /* The state. One that is an object or an array is compact JSON with sorted keys, as a decider spells it. */
    const char *text;
    size_t size;
    const char *const *labels; /* One for each question; NULL where it is not known. */
    uint64_t line;             /* What messages call it. */
} pippin_example;

typedef struct {
    const pippin_example *examples;
    size_t count;
    const char *const *question_ids;
    size_t question_count;
    const char *const *state_columns; /* Recorded, so that `decide` reads the same columns of a table; may be none. */
    size_t state_column_count;
} pippin_fit_data;

/* `stage` is "embedding", "fitting" or "writing". Called on the caller's thread. Returning false cancels. */
typedef bool pippin_fit_progress(void *user, const char *stage, uint64_t done, uint64_t total);

typedef struct {
    size_t size;
    /* JSON, as a request's `questions`. It need not hold every question, nor every member: the labels tell the rest. */
    const char *questions;
    const char *prompt; /* As for pippin_embed; the model keeps both. */
    bool truncate;
    const char *command; /* For the card; may be NULL. */
    /* How the release is written, and the threads for all the work. Its `head` and `progress` are not used. */
    const pippin_convert_options *convert;
    pippin_fit_progress *progress;
    void *user;
} pippin_fit_options;
#define PIPPIN_FIT_OPTIONS_INIT {sizeof(pippin_fit_options)}

/* Fits a head to the checkpoint `encoder`, and writes the release `folder`, with model.mlpackage in it. That depends on
 * no thread count. `*json` is the report (docs/reference/fit.md); free it with pippin_free. */
PIPPIN_API pippin_status pippin_fit(const char *encoder, const pippin_fit_data *data, const char *folder,
                                    const pippin_fit_options *options, char **json, pippin_error *err);

/* True for such a package. A request to it may leave `questions` out, and may ask no others. Its metadata
 * PIPPIN_HEAD_KEY is {questions, state_columns, prompt, truncate}. */
PIPPIN_API bool pippin_model_is_fitted(const pippin_model *model);

#endif
