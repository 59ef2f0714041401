/* What a kind of device wants of a language model's packages. targets.c lists the targets. */
#ifndef PIPPIN_EXPORT_TARGETS_TARGET_H
#define PIPPIN_EXPORT_TARGETS_TARGET_H

#include "checkpoint/families/config.h"
#include "checkpoint/language_model.h"
#include "conventions/convention.h"
#include "export/export.h"

/* Stores a graph, which is used up, as the package `part` inside the output; NULL is the output itself. */
typedef pippin_status pippin_package_sink(void *context, pippin_graph *graph, const char *part);

typedef struct {
    pippin_graph *graph; /* Built to the plan. */
    const pippin_model_config *config;
    const pippin_convert_options *options;
    pippin_package_sink *sink;
    void *context;
    pippin_buffer manifest; /* A target of parts leaves the text of its convention's manifest here. */
    pippin_error *err;
} pippin_partition;

typedef struct {
    const char *name;
    const char *extension; /* That the output's name must have. NULL: the output is a folder of parts. */
    /* Chooses the interface, and all of `shape` but the weights' format, or refuses. */
    pippin_status (*plan)(const pippin_model_config *config, const pippin_convert_options *options,
                          pippin_checkpoint_options *shape, const pippin_convention **convention, pippin_error *err);
    pippin_lowering *lower;
    /* Divides the graph into packages, and hands each to the sink. */
    pippin_status (*partition)(pippin_partition *job);
} pippin_export_target;

extern const pippin_export_target pippin_gpu_target, pippin_neural_engine_target;
extern const pippin_export_target *const pippin_export_targets[]; /* By pippin_target. */

#endif
