/* A model's list of layers, built from a checkpoint's tensors. What surrounds them (inputs, positions, a cache, a head)
 * is the caller's choice. Activations are [1, tokens, width], declared fp16.
 *
 * Failure is sticky, as in graph/builder.h: results are NULL from then on, and pippin_backbone_status tells why. */
#ifndef PIPPIN_CHECKPOINT_BACKBONE_H
#define PIPPIN_CHECKPOINT_BACKBONE_H

#include "checkpoint/checkpoint.h"
#include "ops/composites.h"

/* What the attention layers of one type see. */
typedef struct {
    pippin_value *mask; /* Additive, [1, 1, tokens, keys]. An encoder has none. */
    pippin_rotation rotation;
    struct pippin_layer_cache *cache; /* NULL for none. Both types may have the same. */
    /* The last keys and values that a layer made, and their place in the cache. */
    pippin_value *key, *value;
    int32_t cache_layer;
} pippin_attention_view;

typedef struct {
    pippin_builder *builder;
    pippin_checkpoint *checkpoint;
    const pippin_model_config *config;
    const char *prefix; /* Of the tensors' names: "model.", for example, or "". */
    pippin_quantize quantize;
    pippin_error *err;

    /* Set before the first layer. */
    pippin_attention_view full, sliding;
    struct pippin_layer_cache {
        pippin_value *keys, *values; /* States [layers, 1, heads, slots, size]. */
        int32_t layers_used;
        int32_t first_values; /* Where both are one state: the layer at which the values start. */
    } caches[2];
    pippin_value *begin, *end; /* The slots of this call's tokens in the caches. */
    pippin_value *length;      /* The slots that attention reads; NULL for all. */
    pippin_value *positions, *query_growth, *layer_inputs;

    /* What recurrent layers see; as in pippin_delta_operands. */
    struct {
        bool carried; /* Each layer's states are inputs and outputs of the function. Else they start as zeros. */
        pippin_value *length, *prefix, *starts;
    } recurrence;

    const pippin_layer *layer; /* The one that is being built; NULL outside the layers. */
    pippin_status status;
} pippin_backbone;

/* Finds the prefix, which depends on the class that saved the checkpoint, among the tensors that are mapped. */
pippin_backbone pippin_backbone_of(pippin_builder *builder, pippin_checkpoint *checkpoint,
                                   const pippin_model_config *config, pippin_quantize quantize, pippin_error *err);
pippin_status pippin_backbone_status(const pippin_backbone *backbone);

/* The part of a layer through which tokens see each other. It gets the normalised stream; its result is added to it. */
typedef pippin_value *pippin_mixer(pippin_backbone *backbone, pippin_value *x);
pippin_mixer pippin_backbone_attention, pippin_backbone_gated_delta, pippin_backbone_short_convolution;

/* Sets what depends on int32 `positions` [1, tokens], such as RoPE's angles. All are below `limit`, which is the
 * model's `context` and any room for padding. */
void pippin_backbone_set_positions(pippin_backbone *backbone, pippin_value *positions, int32_t context, int32_t limit);
/* The stream before the first layer. */
pippin_value *pippin_backbone_embed(pippin_backbone *backbone, pippin_value *table, pippin_value *ids);
pippin_value *pippin_backbone_layer(pippin_backbone *backbone, const pippin_layer *layer, pippin_mixer *mixer,
                                    pippin_value *x);
/* Every layer, then the final norm. */
pippin_value *pippin_backbone_layers(pippin_backbone *backbone, pippin_value *x);

/* Parts for mixers and heads. A `module` such as "mlp.up_proj" is named from within the current layer, and becomes the
 * label of the nodes that follow. */
void pippin_backbone_enter(pippin_backbone *backbone, const char *module);
/* `member` is NULL for a tensor that has the module's own name. */
pippin_value *pippin_backbone_tensor(pippin_backbone *backbone, const char *module, const char *member,
                                     pippin_shape shape);
/* The module's weight, quantised if that was asked for. */
pippin_value *pippin_backbone_matrix(pippin_backbone *backbone, const char *module, int64_t rows, int64_t columns);
pippin_value *pippin_backbone_linear(pippin_backbone *backbone, const char *module, pippin_value *x, int64_t outputs,
                                     bool bias);

/* Some of the outputs of a module that joins several projections. */
typedef struct {
    int64_t first, count, total;
} pippin_outputs;

pippin_value *pippin_backbone_linear_part(pippin_backbone *backbone, const char *module, pippin_value *x,
                                          pippin_outputs outputs, bool bias);
/* The model's kind of norm, or `x` itself for a NULL module. */
pippin_value *pippin_backbone_norm(pippin_backbone *backbone, const char *module, pippin_value *x);
pippin_value *pippin_backbone_scaled(pippin_backbone *backbone, pippin_value *x, double factor);
/* To `shape`, whose axis of tokens is unknown. The op is not told their number, so a fused function can take any. */
pippin_value *pippin_backbone_reshape(pippin_backbone *backbone, pippin_value *x, pippin_shape shape);
/* The name of the current layer's recurrent input or output. */
const char *pippin_backbone_state_name(pippin_backbone *backbone, const char *stem);

#endif
