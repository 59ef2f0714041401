/* A DFlash drafter's checkpoint as graphs: the components of a bundle (formats/bundle.h), with the same inputs and
 * outputs whether they are run at once or written as packages. The host owns the cache, the embedding and the head.
 * DFlash 2 and DSpark have the same components, and are only run. */
#ifndef PIPPIN_CHECKPOINT_DRAFTER_H
#define PIPPIN_CHECKPOINT_DRAFTER_H

#include "checkpoint/families/config.h"
#include "formats/bundle.h"
#include "graph/graph.h"

typedef enum { PIPPIN_DFLASH, PIPPIN_DFLASH2, PIPPIN_DSPARK } pippin_drafter_family;

typedef struct {
    pippin_drafter_family family;
    pippin_model_config model;
    pippin_drafter_outline outline;
    int32_t block; /* The last token and its drafts, as trained. */
    bool shifted;  /* Each row predicts the position after its own, so the block has one row less. */
    int32_t mask_token;
    int32_t target_layers; /* 0 when not given. */
    int32_t sliding_window;
    bool lists_layer_types;                        /* Otherwise they follow from the window's settings. */
    bool causal[2];                                /* Within the block, for full layers and for sliding ones. */
    float embedding_scale, logit_scale, logit_cap; /* The last is 0 for none. */
    struct {
        int32_t taps, group; /* 0 for none. */
    } convolution;           /* Along the block, before and after attention and MLP. */
    int32_t rank;            /* Of the bias that a token puts on the next one's logits; 0 for none. */
    int32_t candidates;      /* Unless 0, the next token is one of so many that were the best without it. */
    bool confidence, confidence_sees_previous;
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

/* For a bundle, which only DFlash itself has. Messages start with `path`. */
pippin_status pippin_drafter_check_bundled(const pippin_drafter_config *config, const char *path, pippin_error *err);

/* One component as the function "main". The caller owns `*out`, which is NULL on failure. */
pippin_status pippin_drafter_read(const char *folder, const pippin_drafter_config *config,
                                  const pippin_bundle_layout *layout, pippin_quantize quantize, size_t component,
                                  pippin_graph **out, pippin_error *err);

/* A selector takes a token, the final row of the next, and the head's panels (ops/composites.h). It gives the bias for
 * those if there is a rank, and then the confidence if there is one. */
enum { PIPPIN_SELECTOR_PREVIOUS, PIPPIN_SELECTOR_HIDDEN, PIPPIN_SELECTOR_PANELS };

typedef struct {
    pippin_graph *graph;        /* Its first functions are the components, which share their matrices. */
    pippin_function *selector;  /* May be NULL. */
    pippin_value *table, *head; /* NULL where the target's serve. */
} pippin_whole_drafter;

/* With `random_weights` only the config is read, and the matrices are made up in the form `quantize`. The caller owns
 * the graph, which is NULL on failure. */
pippin_status pippin_drafter_read_whole(const char *folder, const pippin_drafter_config *config,
                                        const pippin_bundle_layout *layout, bool random_weights,
                                        pippin_quantize quantize, pippin_whole_drafter *out, pippin_error *err);

#endif
