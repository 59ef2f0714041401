/* RoPE and its scalings, which are named after the families that brought them. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "checkpoint/families/family.h"

static pippin_status check_object(const pippin_json *value, const char *name, pippin_error *err) {
    if (!value || value->kind == PIPPIN_JSON_OBJECT) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s is not an object", name);
}

/* transformers 5 writes rope_parameters; before, the base was at the top and the rest in rope_scaling, which
 * still replaces rope_parameters whole. */
pippin_status pippin_find_rope(const pippin_keys *keys, pippin_rope_source *source) {
    static const char *const names[] = {"rope_scaling", "rope_parameters"};
    source->own = (pippin_keys){.err = keys->err};
    source->config = keys;
    for (size_t i = 0; i < PIPPIN_COUNT(names); i++) {
        const pippin_json *object = source->own.objects[i] = pippin_look_up(keys, names[i]);
        PIPPIN_TRY(check_object(object, names[i], keys->err));
        for (size_t j = 0; object && j < object->count; j++)
            if (object->members[j].value.kind == PIPPIN_JSON_OBJECT)
                return pippin_fail(keys->err, PIPPIN_ERR_UNSUPPORTED, "%s per type of layer are not supported",
                                   names[i]);
    }
    if (!pippin_is_in_use(source->own.objects[0])) return PIPPIN_OK;
    source->replaced = source->own.objects[1];
    source->own.objects[1] = NULL;
    return PIPPIN_OK;
}

pippin_status pippin_find_rope_of(const pippin_keys *keys, const char *layer_type, const pippin_json **out) {
    const pippin_json *all = pippin_look_up(keys, "rope_parameters");
    PIPPIN_TRY(check_object(all, "rope_parameters", keys->err));
    for (size_t i = 0; all && i < all->count; i++)
        if (pippin_json_is_set(&all->members[i].value) && all->members[i].value.kind != PIPPIN_JSON_OBJECT)
            return pippin_fail(keys->err, PIPPIN_ERR_FORMAT, "rope_parameters has %.80s outside a type of layer",
                               all->members[i].key);
    *out = pippin_look_up(&(pippin_keys){{all}, keys->err}, layer_type);
    return PIPPIN_OK;
}

static pippin_status read_bands(const pippin_keys *own, pippin_rope_config *rope) {
    rope->scaling = PIPPIN_ROPE_BY_BAND;
    PIPPIN_TRY(pippin_read_positive(own, "factor", &rope->factor));
    PIPPIN_TRY(pippin_read_positive(own, "low_freq_factor", &rope->low_frequency_factor));
    PIPPIN_TRY(pippin_read_positive(own, "high_freq_factor", &rope->high_frequency_factor));
    if (rope->high_frequency_factor >= rope->low_frequency_factor) return PIPPIN_OK;
    return pippin_fail(own->err, PIPPIN_ERR_FORMAT, "high_freq_factor is below low_freq_factor");
}

/* The pair that makes this many turns over the original context. */
static double pair_of(const pippin_rope_config *rope, double turns) {
    return rope->size * log(rope->original_context / (2 * M_PI * turns)) / (2 * log(rope->theta));
}

static pippin_status read_yarn(const pippin_keys *own, pippin_rope_config *rope) {
    rope->scaling = PIPPIN_ROPE_YARN;
    double fast = 32, slow = 1, above = 0, below = 0;
    bool whole_pairs = true;
    PIPPIN_TRY(pippin_read_unless_zero(own, "beta_fast", &fast));
    PIPPIN_TRY(pippin_read_unless_zero(own, "beta_slow", &slow));
    PIPPIN_TRY(pippin_read_unless_zero(own, "mscale", &above));
    PIPPIN_TRY(pippin_read_unless_zero(own, "mscale_all_dim", &below));
    PIPPIN_TRY(pippin_read_switch(own, "truncate", &whole_pairs));
    if (rope->theta == 1) return pippin_fail(own->err, PIPPIN_ERR_FORMAT, "yarn needs a rope_theta other than 1");
    double begin = pair_of(rope, fast), end = pair_of(rope, slow), growth = 0.1 * log(fmax(rope->factor, 1));
    rope->ramp_begin = fmax(whole_pairs ? floor(begin) : begin, 0);
    rope->ramp_end = fmin(whole_pairs ? ceil(end) : end, rope->size - 1);
    if (rope->ramp_end == rope->ramp_begin) rope->ramp_end += 0.001;
    rope->amplitude = above != 0 && below != 0 ? (1 + above * growth) / (1 + below * growth) : 1 + growth;
    return PIPPIN_OK;
}

