#include "checkpoint/families/family.h"

static pippin_status read_layers(const pippin_keys *keys, pippin_layer layer, pippin_model_config *model) {
    PIPPIN_TRY(pippin_read_switch(keys, "attention_bias", &layer.output_bias));
    layer.qkv_bias = layer.output_bias;
    PIPPIN_TRY(pippin_read_switch(keys, "mlp_bias", &layer.mlp_bias));
    /* Llama's mask has no window, but transformers' KV cache keeps to one that the config names. */
    bool on = true;
    int64_t window;
    PIPPIN_TRY(pippin_read_switch(keys, "use_sliding_window", &on));
    if (on && pippin_json_int(pippin_look_up(keys, "sliding_window"), &window) && window < model->max_positions &&
        !pippin_look_up(keys, "layer_types"))
        return pippin_fail(keys->err, PIPPIN_ERR_UNSUPPORTED,
                           "a sliding window (sliding_window) is not supported for %s", model->model_type);
    pippin_fill_layers(model, layer);
    return pippin_read_layer_types(keys, PIPPIN_FULL_ATTENTION, model);
}

const pippin_family pippin_llama = {
    .classes = {"LlamaForCausalLM", "LLaMAForCausalLM", "LlamaModel"},
    .model = {.model_type = "llama", .vocabulary = 32000, .max_positions = 2048, .modules = {PIPPIN_MODEL_MODULES}},
    .layer = {.heads = 32, .mlp_width = 11008, .modules = {PIPPIN_LAYER_MODULES}},
    .read = read_layers};
