/* A hybrid of Gated DeltaNet and gated attention, published with a vision tower and a layer that drafts a token. */
#include "checkpoint/families/family.h"
#include "kernels/delta_tiles.h"

static pippin_status read_delta(const pippin_keys *keys, struct pippin_delta_sizes *delta) {
    int32_t taps = PIPPIN_DELTA_TAPS;
    PIPPIN_TRY(pippin_read_int(keys, "linear_num_key_heads", 1, PIPPIN_MAX_HEADS, &delta->key_heads));
    PIPPIN_TRY(pippin_read_int(keys, "linear_num_value_heads", 1, PIPPIN_MAX_HEADS, &delta->value_heads));
    PIPPIN_TRY(pippin_read_int(keys, "linear_key_head_dim", 1, PIPPIN_MAX_HEAD_SIZE, &delta->key_size));
    PIPPIN_TRY(pippin_read_int(keys, "linear_value_head_dim", 1, PIPPIN_MAX_HEAD_SIZE, &delta->value_size));
    PIPPIN_TRY(pippin_read_int(keys, "linear_conv_kernel_dim", 1, INT32_MAX, &taps));
    if (taps != PIPPIN_DELTA_TAPS)
        return pippin_fail(keys->err, PIPPIN_ERR_UNSUPPORTED, "linear_conv_kernel_dim is %d; only %d is supported",
                           taps, PIPPIN_DELTA_TAPS);
    if (delta->value_heads % delta->key_heads == 0) return PIPPIN_OK;
    return pippin_fail(keys->err, PIPPIN_ERR_FORMAT,
                       "linear_num_value_heads (%d) is not a multiple of linear_num_key_heads (%d)", delta->value_heads,
                       delta->key_heads);
}

static pippin_status read_layers(const pippin_keys *keys, pippin_layer layer, pippin_model_config *model) {
    PIPPIN_TRY(pippin_read_switch(keys, "attention_bias", &layer.output_bias));
    layer.qkv_bias = layer.output_bias;
    PIPPIN_TRY(read_delta(keys, &layer.delta));
    PIPPIN_TRY(pippin_read_switch(keys, "attn_output_gate", &layer.gated));
    if (!layer.gated)
        return pippin_fail(keys->err, PIPPIN_ERR_UNSUPPORTED, "attn_output_gate is false, which is not supported");
    /* The published files say this at either level, or at neither. */
    bool outer_tied = !pippin_look_up(keys, "tie_word_embeddings");
    PIPPIN_TRY(pippin_read_switch(&(pippin_keys){{keys->objects[1]}, keys->err}, "tie_word_embeddings", &outer_tied));
    model->tied |= outer_tied;
    int32_t interval = 4;
    PIPPIN_TRY(pippin_read_int(keys, "full_attention_interval", 1, PIPPIN_MAX_LAYERS, &interval));
    return pippin_read_periodic_layers(keys, layer, interval, PIPPIN_LINEAR_ATTENTION, model);
}

const pippin_family pippin_qwen3_5 = {
    .classes = {"Qwen3_5ForCausalLM", "Qwen3_5ForConditionalGeneration", "Qwen3_5Model", "Qwen3_5TextModel"},
    .other_model_type = "qwen3_5_text",
    .decision_architecture = "qwen3.5-text-endpoints-global-query-shared-bilinear-mlp",
    .rotary_fraction = 0.25,
    .model = {.model_type = "qwen3_5",
              .vocabulary = 248320,
              .max_positions = 32768,
              .offset_gains = true,
              .modules = {PIPPIN_MODEL_MODULES, .mtp = "mtp.", .ignored = {"model.visual."}}},
    .layer = {.heads = 16,
              .kv_heads = 4,
              .head_size = 256,
              .mlp_width = 12288,
              .gated = true,
              .delta = {.key_heads = 16, .key_size = 128, .value_heads = 32, .value_size = 128},
              .modules = {PIPPIN_LAYER_MODULES, PIPPIN_QK_NORM_MODULES}},
    .read = read_layers};