static pippin_status read_longrope(const pippin_keys *own, pippin_rope_config *rope) {
    static const char *const names[] = {"short_factor", "long_factor"};
    rope->scaling = PIPPIN_ROPE_LONG;
    for (size_t i = 0; i < PIPPIN_COUNT(names); i++) {
        const pippin_json *list = rope->divisors[i] = pippin_look_up(own, names[i]);
        bool sound = pippin_json_is(list, PIPPIN_JSON_ARRAY) && list->count == (size_t)rope->size / 2;
        double divisor;
        for (size_t j = 0; sound && j < list->count; j++)
            sound = pippin_json_number(&list->items[j], &divisor) && divisor >= FLT_MIN && divisor <= FLT_MAX;
        if (!sound)
            return pippin_fail(own->err, PIPPIN_ERR_FORMAT, "%s is not a list of %d positive numbers", names[i],
                               rope->size / 2);
    }
    if (rope->original_context < 2)
        return pippin_fail(own->err, PIPPIN_ERR_FORMAT, "original_max_position_embeddings is less than 2");
    rope->amplitude = sqrt(1 + log(fmax(rope->factor, 1)) / log(rope->original_context));
    return PIPPIN_OK;
}

/* The scalings that stretch the context for which the model was first trained. */
static pippin_status read_stretch(const pippin_rope_source *source, const char *type, pippin_model_config *model,
                                  pippin_rope_config *rope) {
    static const char key[] = "original_max_position_embeddings";
    const pippin_keys *own = &source->own;
    if (rope->original_context == 0) {
        rope->original_context = model->max_positions;
        PIPPIN_TRY(pippin_read_positive(own, key, &rope->original_context));
    }
    if (source->config) PIPPIN_TRY(pippin_read_positive(source->config, key, &rope->original_context));
    if (!strcmp(type, "llama3")) return read_bands(own, rope);
    rope->factor = model->max_positions / rope->original_context;
    PIPPIN_TRY(pippin_read_positive(own, "factor", &rope->factor));
    PIPPIN_TRY(strcmp(type, "yarn") ? read_longrope(own, rope) : read_yarn(own, rope));
    if (rope->scaling == PIPPIN_ROPE_LONG)
        model->max_positions = (int32_t)fmin(model->max_positions, rope->original_context);
    return pippin_read_positive(own, "attention_factor", &rope->amplitude);
}

static pippin_status read_size(const pippin_rope_source *source, const pippin_keys *all, bool proportional,
                               const char *model_type, pippin_rope_config *rope) {
    double share = source->fraction != 0 ? source->fraction : 1;
    PIPPIN_TRY(pippin_read_positive(all, "partial_rotary_factor", &share));
    if (proportional && share <= 1) {
        rope->size = source->head_size;
        rope->still = rope->size / 2 - (int32_t)(share * rope->size / 2);
        return PIPPIN_OK;
    }
    if (share != 1 && source->fraction == 0)
        return pippin_fail(all->err, PIPPIN_ERR_UNSUPPORTED, "partial_rotary_factor is not supported for %s",
                           model_type);
    rope->size = share > 1 ? 0 : (int32_t)(source->head_size * share);
    if (rope->size && rope->size % 2 == 0) return PIPPIN_OK;
    return pippin_fail(all->err, PIPPIN_ERR_FORMAT, "partial_rotary_factor %g does not give an even part of head_dim",
                       share);
}

