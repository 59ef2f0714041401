/* The table of families. No file outside this folder names one; docs/internals/families.md shows how to add one. */
#ifndef PIPPIN_CHECKPOINT_FAMILIES_FAMILY_H
#define PIPPIN_CHECKPOINT_FAMILIES_FAMILY_H

#include "checkpoint/families/config.h"

typedef struct pippin_family {
    const char *text_model_type;       /* Of its text_config, where that has another. */
    const char *classes[4];            /* Any other has another head, or code of the publisher's own. */
    const char *decision_architecture; /* In the config of a Decision 2.0 model with this backbone. */
    /* transformers' defaults. Left at 0: 32 layers, 4096 hidden, no GQA, and a head size of hidden / heads. */
    pippin_model_config model;
    pippin_layer layer;
    double rotary_fraction; /* The default partial_rotary_factor. 0 where the whole head must rotate. */
    /* Reads the family's own keys, and fills the model's layers from `layer`, which has the common sizes by then. */
    pippin_status (*read)(const pippin_keys *keys, pippin_layer layer, pippin_model_config *model);
} pippin_family;

extern const pippin_family pippin_llama, pippin_qwen2, pippin_qwen3, pippin_qwen3_5;
extern const pippin_family *const pippin_families[]; /* Ends with NULL. */
extern const pippin_family *const pippin_dflash_family;

/* For a caller that checks the class and the kind of attention itself. */
pippin_status pippin_family_read(const pippin_family *family, pippin_arena *arena, const pippin_json *json,
                                 pippin_model_config *out, pippin_error *err);

/* Parts for the families. */
#define PIPPIN_MODEL_MODULES .embedding = "embed_tokens", .layers = "layers", .norm = "norm", .head = "lm_head"
#define PIPPIN_LAYER_MODULES                                                                                           \
    .mixer_norm = "input_layernorm", .query = "self_attn.q_proj", .key = "self_attn.k_proj",                           \
    .value = "self_attn.v_proj", .output = "self_attn.o_proj", .mlp_norm = "post_attention_layernorm",                 \
    .gate = "mlp.gate_proj", .up = "mlp.up_proj", .down = "mlp.down_proj"
#define PIPPIN_QK_NORM_MODULES .query_norm = "self_attn.q_norm", .key_norm = "self_attn.k_norm"

pippin_status pippin_read_rope(const pippin_keys *keys, int32_t head_size, double fraction, pippin_model_config *model);
/* Where there is a list layer_types, it replaces the layers' types. It may name full attention and `other`. */
pippin_status pippin_read_layer_types(const pippin_keys *keys, pippin_layer_type other, pippin_model_config *model);

#endif
