/* Checking a package, or a release folder, before it reaches a device. Include <pippin.h>, not this file. */
#ifndef PIPPIN_VALIDATE_H
#define PIPPIN_VALIDATE_H

#include "pippin/convert.h"
#include "pippin/model.h"

/* The checks, in the order in which they run; NULL past the last. Later releases may add more. */
PIPPIN_API const char *pippin_validate_check_name(size_t index);

/* Called on the caller's thread before each check, and many times during a long one. `package` is a name in the
 * folder. Returning false ends the validation with PIPPIN_ERR_CANCELLED. */
typedef bool pippin_validate_progress(void *user, const char *package, const char *check);

typedef struct {
    size_t size;
    const char *against;   /* The source: a checkpoint folder, or another package. NULL skips the comparisons. */
    const char *tokenizer; /* A folder. NULL: beside the package, or else the source's. */
    /* `text_size` bytes to run the model on; for a decision model, requests as JSON Lines. NULL: a built-in text. */
    const char *text;
    size_t text_size;
    size_t max_tokens; /* Of the text. 0: 2048. */
    size_t window;     /* Tokens in one run from an empty cache. 0: 512. Cut down to the context. */

    /* Limits of the comparisons. A negative one, as at first, is the default for the package's weight format. */
    double max_kl, min_top1, max_perplexity_ratio, max_weight_error, max_probability_difference;

    const char *const *skip; /* Names of checks. An unknown one is PIPPIN_ERR_ARGUMENT. */
    size_t skip_count;
    bool keep_report; /* Also writes validation/X-validation.json beside each X.mlpackage. */
    int threads;      /* 0: one for each usable core. */
    pippin_math math; /* Of the package. The source is always run in fp32. */
    pippin_validate_progress *progress;
    void *user;
    const char *source;   /* As in pippin_model_options. NULL: `against`, if that is a checkpoint. */
    const char *base;     /* Of `against`, as in pippin_model_options. */
    pippin_target target; /* PIPPIN_TARGET_NEURAL_ENGINE adds the check "neural-engine". */
} pippin_validate_options;
#define PIPPIN_VALIDATE_OPTIONS_INIT                                                                                   \
    {sizeof(pippin_validate_options),                                                                                  \
     NULL,                                                                                                             \
     NULL,                                                                                                             \
     NULL,                                                                                                             \
     0,                                                                                                                \
     0,                                                                                                                \
     0,                                                                                                                \
     -1,                                                                                                               \
     -1,                                                                                                               \
     -1,                                                                                                               \
     -1,                                                                                                               \
     -1,                                                                                                               \
     NULL,                                                                                                             \
     0,                                                                                                                \
     false,                                                                                                            \
     0,                                                                                                                \
     PIPPIN_MATH_EXACT}

/* `path` is a package, or a folder of any number of them. Whatever is wrong with a package is a failed check: the call
 * still succeeds, and `*ok` is false. It fails when `path` holds nothing to check, when the source, the text or an
 * option is unusable, or when a report cannot be kept. The check "compile" runs `xcrun`, if PATH has one.
 * Free `*json` with pippin_free. docs/reference/validate.md lists the figures.
 *
 *   {path, ok, checks: [{name, status: "passed" | "failed" | "skipped", detail, package}],
 *    packages: [{name, ok, figures...}], and again the figures of a lone package: mean_kl, top1_agreement, ...} */
PIPPIN_API pippin_status pippin_validate(const char *path, const pippin_validate_options *options, bool *ok,
                                         char **json, pippin_error *err);

#endif
