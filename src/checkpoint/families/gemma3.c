/* Four norms a layer, and five sliding layers to a full one. Each type has its own RoPE. */
#include <math.h>

#include "checkpoint/families/family.h"

/* Older files have the two bases at the top, and a rope_scaling for the full layers. */
static pippin_status read_ropes(const pippin_keys *keys, int32_t head_size, pippin_model_config *model) {
    pippin_rope_source full = {.own = {{pippin_look_up(keys, "rope_scaling")}, keys->err}, .head_size = head_size};
    pippin_rope_source sliding = {.own.err = keys->err, .head_size = head_size};
    if (full.own.objects[0] && full.own.objects[0]->kind != PIPPIN_JSON_OBJECT)
        return pippin_fail(keys->err, PIPPIN_ERR_FORMAT, "rope_scaling is not an object");
    PIPPIN_TRY(pippin_read_positive(keys, "rope_theta", &model->rope.theta));
    PIPPIN_TRY(pippin_read_positive(keys, "rope_local_base_freq", &model->sliding_rope.theta));
    PIPPIN_TRY(pippin_find_rope_of(keys, "full_attention", &full.own.objects[1]));
    PIPPIN_TRY(pippin_find_rope_of(keys, "sliding_attention", &sliding.own.objects[0]));
    PIPPIN_TRY(pippin_read_rope(&full, model, &model->rope));
    return pippin_read_rope(&sliding, model, &model->sliding_rope);
}

static pippin_status read_layers(const pippin_keys *keys, pippin_layer layer, pippin_model_config *model) {
    if (pippin_is_in_use(pippin_look_up(keys, "use_bidirectional_attention")))
        return pippin_fail(keys->err, PIPPIN_ERR_UNSUPPORTED, "use_bidirectional_attention is not supported");
    PIPPIN_TRY(read_ropes(keys, layer.head_size, model));
    PIPPIN_TRY(pippin_read_outer_tie(keys, model));
    /* The class that also reads pictures does not cap its logits, and neither class caps attention's scores. */
    if (!keys->objects[0]) PIPPIN_TRY(pippin_read_unless_zero(keys, "final_logit_softcapping", &model->logit_cap));
    model->embedding_scale = sqrt(model->hidden);
    double scalar = 256;
    PIPPIN_TRY(pippin_read_positive(keys, "query_pre_attn_scalar", &scalar));
    layer.score_scale = 1 / sqrt(scalar);
    PIPPIN_TRY(pippin_read_switch(keys, "attention_bias", &layer.output_bias));
    layer.qkv_bias = layer.output_bias;
    PIPPIN_TRY(pippin_read_window(keys, &layer));
    int32_t period = 6;
    PIPPIN_TRY(pippin_read_int(keys, "sliding_window_pattern", 1, INT32_MAX, &period));
    return pippin_read_periodic_layers(keys, layer, period, PIPPIN_SLIDING_ATTENTION, model);
}

const pippin_family pippin_gemma3 = {
    .classes = {"Gemma3ForCausalLM", "Gemma3ForConditionalGeneration", "Gemma3TextModel", "Gemma3Model"},
    .other_model_type = "gemma3_text",
    .keys = {.activation = "hidden_activation"},
    .reads_rope = true,
    .model = {.model_type = "gemma3",
              .vocabulary = 262208,
              .hidden = 2304,
              .layer_count = 26,
              .max_positions = 131072,
              .rope.theta = 1e6,
              .sliding_rope.theta = 1e4,
              .activation = PIPPIN_GELU_TANH,
              .offset_gains = true,
              .tied = true,
              .stream_scale = PIPPIN_GEMMA_STREAM_SCALE,
              .modules = {PIPPIN_MODEL_MODULES, .ignored = {PIPPIN_VISION_MODULES}}},
    .layer = {.heads = 8,
              .kv_heads = 4,
              .head_size = 256,
              .window = 4096,
              .mlp_width = 9216,
              .modules = {PIPPIN_POST_NORM_MODULES, PIPPIN_QK_NORM_MODULES}},
    .read = read_layers};
