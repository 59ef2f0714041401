/* A model's list of layers, built from a checkpoint's tensors. What surrounds them (inputs, positions, a cache, a head)
 * is the caller's choice. Activations are [1, tokens, width], declared fp16.
 *
 * Failure is sticky, as in graph/builder.h: results are NULL from then on, and pippin_backbone_status tells why. */
#ifndef PIPPIN_CHECKPOINT_BACKBONE_H
#define PIPPIN_CHECKPOINT_BACKBONE_H

#include "checkpoint/checkpoint.h"
#include "ops/composites.h"

typedef struct {
    pippin_builder *builder;
    pippin_checkpoint *checkpoint;
    const pippin_model_config *config;
    const char *prefix; /* Of the tensors' names: "model.", for example, or "". */
    pippin_quantize quantize;
    pippin_error *err;

    /* What attention sees; set before the first layer. */
    pippin_value *mask; /* Additive, [1, 1, tokens, keys]. */
    pippin_rotation rotation;
    struct {
        pippin_value *keys, *values; /* States [attention layers, 1, heads, slots, size]; NULL for no cache. */
        pippin_value *begin, *end;   /* The slots of this call's tokens. */
        int32_t layers_used;
    } cache;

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
pippin_mixer pippin_backbone_gated_delta;

/* Sets RoPE's angles from int32 `positions` [1, tokens], all below `limit`. */
void pippin_backbone_set_positions(pippin_backbone *backbone, pippin_value *positions, int32_t limit);
pippin_value *pippin_backbone_embed(pippin_backbone *backbone, pippin_value *table, pippin_value *ids);
pippin_value *pippin_backbone_layer(pippin_backbone *backbone, const pippin_layer *layer, pippin_mixer *mixer,
                                    pippin_value *x);
/* Every layer, then the final norm. */
pippin_value *pippin_backbone_layers(pippin_backbone *backbone, pippin_value *x);

/* Parts for mixers and heads. A `module` such as "mlp.up_proj" is named from within the current layer, and becomes the
 * label of the nodes that follow. */
pippin_value *pippin_backbone_tensor(pippin_backbone *backbone, const char *module, const char *member,
                                     pippin_shape shape);
/* The module's weight, quantised if that was asked for. */
pippin_value *pippin_backbone_matrix(pippin_backbone *backbone, const char *module, int64_t rows, int64_t columns);
pippin_value *pippin_backbone_linear(pippin_backbone *backbone, const char *module, pippin_value *x, int64_t outputs,
                                     bool bias);
/* RMSNorm, or `x` itself for a NULL module. */
pippin_value *pippin_backbone_norm(pippin_backbone *backbone, const char *module, pippin_value *x);

#endif
