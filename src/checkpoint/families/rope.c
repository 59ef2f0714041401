/* RoPE and its scalings, which are named after the families that brought them. */
#include <math.h>
#include <string.h>

#include "checkpoint/families/family.h"

static pippin_status read_llama3_scaling(const pippin_keys *own, const pippin_keys *keys, pippin_model_config *model) {
    pippin_rope_config *rope = &model->rope;
    PIPPIN_TRY(pippin_read_positive(own, "low_freq_factor", &rope->low_frequency_factor));
    PIPPIN_TRY(pippin_read_positive(own, "high_freq_factor", &rope->high_frequency_factor));
    rope->original_context = model->max_positions;
    PIPPIN_TRY(pippin_read_positive(own, "original_max_position_embeddings", &rope->original_context));
    PIPPIN_TRY(pippin_read_positive(keys, "original_max_position_embeddings", &rope->original_context));
    if (rope->high_frequency_factor >= rope->low_frequency_factor) return PIPPIN_OK;
    return pippin_fail(keys->err, PIPPIN_ERR_FORMAT, "high_freq_factor is below low_freq_factor");
}

/* transformers 5 writes rope_parameters; before, the base was at the top and the rest in rope_scaling, which
 * still replaces rope_parameters whole. */
pippin_status pippin_read_rope(const pippin_keys *keys, int32_t head_size, double fraction,
                               pippin_model_config *model) {
    pippin_error *err = keys->err;
    static const char *const names[] = {"rope_scaling", "rope_parameters"};
    pippin_keys own = {.err = err};
    for (size_t i = 0; i < PIPPIN_COUNT(names); i++) {
        const pippin_json *object = own.objects[i] = pippin_look_up(keys, names[i]);
        if (object && object->kind != PIPPIN_JSON_OBJECT)
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s is not an object", names[i]);
        for (size_t j = 0; object && j < object->count; j++)
            if (object->members[j].value.kind == PIPPIN_JSON_OBJECT)
                return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "%s per type of layer are not supported", names[i]);
    }
    const pippin_json *replaced = NULL;
    if (pippin_is_in_use(own.objects[0])) {
        replaced = own.objects[1];
        own.objects[1] = NULL;
    }
    pippin_keys all = {{own.objects[0], own.objects[1], keys->objects[0], keys->objects[1]}, err};
    pippin_rope_config *rope = &model->rope;
    *rope = (pippin_rope_config){.theta = 10000};
    double share = fraction ? fraction : 1;
    PIPPIN_TRY(pippin_read_positive(&all, "rope_theta", &rope->theta));
    double lost_theta;
    if (pippin_json_number(pippin_json_get(replaced, "rope_theta"), &lost_theta) && lost_theta != rope->theta)
        return pippin_fail(err, PIPPIN_ERR_FORMAT,
                           "rope_scaling replaces the rope_theta of rope_parameters, %g, with %g; keep one of them",
                           lost_theta, rope->theta);
    PIPPIN_TRY(pippin_read_positive(&all, "partial_rotary_factor", &share));
    if (share != 1 && !fraction)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "partial_rotary_factor is not supported for %s",
                           model->model_type);
    rope->size = share > 1 ? 0 : (int32_t)(head_size * share);
    if (!rope->size || rope->size % 2)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "partial_rotary_factor %g does not give an even part of head_dim",
                           share);

    const char *type = "default";
    PIPPIN_TRY(pippin_read_name(&own, "type", &type));
    PIPPIN_TRY(pippin_read_name(&own, "rope_type", &type));
    if (!strcmp(type, "default")) return PIPPIN_OK;
    if (strcmp(type, "linear") != 0 && strcmp(type, "llama3") != 0)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                           "the RoPE type \"%.80s\" is not supported, only default, linear and llama3", type);
    rope->scaling = strcmp(type, "linear") ? PIPPIN_ROPE_BY_BAND : PIPPIN_ROPE_LINEAR;
    PIPPIN_TRY(pippin_read_positive(&own, "factor", &rope->factor));
    return rope->scaling == PIPPIN_ROPE_BY_BAND ? read_llama3_scaling(&own, keys, model) : PIPPIN_OK;
}

/* Llama 3 keeps the fast rotations, slows the slow ones by the factor, and blends those in between. */
static double llama3_scale(const pippin_rope_config *rope, double frequency) {
    double turns = rope->original_context * frequency / (2 * M_PI);
    if (turns >= rope->high_frequency_factor) return 1;
    if (turns <= rope->low_frequency_factor) return 1 / rope->factor;
    double kept = (turns - rope->low_frequency_factor) / (rope->high_frequency_factor - rope->low_frequency_factor);
    return kept + (1 - kept) / rope->factor;
}

void pippin_rope_frequencies(const pippin_rope_config *rope, float *out) {
    for (int32_t i = 0; i < rope->size / 2; i++) {
        /* Rounded at the steps where the reference rounds, since the position multiplies any difference. */
        float exponent = (float)(2 * i) / (float)rope->size;
        double frequency = 1 / (float)pow(rope->theta, exponent);
        if (rope->scaling == PIPPIN_ROPE_LINEAR) frequency /= rope->factor;
        if (rope->scaling == PIPPIN_ROPE_BY_BAND) frequency *= llama3_scale(rope, frequency);
        out[i] = (float)frequency;
    }
}