pippin_status pippin_read_rope(const pippin_rope_source *source, pippin_model_config *model, pippin_rope_config *rope) {
    const pippin_keys *own = &source->own;
    pippin_keys all = *own;
    for (size_t i = 0; source->config && i < 2; i++) all.objects[2 + i] = source->config->objects[i];
    if (rope->theta == 0) rope->theta = 10000;
    rope->amplitude = 1;
    PIPPIN_TRY(pippin_read_positive(&all, "rope_theta", &rope->theta));
    double lost_theta;
    if (pippin_json_number(pippin_json_get(source->replaced, "rope_theta"), &lost_theta) && lost_theta != rope->theta)
        return pippin_fail(own->err, PIPPIN_ERR_FORMAT,
                           "rope_scaling replaces the rope_theta of rope_parameters, %g, with %g; keep one of them",
                           lost_theta, rope->theta);
    const char *type = "default";
    PIPPIN_TRY(pippin_read_name(own, "type", &type));
    PIPPIN_TRY(pippin_read_name(own, "rope_type", &type));
    bool proportional = !strcmp(type, "proportional") && source->fraction == 0;
    PIPPIN_TRY(read_size(source, &all, proportional, model->model_type, rope));
    if (!strcmp(type, "default")) return PIPPIN_OK;
    if (source->only_longrope && (!strcmp(type, "su") || !strcmp(type, "yarn"))) type = "longrope";
    if (!strcmp(type, "longrope")) return read_stretch(source, type, model, rope);
    if (!source->only_longrope && (!strcmp(type, "llama3") || !strcmp(type, "yarn")))
        return read_stretch(source, type, model, rope);
    if (source->only_longrope || (!proportional && strcmp(type, "linear") != 0))
        return pippin_fail(own->err, PIPPIN_ERR_UNSUPPORTED, "the RoPE type \"%.80s\" is not supported for %s", type,
                           model->model_type);
    rope->scaling = PIPPIN_ROPE_LINEAR;
    rope->factor = proportional ? 1 : 0;
    return pippin_read_positive(own, "factor", &rope->factor);
}

/* Llama 3 keeps the fast rotations, slows the slow ones by the factor, and blends those in between. */
static double llama3_scale(const pippin_rope_config *rope, double frequency) {
    double turns = rope->original_context * frequency / (2 * M_PI);
    if (turns >= rope->high_frequency_factor) return 1;
    if (turns <= rope->low_frequency_factor) return 1 / rope->factor;
    double kept = (turns - rope->low_frequency_factor) / (rope->high_frequency_factor - rope->low_frequency_factor);
    return kept + (1 - kept) / rope->factor;
}

/* YaRN does the same, but blends evenly from pair to pair. */
static double yarn_scale(const pippin_rope_config *rope, int32_t pair) {
    double slowed = fmin(fmax((pair - rope->ramp_begin) / (rope->ramp_end - rope->ramp_begin), 0), 1);
    return 1 - slowed + slowed / rope->factor;
}

void pippin_rope_frequencies(const pippin_rope_config *rope, int32_t context, float *out) {
    for (int32_t i = 0; i < rope->size / 2; i++) {
        /* Rounded at the steps where the reference rounds, since the position multiplies any difference. */
        float exponent = (float)(2 * i) / (float)rope->size;
        double divisor = 1;
        if (rope->scaling == PIPPIN_ROPE_LONG)
            pippin_json_number(&rope->divisors[context > rope->original_context]->items[i], &divisor);
        double frequency = 1 / ((float)divisor * (float)pow(rope->theta, exponent));
        if (rope->scaling == PIPPIN_ROPE_LINEAR) frequency /= rope->factor;
        if (rope->scaling == PIPPIN_ROPE_BY_BAND) frequency *= llama3_scale(rope, frequency);
        if (rope->scaling == PIPPIN_ROPE_YARN) frequency *= yarn_scale(rope, i);
        out[i] = i < rope->size / 2 - rope->still ? (float)frequency : 0;
    }
}
