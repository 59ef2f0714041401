/* From any graph of composites to a package. */
#ifndef PIPPIN_EXPORT_EXPORT_H
#define PIPPIN_EXPORT_EXPORT_H

#include "formats/package_write.h"
#include "kernels/kernels.h"
#include "pippin/convert.h"
#include "weights/quantize.h"

typedef struct {
    pippin_convert_progress *callback; /* May be NULL. */
    void *user;
} pippin_reporter;

static inline pippin_status pippin_report_progress(pippin_reporter progress, pippin_convert_stage stage, uint64_t done,
                                                   uint64_t total, pippin_error *err) {
    if (!progress.callback || progress.callback(progress.user, stage, done, total)) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_CANCELLED, "cancelled; nothing was written");
}

/* Rewrites composites as MIL's own ops. Every lowering ends with pippin_make_plain. */
typedef pippin_status pippin_lowering(pippin_graph *graph, pippin_function *function, pippin_error *err);

/* A marked matrix of the graph. Its importance and its source's factors also serve any run of its rows. */
typedef struct {
    const char *name;
    pippin_matrix_source source;
    pippin_importance *importance; /* May be NULL. */
} pippin_calibrated_matrix;

typedef struct {
    const pippin_compute *compute;
    pippin_lowering *lower;
    const pippin_calibrated_matrix *calibrated;
    size_t calibrated_count;
    pippin_reporter progress;
} pippin_export_options;

/* What lives on is in the graph's arena. */
typedef struct {
    pippin_file_record files[PIPPIN_PACKAGE_FILES]; /* With paths from the package's own folder. */
    size_t matrices[PIPPIN_QUANTIZE_FORMATS];       /* How many were stored in each format. */
    uint64_t matrix_weights, matrix_bytes;          /* The second with scales and palettes. */
    const char **fallbacks;                         /* Matrices whose width made them int8 instead. */
    size_t fallback_count;
} pippin_export_result;

/* Writes every function of `graph`, with its metadata, into the new folder `path`. The graph is used up: it can still
 * be described and destroyed, but not run.
 *
 * Matrices are quantised as pippin_build_quantized marked them, and stored once however many functions read them. Any
 * other float constant takes the declared type of the result that it goes into, so fp32 stays fp32. Parameters that
 * were left out get coremltools' defaults. After a failure, `path` is the caller's to remove. */
pippin_status pippin_export_package(pippin_graph *graph, const char *path, const pippin_export_options *options,
                                    pippin_export_result *out, pippin_error *err);

#endif
