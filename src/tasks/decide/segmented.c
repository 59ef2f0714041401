/* The layout of Eos's Core ML port: the prefix padded to S tokens, then the remainders back to back, padded to C. A
 * mask cannot keep questions apart in a recurrent layer, so further inputs say where each starts. */
#include <math.h>

#include "checkpoint/decision.h"
#include "conventions/decision.h"
#include "kernels/delta.h"
#include "tasks/decide/layout.h"

#define DEFAULT_THETA 1e7

enum { LAGS = PIPPIN_DELTA_HISTORY, BLOCK = PIPPIN_DECISION_BLOCK };

typedef struct {
    size_t prefix, rest, rotated; /* S, C, and the width of cos and sin. */
    pippin_shape shapes[PIPPIN_SEGMENTED_INPUTS];
    int32_t *ids;
    float *data[PIPPIN_SEGMENTED_INPUTS];
} inputs;

/* False unless the function has all these inputs, in sizes that agree. */
static bool measure(const pippin_function *function, inputs *out) {
    const pippin_feature *features[PIPPIN_SEGMENTED_INPUTS];
    for (size_t i = 0; i < PIPPIN_SEGMENTED_INPUTS; i++) {
        features[i] = pippin_features_find(&function->inputs, pippin_segmented_names[i]);
        if (!features[i] || pippin_dtype_is_float(features[i]->dtype) != (i != PIPPIN_SEGMENTED_TOKENS)) return false;
    }
    int64_t s = pippin_shape_from_end(&features[PIPPIN_SEGMENTED_VALID]->shape, 1),
            c = pippin_shape_from_end(&features[PIPPIN_SEGMENTED_CONT]->shape, 1);
    int64_t r = pippin_shape_from_end(&features[PIPPIN_SEGMENTED_COS]->shape, 1);
    if (s < 1 || s > PIPPIN_DECISION_MAX_TOKENS || c < 1 || c > PIPPIN_DECISION_MAX_TOKENS - s || c % BLOCK || r < 2 ||
        r % 2)
        return false;
    *out = (inputs){(size_t)s,
                    (size_t)c,
                    (size_t)r,
                    {PIPPIN_SHAPE(1, s + c), PIPPIN_SHAPE(s + c, r), PIPPIN_SHAPE(s + c, r), PIPPIN_SHAPE(s),
                     PIPPIN_SHAPE(LAGS, s), PIPPIN_SHAPE(c, c), PIPPIN_SHAPE(LAGS, c), PIPPIN_SHAPE(LAGS, c, LAGS),
                     PIPPIN_SHAPE(c / BLOCK, BLOCK, BLOCK), PIPPIN_SHAPE(c), PIPPIN_SHAPE(c / BLOCK, BLOCK)}};
    for (size_t i = 0; i < PIPPIN_SEGMENTED_INPUTS; i++)
        if (!pippin_shape_equal(&features[i]->shape, &out->shapes[i])) return false;
    return pippin_shape_is_concrete(&out->shapes[PIPPIN_SEGMENTED_COS]);
}

static bool bind(const pippin_function *function, pippin_capacity *out) {
    inputs in;
    if (function->inputs.count != PIPPIN_SEGMENTED_INPUTS + 2 || !measure(function, &in)) return false;
    out->prefix = in.prefix;
    out->rest = in.rest;
    out->tokens = in.prefix + in.rest;
    out->flexible = false;
    return true;
}

static pippin_status read_theta(const pippin_decision_config *config, size_t rotated, double *theta,
                                pippin_error *err) {
    const pippin_json *rope = pippin_json_get(config->release, "rope");
    const pippin_json *size = pippin_json_get(rope, "rotary_dim"), *base = pippin_json_get(rope, "rope_theta");
    int64_t given;
    *theta = DEFAULT_THETA;
    if ((!size || (pippin_json_int(size, &given) && given == (int64_t)rotated)) &&
        (!base || (pippin_json_number(base, theta) && isfinite(*theta) && *theta > 0)))
        return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT,
                       PIPPIN_DECISION_RELEASE_CONFIG
                       ": rope needs a positive rope_theta, and the rotary_dim of the package, %zu",
                       rotated);
}

