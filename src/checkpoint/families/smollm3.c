/* Llama with no rotation in every fourth layer. Those layers slide if the window is switched on. */
#include "checkpoint/families/family.h"

static pippin_status read_layers(const pippin_keys *keys, pippin_layer layer, pippin_model_config *model) {
    PIPPIN_TRY(pippin_read_switch(keys, "attention_bias", &layer.output_bias));
    layer.qkv_bias = layer.output_bias;
    PIPPIN_TRY(pippin_read_switch(keys, "mlp_bias", &layer.mlp_bias));
    bool slides = false;
    int32_t period = 4;
    PIPPIN_TRY(pippin_read_switch(keys, "use_sliding_window", &slides));
    PIPPIN_TRY(pippin_read_window(keys, &layer));
    PIPPIN_TRY(pippin_read_int(keys, "no_rope_layer_interval", 1, INT32_MAX, &period));
    const pippin_json *list = pippin_look_up(keys, "no_rope_layers");
    for (int32_t i = 0; i < model->layer_count; i++) {
        int64_t rotates = (i + 1) % period; /* In spite of the list's name, a 1 in it means that too. */
        if (list && (list->kind != PIPPIN_JSON_ARRAY || list->count <= (size_t)i ||
                     !pippin_json_int(&list->items[i], &rotates)))
            return pippin_fail(keys->err, PIPPIN_ERR_FORMAT, "no_rope_layers is not a list of %d integers",
                               model->layer_count);
        layer.unrotated = !rotates;
        layer.type = slides && layer.window && !rotates ? PIPPIN_SLIDING_ATTENTION : PIPPIN_FULL_ATTENTION;
        model->layers[i] = layer;
    }
    return pippin_read_layer_types(keys, PIPPIN_SLIDING_ATTENTION, model);
}

const pippin_family pippin_smollm3 = {
    .classes = {"SmolLM3ForCausalLM", "SmolLM3Model"},
    .model = {.model_type = "smollm3",
              .vocabulary = 128256,
              .hidden = 2048,
              .layer_count = 36,
              .max_positions = 32768,
              .rope.theta = 2e6,
              .tied = true,
              .modules = {PIPPIN_MODEL_MODULES}},
    .layer = {.heads = 16, .kv_heads = 4, .mlp_width = 11008, .modules = {PIPPIN_LAYER_MODULES}},
    .read = read_layers};
