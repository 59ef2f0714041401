#include "checkpoint/families/family.h"

static pippin_status read_layers(const pippin_keys *keys, pippin_layer layer, pippin_model_config *model) {
    PIPPIN_TRY(pippin_read_switch(keys, "attention_bias", &layer.output_bias));
    layer.qkv_bias = layer.output_bias;
    return pippin_qwen2.read(keys, layer, model);
}

const pippin_family pippin_qwen3 = {
    .classes = {"Qwen3ForCausalLM", "Qwen3Model"},
    .decision_architecture = "qwen3-text-endpoints-global-query-shared-bilinear-mlp",
    .model = {.model_type = "qwen3", .vocabulary = 151936, .max_positions = 32768, .modules = {PIPPIN_MODEL_MODULES}},
    .layer = {.heads = 32,
              .kv_heads = 32,
              .head_size = 128,
              .mlp_width = 22016,
              .modules = {PIPPIN_LAYER_MODULES, PIPPIN_QK_NORM_MODULES}},
    .read = read_layers};
