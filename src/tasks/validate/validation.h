/* One package under validation, as its checks see it. checks.c holds their table. */
#ifndef PIPPIN_TASKS_VALIDATE_VALIDATION_H
#define PIPPIN_TASKS_VALIDATE_VALIDATION_H

#include "base/map.h"
#include "formats/inventory.h"
#include "model/model.h"
#include "ops/compressed.h"
#include "pippin/validate.h"

/* What the packages of one call share. */
typedef struct {
    pippin_validate_options options;
    pippin_arena arena;
    const char *folder;
    bool whole_folder; /* Otherwise one package was named. */
    bool in_parts;     /* The folder's packages are one model. */
    pippin_pool *pool;
    pippin_map hashed; /* By path from the folder, so that no file is read twice. */
    pippin_model *source;
    size_t functions; /* Of the packages so far. */
} pippin_release_validation;

typedef struct {
    pippin_release_validation *release;
    const pippin_validate_options *options;
    pippin_arena *arena;
    const char *name, *path;    /* From the folder, and as it is opened. */
    bool linked;                /* It is the model that the parts make, and `path` is their folder. */
    pippin_json_writer figures; /* An open object, for the report's members about this package. */

    /* Set before a check whose needs name them. */
    pippin_model *model;
    pippin_graph *graph; /* As stored: no pass has seen it. */

    struct pippin_sweep *sweep; /* See sweep.h. */

    const char *check; /* The one that is running, and what it has found. */
    pippin_buffer notes, faults;
    size_t fault_count;
    bool skipped;
} pippin_validation;

/* A check passes unless it records a fault, skips, or returns a failure, whose message becomes a fault. Only
 * PIPPIN_ERR_NOMEM and PIPPIN_ERR_CANCELLED end the validation. */
typedef pippin_status pippin_check(pippin_validation *v, pippin_error *err);

enum { PIPPIN_MAX_FAULTS_SHOWN = 24 };

PIPPIN_PRINTF(2) void pippin_check_remark(pippin_buffer *to, const char *format, ...);
#define pippin_check_note(v, ...) pippin_check_remark(&(v)->notes, __VA_ARGS__)
#define pippin_check_fault(v, ...)                                                                                     \
    ((v)->fault_count++ < PIPPIN_MAX_FAULTS_SHOWN ? pippin_check_remark(&(v)->faults, __VA_ARGS__) : (void)0)
/* Evaluates to PIPPIN_OK. A check with a fault has failed all the same. */
#define pippin_check_skip(v, ...) (pippin_check_note((v), __VA_ARGS__), (v)->skipped = true, PIPPIN_OK)
/* Tells the caller that work goes on; PIPPIN_ERR_CANCELLED when it should not. */
pippin_status pippin_check_tick(const pippin_validation *v, pippin_error *err);

static inline bool pippin_ends_validation(pippin_status status) {
    return status == PIPPIN_ERR_NOMEM || status == PIPPIN_ERR_CANCELLED;
}
/* Whether the caller left that check in. */
bool pippin_validation_wants(const pippin_validate_options *options, const char *check);
/* Opens the package once more, with the tokenizer that the options imply. The caller closes `*out`. */
pippin_status pippin_validation_open(const pippin_validation *v, pippin_math math, pippin_model **out,
                                     pippin_error *err);
/* The check "fp16" compares true fp16 with wider arithmetic. This is the one of the two that `model` does not have. */
static inline pippin_math pippin_twin_math(const pippin_validation *v) {
    return v->options->math == PIPPIN_MATH_FP16 ? PIPPIN_MATH_EXACT : PIPPIN_MATH_FP16;
}
/* Records the first op that overflowed fp16, in the twin or in `model`, and closes the twin. */
pippin_status pippin_validation_close_twin(pippin_validation *v, pippin_model *twin, pippin_error *err);
/* The package's export report, as an object; NULL when it has none that can be read. */
pippin_status pippin_validation_export_report(pippin_validation *v, const pippin_json **out, pippin_error *err);

typedef struct {
    const char *name, *status, *detail;
} pippin_check_result;

/* Runs the table, and frees what the checks made. `*results` lives in the arena and ends with a NULL name. */
pippin_status pippin_validation_run(pippin_validation *v, const pippin_check_result **results, bool *ok,
                                    pippin_error *err);

pippin_check pippin_check_inventory, pippin_check_export_report;                              /* files.c */
pippin_check pippin_check_package, pippin_check_specification, pippin_check_graph;            /* package.c */
pippin_check pippin_check_interface;                                                          /* interface.c */
pippin_check pippin_check_quantization;                                                       /* quantization.c */
pippin_check pippin_check_rules;                                                              /* rules.c */
pippin_check pippin_check_logits, pippin_check_cache, pippin_check_fp16, pippin_check_parity; /* run.c */
pippin_check pippin_check_chat;                                                               /* chat.c */
pippin_check pippin_check_weights;                                                            /* weights.c */
pippin_check pippin_check_tokenizer;                                                          /* tokenizer.c */
pippin_check pippin_check_compile;                                                            /* apple.c */
pippin_check pippin_check_bundle, pippin_check_bundle_hash;                                   /* bundle.c */
pippin_check pippin_check_decision_logits, pippin_check_decision_fp16, pippin_check_decision_parity; /* decisions.c */
pippin_check pippin_check_encoder_outputs, pippin_check_encoder_fp16, pippin_check_encoder_parity;   /* embeddings.c */

/* bundle.c. Whether the package lies in a drafter's bundle. */
bool pippin_validation_in_bundle(const pippin_validation *v);

/* files.c. The package's files, as they are opened. */
pippin_status pippin_validation_list_files(pippin_validation *v, const char ***paths, size_t *count, pippin_error *err);

/* neural_engine.c. The second is for the GPU's packages: it adds a clause to the notes, and is never a fault. */
pippin_check pippin_check_neural_engine, pippin_note_neural_engine;

/* package.c. The bytes of all its files, and of its weights. */
pippin_status pippin_validation_measure(pippin_validation *v, uint64_t *total, uint64_t *weights, pippin_error *err);

/* package.c. The first releases that run a package; NULL for a specification that is not known. */
typedef struct {
    int ios, macos;
} pippin_minimum_os;
const pippin_minimum_os *pippin_minimum_os_of(const pippin_graph *graph);

/* quantization.c. The limits of the comparisons: the caller's, or else those of the package's narrowest weights. */
typedef struct {
    const char *format;
    double max_kl, min_top1, max_perplexity_ratio, max_probability_difference;
} pippin_parity_limits;
pippin_parity_limits pippin_parity_limits_of(const pippin_validation *v);

#endif
