/* Llama with four multipliers. Granite 4.0's class also has experts and Mamba layers, which its dense models leave out.
 */
#include <string.h>

#include "checkpoint/families/family.h"

static pippin_status read_multipliers(const pippin_keys *keys, pippin_layer *layer, pippin_model_config *model) {
    double divisor = 1;
    PIPPIN_TRY(pippin_read_positive(keys, "logits_scaling", &divisor));
    model->logit_scale = 1 / divisor;
    PIPPIN_TRY(pippin_read_positive(keys, "embedding_multiplier", &model->embedding_scale));
    PIPPIN_TRY(pippin_read_positive(keys, "residual_multiplier", &model->branch_scale));
    return pippin_read_positive(keys, "attention_multiplier", &layer->score_scale);
}

static pippin_status read_layers(const pippin_keys *keys, pippin_layer layer, pippin_model_config *model) {
    PIPPIN_TRY(read_multipliers(keys, &layer, model));
    return pippin_llama.read(keys, layer, model);
}

static pippin_status read_fourth_layers(const pippin_keys *keys, pippin_layer layer, pippin_model_config *model) {
    int32_t experts = 8;
    PIPPIN_TRY(pippin_read_int(keys, "num_local_experts", 0, INT32_MAX, &experts));
    if (experts) return pippin_refuse_experts("num_local_experts", keys->err);
    if (!pippin_look_up(keys, "layer_types"))
        return pippin_fail(keys->err, PIPPIN_ERR_UNSUPPORTED,
                           "without layer_types the layers are Mamba's, which is not supported");
    PIPPIN_TRY(read_multipliers(keys, &layer, model));
    const char *positions = "";
    PIPPIN_TRY(pippin_read_name(keys, "position_embedding_type", &positions));
    if (strcmp(positions, "rope") != 0) model->rope.size = 0;
    layer.mlp_width = 1024;
    PIPPIN_TRY(pippin_read_int(keys, "shared_intermediate_size", 1, PIPPIN_MAX_WIDTH, &layer.mlp_width));
    PIPPIN_TRY(pippin_read_switch(keys, "attention_bias", &layer.output_bias));
    layer.qkv_bias = layer.output_bias;
    model->stream_scale = 1.0 / 16; /* The 350M model's MLP passes fp16's range at a text's first token. */
    layer.fused_gate_up = true;
    layer.modules.gate = layer.modules.up = "shared_mlp.input_linear";
    layer.modules.down = "shared_mlp.output_linear";
    pippin_fill_layers(model, layer);
    return pippin_read_layer_types(keys, PIPPIN_FULL_ATTENTION, model);
}

#define MODEL .vocabulary = 32000, .max_positions = 2048, .modules = {PIPPIN_MODEL_MODULES}
#define LAYER .heads = 32, .mlp_width = 11008, .score_scale = 1, .modules = {PIPPIN_LAYER_MODULES}

const pippin_family pippin_granite = {.classes = {"GraniteForCausalLM", "GraniteModel"},
                                      .model = {.model_type = "granite", MODEL},
                                      .layer = {LAYER},
                                      .read = read_layers};

const pippin_family pippin_granite4 = {.classes = {"GraniteMoeHybridForCausalLM", "GraniteMoeHybridModel"},
                                       .model = {.model_type = "granitemoehybrid", MODEL},
                                       .layer = {LAYER},
                                       .read = read_fourth_layers};
