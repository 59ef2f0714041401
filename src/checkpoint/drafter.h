/* A DFlash drafter's checkpoint as graphs: the components of a bundle (formats/bundle.h), with the same inputs and
 * outputs whether they are run at once or written as packages. The host owns the cache, the embedding and the head. */
#ifndef PIPPIN_CHECKPOINT_DRAFTER_H
#define PIPPIN_CHECKPOINT_DRAFTER_H

#include "checkpoint/families/config.h"
#include "formats/bundle.h"
#include "graph/graph.h"

typedef struct {
    pippin_model_config model;
    pippin_drafter_outline outline;
    int32_t block; /* As trained. */
    int32_t mask_token;
    int32_t target_layers; /* 0 when not given. */
    int32_t sliding_window;
    bool lists_layer_types; /* Otherwise they follow from the window's settings. */
    bool causal[2];         /* Within the block, for full layers and for sliding ones. */
    float embedding_scale;
} pippin_drafter_config;

/* Whether a config.json is meant as a drafter's, of a supported kind or not. */
bool pippin_is_drafter_config(const pippin_json *json);
/* Messages start with `path`. The layers, which all have the same sizes, live in `arena`. */
pippin_status pippin_drafter_config_read(pippin_arena *arena, const pippin_json *json, const char *path,
                                         pippin_drafter_config *out, pippin_error *err);

/* Places in the lists of ports. A pair has the last three inputs, and the last two outputs, for each of its layers. */
enum { PIPPIN_PORT_TAPS };
enum { PIPPIN_PORT_CONTEXT, PIPPIN_PORT_COS, PIPPIN_PORT_SIN, PIPPIN_PORT_HIDDEN, PIPPIN_PORT_LAYERS };
enum { PIPPIN_PORT_KEYS, PIPPIN_PORT_VALUES, PIPPIN_PORT_MASK, PIPPIN_PORTS_A_LAYER };
enum { PIPPIN_MAX_PORTS = PIPPIN_PORT_LAYERS + 2 * PIPPIN_PORTS_A_LAYER };

typedef struct {
    struct pippin_draft_port {
        const char *name;
        pippin_shape shape;
    } items[PIPPIN_MAX_PORTS];
    size_t count;
} pippin_draft_ports;

/* A component's interface. Its outputs are the keys and values of each of its layers, then any other. */
void pippin_drafter_ports(const pippin_drafter_config *config, const pippin_bundle_layout *layout,
                          const pippin_component *component, pippin_draft_ports *inputs, pippin_draft_ports *outputs);

#define PIPPIN_ALL_COMPONENTS SIZE_MAX

/* One component as the function "main", or all as functions in their order, which then share their matrices.
 * The caller owns `*out`, which is NULL on failure. */
pippin_status pippin_drafter_read(const char *folder, const pippin_drafter_config *config,
                                  const pippin_bundle_layout *layout, pippin_quantize quantize, size_t component,
                                  pippin_graph **out, pippin_error *err);

#endif
