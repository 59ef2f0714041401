/* LFM2 and LFM2.5: a hybrid of gated short convolutions and attention. */
#include <math.h>

#include "checkpoint/families/family.h"

enum { MAX_TAPS = 8 };

static pippin_status read_mlp_width(const pippin_keys *keys, int32_t *width) {
    bool adjusts = true;
    double multiplier = 1;
    int32_t unit = 256;
    PIPPIN_TRY(pippin_read_int(keys, "block_ff_dim", 1, PIPPIN_MAX_WIDTH, width));
    PIPPIN_TRY(pippin_read_switch(keys, "block_auto_adjust_ff_dim", &adjusts));
    if (!adjusts) return PIPPIN_OK;
    PIPPIN_TRY(pippin_read_positive(keys, "block_ffn_dim_multiplier", &multiplier));
    PIPPIN_TRY(pippin_read_int(keys, "block_multiple_of", 1, PIPPIN_MAX_WIDTH, &unit));
    if (!pippin_look_up(keys, "block_ffn_dim_multiplier") && !pippin_is_absent(keys, "block_ffn_dim_multiplier"))
        unit = 1;
    double adjusted = ceil(floor(multiplier * floor(2.0 * *width / 3)) / unit) * unit;
    if (adjusted < 1 || adjusted > PIPPIN_MAX_WIDTH)
        return pippin_fail(keys->err, PIPPIN_ERR_FORMAT, "block_auto_adjust_ff_dim gives the MLP a width of %g",
                           adjusted);
    *width = (int32_t)adjusted;
    return PIPPIN_OK;
}

static pippin_status read_layers(const pippin_keys *keys, pippin_layer layer, pippin_model_config *model) {
    PIPPIN_TRY(pippin_read_switch(keys, "tie_embedding", &model->tied));
    PIPPIN_TRY(read_mlp_width(keys, &layer.mlp_width));
    PIPPIN_TRY(pippin_read_int(keys, "conv_L_cache", 2, MAX_TAPS, &layer.convolution.taps));
    PIPPIN_TRY(pippin_read_switch(keys, "conv_bias", &layer.convolution.bias));
    const pippin_json *list = pippin_look_up(keys, "full_attn_idxs");
    layer.type = list ? PIPPIN_SHORT_CONVOLUTION : PIPPIN_FULL_ATTENTION;
    pippin_fill_layers(model, layer);
    bool sound = !list || list->kind == PIPPIN_JSON_ARRAY;
    for (size_t i = 0; list && sound && i < list->count; i++) {
        int64_t index;
        sound = pippin_json_int(&list->items[i], &index);
        if (sound && index >= 0 && index < model->layer_count) model->layers[index].type = PIPPIN_FULL_ATTENTION;
    }
    if (!sound) return pippin_fail(keys->err, PIPPIN_ERR_FORMAT, "full_attn_idxs is not a list of integers");
    return pippin_read_layer_types(keys, PIPPIN_SHORT_CONVOLUTION, model);
}

const pippin_family pippin_lfm2 = {.classes = {"Lfm2ForCausalLM", "Lfm2Model"},
                                   .keys = {.epsilon = "norm_eps"},
                                   .model = {.model_type = "lfm2",
                                             .vocabulary = 65536,
                                             .hidden = 2560,
                                             .max_positions = 128000,
                                             .rope.theta = 1e6,
                                             .epsilon = 1e-5f,
                                             .tied = true,
                                             .modules = {.embedding = "embed_tokens",
                                                         .layers = "layers",
                                                         .norm = "embedding_norm",
                                                         .head = "lm_head"}},
                                   .layer = {.heads = 32,
                                             .kv_heads = 8,
                                             .mlp_width = 12288,
                                             .convolution.taps = 3,
                                             .modules = {.mixer_norm = "operator_norm",
                                                         .query = "self_attn.q_proj",
                                                         .key = "self_attn.k_proj",
                                                         .value = "self_attn.v_proj",
                                                         .query_norm = "self_attn.q_layernorm",
                                                         .key_norm = "self_attn.k_layernorm",
                                                         .output = "self_attn.out_proj",
                                                         .mlp_norm = "ffn_norm",
                                                         .gate = "feed_forward.w1",
                                                         .up = "feed_forward.w3",
                                                         .down = "feed_forward.w2"}},
                                   .read = read_layers};
