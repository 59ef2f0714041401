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
    const char *extension; /* That the output's name must have. */
    /* Chooses the interface, and all of `shape` but the weights' format. */
    const pippin_convention *(*plan)(const pippin_model_config *config, const pippin_convert_options *options,
                                     pippin_checkpoint_options *shape);
    pippin_lowering *lower;
    /* Divides the graph that was built to the plan into packages, and hands each to `sink`. */
    pippin_status (*partition)(pippin_graph *graph, pippin_package_sink *sink, void *context);
} pippin_export_target;

extern const pippin_export_target pippin_gpu_target;
extern const pippin_export_target *const pippin_export_targets[]; /* The default first. Ends with NULL. */

#endif
