/* Phi-3 and Phi-4: Llama with its projections joined, partial rotation and LongRoPE. */
#include "checkpoint/families/family.h"

static pippin_status read_layers(const pippin_keys *keys, pippin_layer layer, pippin_model_config *model) {
    pippin_rope_source rope = {.head_size = layer.head_size, .fraction = 1, .only_longrope = true};
    PIPPIN_TRY(pippin_find_rope(keys, &rope));
    PIPPIN_TRY(pippin_read_rope(&rope, model, &model->rope));
    return pippin_read_windowed_layers(keys, layer, model);
}

const pippin_family pippin_phi3 = {.classes = {"Phi3ForCausalLM", "Phi3Model"},
                                   .reads_rope = true,
                                   .model = {.model_type = "phi3",
                                             .vocabulary = 32064,
                                             .hidden = 3072,
                                             .max_positions = 4096,
                                             .rope.original_context = 4096,
                                             .epsilon = 1e-5f,
                                             .modules = {PIPPIN_MODEL_MODULES}},
                                   .layer = {.heads = 32,
                                             .mlp_width = 8192,
                                             .fused_qkv = true,
                                             .fused_gate_up = true,
                                             .modules = {.mixer_norm = "input_layernorm",
                                                         .query = "self_attn.qkv_proj",
                                                         .key = "self_attn.qkv_proj",
                                                         .value = "self_attn.qkv_proj",
                                                         .output = "self_attn.o_proj",
                                                         .mlp_norm = "post_attention_layernorm",
                                                         .gate = "mlp.gate_up_proj",
                                                         .up = "mlp.gate_up_proj",
                                                         .down = "mlp.down_proj"}},
                                   .read = read_layers};
