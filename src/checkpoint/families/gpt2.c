/* Learned positions, LayerNorm, an MLP without a gate, and matrices that are stored transposed. */
#include <math.h>

#include "checkpoint/families/family.h"

static pippin_status read_layers(const pippin_keys *keys, pippin_layer layer, pippin_model_config *model) {
    if (pippin_is_in_use(pippin_look_up(keys, "add_cross_attention")))
        return pippin_fail(keys->err, PIPPIN_ERR_UNSUPPORTED, "add_cross_attention is not supported");
    bool by_size = true, by_depth = false;
    PIPPIN_TRY(pippin_read_switch(keys, "scale_attn_weights", &by_size));
    PIPPIN_TRY(pippin_read_switch(keys, "scale_attn_by_inverse_layer_idx", &by_depth));
    layer.mlp_width = 4 * model->hidden;
    PIPPIN_TRY(pippin_read_int(keys, "n_inner", 1, PIPPIN_MAX_WIDTH, &layer.mlp_width));
    for (int32_t i = 0; i < model->layer_count; i++) {
        layer.score_scale = (by_size ? 1 / sqrt(layer.head_size) : 1) / (by_depth ? i + 1 : 1);
        model->layers[i] = layer;
    }
    return PIPPIN_OK;
}

const pippin_family pippin_gpt2 = {.classes = {"GPT2LMHeadModel", "GPT2Model"},
                                   .keys = {.layers = "n_layer",
                                            .hidden = "n_embd",
                                            .heads = "n_head",
                                            .positions = "n_positions",
                                            .activation = "activation_function",
                                            .epsilon = "layer_norm_epsilon"},
                                   .reads_rope = true,
                                   .model = {.model_type = "gpt2",
                                             .vocabulary = 50257,
                                             .hidden = 768,
                                             .layer_count = 12,
                                             .max_positions = 1024,
                                             .activation = PIPPIN_GELU_TANH,
                                             .epsilon = 1e-5f,
                                             .layer_norms = true,
                                             .tied = true,
                                             .fp16_table = true,
                                             .transposed = true,
                                             .modules = {.embedding = "wte",
                                                         .positions = "wpe",
                                                         .layers = "h",
                                                         .norm = "ln_f",
                                                         .head = "lm_head",
                                                         .buffers = {".attn.bias", ".attn.masked_bias"}}},
                                   .layer = {.heads = 12,
                                             .qkv_bias = true,
                                             .output_bias = true,
                                             .mlp_bias = true,
                                             .fused_qkv = true,
                                             .modules = {.mixer_norm = "ln_1",
                                                         .query = "attn.c_attn",
                                                         .key = "attn.c_attn",
                                                         .value = "attn.c_attn",
                                                         .output = "attn.c_proj",
                                                         .mlp_norm = "ln_2",
                                                         .up = "mlp.c_fc",
                                                         .down = "mlp.c_proj"}},
                                   .read = read_layers};
