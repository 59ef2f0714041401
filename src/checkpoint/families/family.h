/* The table of families. No file outside this folder names one; docs/internals/families.md shows how to add one. */
#ifndef PIPPIN_CHECKPOINT_FAMILIES_FAMILY_H
#define PIPPIN_CHECKPOINT_FAMILIES_FAMILY_H

#include "checkpoint/families/config.h"

typedef struct pippin_family {
    const char *other_model_type;      /* Of its text_config, or of the config around that. */
    const char *classes[4];            /* Any other has another head, or code of the publisher's own. */
    const char *decision_architecture; /* In the config of a Decision 2.0 model with this backbone. */
    /* transformers' defaults. Left at 0: 32 layers, 4096 hidden, no GQA, a head size of hidden / heads, an epsilon of
     * 1e-6 and a RoPE base of 10,000. An original context here replaces one among RoPE's own keys. */
    pippin_model_config model;
    pippin_layer layer;
    double rotary_fraction; /* The default partial_rotary_factor. 0 where the whole head must rotate. */
    /* Its own names for common keys. Those of sizes are read as well as the usual ones, and the others instead. */
    struct {
        const char *layers, *hidden, *heads, *positions;
        const char *activation, *epsilon;
    } keys;
    const char *honoured[2]; /* Keys that are refused in other families. */
    bool reads_rope;         /* Its `read` does that. */
    /* Reads the family's own keys, and fills the model's layers from `layer`, which has the common sizes by then. */
    pippin_status (*read)(const pippin_keys *keys, pippin_layer layer, pippin_model_config *model);
} pippin_family;

extern const pippin_family pippin_llama, pippin_qwen2, pippin_qwen3, pippin_qwen3_5, pippin_mistral, pippin_ministral,
    pippin_ministral3, pippin_gemma3, pippin_gemma4, pippin_phi3, pippin_smollm3, pippin_granite, pippin_granite4,
    pippin_lfm2, pippin_gpt2, pippin_bert, pippin_roberta, pippin_xlm_roberta;
extern const pippin_family *const pippin_families[]; /* Ends with NULL. */
extern const pippin_family *const pippin_dflash_family;
extern const char pippin_dspark_class[]; /* With those layers. */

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

#define PIPPIN_POST_NORM_MODULES                                                                                       \
    .mixer_norm = "input_layernorm", .query = "self_attn.q_proj", .key = "self_attn.k_proj",                           \
    .value = "self_attn.v_proj", .output = "self_attn.o_proj", .mixer_post_norm = "post_attention_layernorm",          \
    .mlp_norm = "pre_feedforward_layernorm", .gate = "mlp.gate_proj", .up = "mlp.up_proj", .down = "mlp.down_proj",    \
    .mlp_post_norm = "post_feedforward_layernorm"
/* Where pictures are read too; the first two names are those of transformers 4. */
#define PIPPIN_VISION_MODULES                                                                                          \
    "vision_tower.", "multi_modal_projector.", "model.vision_tower.", "model.multi_modal_projector."
/* Gemma's stream is reported to reach 300,000, and fp16 ends at 65,504. */
#define PIPPIN_GEMMA_STREAM_SCALE (1.0 / 16)

/* One RoPE, as a family's defaults and the config's objects describe it. */
typedef struct {
    pippin_keys own;             /* The objects. */
    const pippin_keys *config;   /* Where else its base, share and original context may be; may be NULL. */
    const pippin_json *replaced; /* An object that the others have put out of use; may be NULL. */
    int32_t head_size;
    double fraction;    /* As a family's `rotary_fraction`. */
    bool only_longrope; /* It has no other scaling, and "su" and "yarn" are old names for this one. */
} pippin_rope_source;

/* Finds the objects of a config with one RoPE for all layers. */
pippin_status pippin_find_rope(const pippin_keys *keys, pippin_rope_source *source);
/* Finds one type of layer's object in rope_parameters. It is NULL where there is none. */
pippin_status pippin_find_rope_of(const pippin_keys *keys, const char *layer_type, const pippin_json **out);
/* `rope` is one of the model's, and holds the defaults. LongRoPE lowers the model's positions to its original context.
 */
pippin_status pippin_read_rope(const pippin_rope_source *source, pippin_model_config *model, pippin_rope_config *rope);

void pippin_fill_layers(pippin_model_config *model, pippin_layer layer);
/* Where there is a list layer_types, it replaces the layers' types. It may name full attention and `other`. */
pippin_status pippin_read_layer_types(const pippin_keys *keys, pippin_layer_type other, pippin_model_config *model);
/* Fills the layers so that every `period`-th has full attention and the rest `other`, and then reads layer_types. */
pippin_status pippin_read_periodic_layers(const pippin_keys *keys, pippin_layer layer, int32_t period,
                                          pippin_layer_type other, pippin_model_config *model);
/* sliding_window, for which a null means none. `layer` holds the default, and gets the type that follows. */
pippin_status pippin_read_window(const pippin_keys *keys, pippin_layer *layer);
/* Fills the layers of a family whose window covers them all. */
pippin_status pippin_read_windowed_layers(const pippin_keys *keys, pippin_layer layer, pippin_model_config *model);
/* In a config with a text_config the outer tie_word_embeddings decides, and is true by default. */
pippin_status pippin_read_outer_tie(const pippin_keys *keys, pippin_model_config *model);
pippin_status pippin_refuse_experts(const char *key, pippin_error *err);

#endif
