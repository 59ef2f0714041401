/* A DFlash drafter's components as functions with known ports, from a checkpoint or from a bundle. */
#ifndef PIPPIN_DRAFTERS_COMPONENTS_H
#define PIPPIN_DRAFTERS_COMPONENTS_H

#include "checkpoint/drafter.h"

typedef struct {
    pippin_component component;
    pippin_graph *graph;
    pippin_function *function;
    pippin_draft_ports inputs, outputs;
    size_t input_at[PIPPIN_MAX_PORTS], output_at[PIPPIN_MAX_PORTS]; /* Each port's place among the features. */
} pippin_draft_part;

/* Starts zeroed, and is freed whatever the result of reading it. */
typedef struct {
    pippin_arena arena;
    const pippin_json *config_json;
    pippin_drafter_config config;
    pippin_bundle_layout layout;
    pippin_draft_part *parts; /* In the manifest's order. A checkpoint's share one graph. */
    size_t count;
    pippin_whole_drafter whole; /* Zeroed for a bundle. */
} pippin_components;

#define PIPPIN_ALL_COMPONENTS SIZE_MAX

/* A `block` of 0 is the trained one, within reason. For the others see pippin_drafter_read_whole. */
pippin_status pippin_components_from_checkpoint(pippin_components *components, const char *folder, size_t block,
                                                bool random_weights, pippin_quantize quantize, pippin_error *err);
/* PIPPIN_ERR_UNSUPPORTED, with a list of what was found, for packages with other inputs or outputs than ours.
 * `only` is one component, whose neighbours then stay unread, or PIPPIN_ALL_COMPONENTS. */
pippin_status pippin_components_from_bundle(pippin_components *components, const pippin_bundle *bundle, size_t only,
                                            pippin_error *err);
void pippin_components_free(pippin_components *components);

#endif
