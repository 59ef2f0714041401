#include "checkpoint/families/family.h"

/* Without layer_types, the layers from max_window_layers on slide, if the window is switched on. */
static pippin_status read_layers(const pippin_keys *keys, pippin_layer layer, pippin_model_config *model) {
    bool on = false;
    int32_t first_sliding = 28;
    PIPPIN_TRY(pippin_read_switch(keys, "use_sliding_window", &on));
    if (on && (pippin_look_up(keys, "sliding_window") || pippin_is_absent(keys, "sliding_window"))) {
        layer.window = 4096;
        PIPPIN_TRY(pippin_read_int(keys, "sliding_window", 1, INT32_MAX, &layer.window));
        PIPPIN_TRY(pippin_read_int(keys, "max_window_layers", INT32_MIN, INT32_MAX, &first_sliding));
    }
    for (int32_t i = 0; i < model->layer_count; i++) {
        layer.type = layer.window && i >= first_sliding ? PIPPIN_SLIDING_ATTENTION : PIPPIN_FULL_ATTENTION;
        model->layers[i] = layer;
    }
    return pippin_read_layer_types(keys, PIPPIN_SLIDING_ATTENTION, model);
}

const pippin_family pippin_qwen2 = {
    .classes = {"Qwen2ForCausalLM", "Qwen2Model"},
    .model = {.model_type = "qwen2", .vocabulary = 151936, .max_positions = 32768, .modules = {PIPPIN_MODEL_MODULES}},
    .layer = {.heads = 32, .kv_heads = 32, .mlp_width = 22016, .qkv_bias = true, .modules = {PIPPIN_LAYER_MODULES}},
    .read = read_layers};
