/* Llama with a sliding window: in every layer, or as Ministral in those that layer_types lists. */
#include "checkpoint/families/family.h"

static pippin_status read_layers(const pippin_keys *keys, pippin_layer layer, pippin_model_config *model) {
    PIPPIN_TRY(pippin_read_outer_tie(keys, model));
    PIPPIN_TRY(pippin_read_window(keys, &layer));
    pippin_fill_layers(model, layer);
    return pippin_read_layer_types(keys, PIPPIN_SLIDING_ATTENTION, model);
}

static pippin_status read_third_layers(const pippin_keys *keys, pippin_layer layer, pippin_model_config *model) {
    pippin_rope_source rope = {0};
    PIPPIN_TRY(pippin_find_rope(keys, &rope));
    if (!pippin_look_up(&rope.own, "llama_4_scaling_beta"))
        return pippin_fail(keys->err, PIPPIN_ERR_FORMAT, "rope_parameters has no llama_4_scaling_beta");
    PIPPIN_TRY(pippin_read_unless_zero(&rope.own, "llama_4_scaling_beta", &model->query_growth.beta));
    model->query_growth.period = model->rope.original_context;
    if (model->query_growth.period == 0)
        PIPPIN_TRY(pippin_read_positive(&rope.own, "original_max_position_embeddings", &model->query_growth.period));
    PIPPIN_TRY(pippin_read_outer_tie(keys, model));
    return pippin_read_windowed_layers(keys, layer, model);
}

#define MODULES .modules = {PIPPIN_MODEL_MODULES, .ignored = {PIPPIN_VISION_MODULES}}
#define LAYER .heads = 32, .kv_heads = 8, .mlp_width = 14336, .modules = {PIPPIN_LAYER_MODULES}

const pippin_family pippin_mistral = {
    .classes = {"MistralForCausalLM", "MistralModel", "Mistral3ForConditionalGeneration"},
    .other_model_type = "mistral3",
    .model = {.model_type = "mistral", .vocabulary = 32000, .max_positions = 131072, MODULES},
    .layer = {LAYER, .window = 4096},
    .read = read_layers};

const pippin_family pippin_ministral = {
    .classes = {"MinistralForCausalLM", "MinistralModel", "MistralForCausalLM"},
    .model = {.model_type = "ministral", .vocabulary = 32000, .max_positions = 131072, MODULES},
    .layer = {LAYER, .window = 4096},
    .read = read_layers};

const pippin_family pippin_ministral3 = {
    .classes = {"Ministral3ForCausalLM", "Ministral3Model", "Mistral3ForConditionalGeneration"},
    .model = {.model_type = "ministral3",
              .vocabulary = 131072,
              .layer_count = 34,
              .max_positions = 262144,
              .epsilon = 1e-5f,
              MODULES},
    .layer = {LAYER, .head_size = 128},
    .read = read_third_layers};