static void set_token(inputs *in, size_t row, int32_t id, size_t position, const double *frequencies) {
    in->ids[row] = id;
    float *cosines = in->data[PIPPIN_SEGMENTED_COS] + row * in->rotated,
          *sines = in->data[PIPPIN_SEGMENTED_SIN] + row * in->rotated;
    for (size_t i = 0, half = in->rotated / 2; i < half; i++) {
        cosines[i] = cosines[half + i] = (float)cos((double)position * frequencies[i]);
        sines[i] = sines[half + i] = (float)sin((double)position * frequencies[i]);
    }
}

/* Row `at` of the remainders is token `depth` of its question. */
static void link_token(inputs *in, size_t at, size_t depth) {
    for (size_t seen = at - depth; seen < at; seen++) in->data[PIPPIN_SEGMENTED_SEGMENT][at * in->rest + seen] = 1;
    for (size_t lag = 1; lag <= LAGS; lag++) {
        size_t entry = (lag - 1) * in->rest + at;
        if (depth >= lag)
            in->data[PIPPIN_SEGMENTED_LAG_KEEP][entry] = 1;
        else
            in->data[PIPPIN_SEGMENTED_LAG_TAIL][entry * LAGS + LAGS + depth - lag] = 1;
    }
    in->data[PIPPIN_SEGMENTED_CONT][at] = depth > at % BLOCK;
}

static void cut_blocks(inputs *in) {
    for (size_t at = 0; at < in->rest; at++) {
        float *row = in->data[PIPPIN_SEGMENTED_SEGMENT] + at * in->rest;
        row[at] = 1;
        memcpy(in->data[PIPPIN_SEGMENTED_SEG_CHUNKS] + at * BLOCK, row + at / BLOCK * BLOCK, BLOCK * sizeof *row);
        if (at % BLOCK == BLOCK - 1)
            memcpy(in->data[PIPPIN_SEGMENTED_LAST_SEG] + at / BLOCK * BLOCK, row + at / BLOCK * BLOCK,
                   BLOCK * sizeof *row);
    }
}

static void lay_out(inputs *in, const pippin_group *group, int32_t pad_id, const double *frequencies) {
    size_t prefix = group->prefix, at = 0;
    for (size_t row = 0; row < in->prefix; row++) {
        set_token(in, row, row < prefix ? group->questions[0]->tokens[row] : pad_id, pippin_min(row, prefix),
                  frequencies);
        in->data[PIPPIN_SEGMENTED_VALID][row] = row < prefix;
        if (row < prefix && row + LAGS >= prefix)
            in->data[PIPPIN_SEGMENTED_TAIL_ONEHOT][(row + LAGS - prefix) * in->prefix + row] = 1;
    }
    for (size_t i = 0; i < group->count; i++)
        for (size_t position = prefix; position < group->questions[i]->token_count; position++, at++) {
            set_token(in, in->prefix + at, group->questions[i]->tokens[position], position, frequencies);
            link_token(in, at, position - prefix);
        }
    for (; at < in->rest; at++) set_token(in, in->prefix + at, pad_id, prefix, frequencies);
    cut_blocks(in);
}

static pippin_status fill(const pippin_packed_call *call, const pippin_group *group, size_t *first_row,
                          pippin_error *err) {
    inputs in;
    double theta;
    if (!measure(call->function, &in)) return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the function has another layout");
    PIPPIN_TRY(read_theta(call->config, in.rotated, &theta, err));
    size_t half = in.rotated / 2, bytes = half * sizeof(double);
    for (size_t i = 0; i < PIPPIN_SEGMENTED_INPUTS; i++) bytes += pippin_shape_count(&in.shapes[i]) * sizeof(float);
    double *frequencies = pippin_buffer_extend(call->memory, bytes);
    if (!frequencies) return pippin_fail_nomem(err);
    memset(frequencies, 0, bytes);
    for (size_t i = 0; i < half; i++) frequencies[i] = 1 / pow(theta, (double)i / (double)half);
    void *first = frequencies + half;
    in.ids = first;
    for (size_t i = 0; i < PIPPIN_SEGMENTED_INPUTS; i++)
        in.data[i] = i ? in.data[i - 1] + pippin_shape_count(&in.shapes[i - 1]) : first;

    lay_out(&in, group, call->config->pad_id, frequencies);
    *first_row = 0;
    for (size_t i = 0; i < PIPPIN_SEGMENTED_INPUTS; i++)
        PIPPIN_TRY(pippin_packed_set_input(call, pippin_segmented_names[i], in.shapes[i], in.data[i], err));
    return PIPPIN_OK;
}

const pippin_packed_layout pippin_segmented_layout = {bind, fill};
