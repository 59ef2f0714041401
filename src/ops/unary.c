/* Elementwise ops of one operand: the unary ops, `cast` and the activations. */
#include <math.h>

#include "ops/walk.h"

/* `alpha` and `beta` are the parameters after x, whatever the op calls them. */
typedef void float_loop(const pippin_vector_kernels *kernels, const float *xs, float *out, size_t n, float alpha,
                        float beta);

typedef struct {
    float_loop *floats;
    int32_t (*ints)(int32_t x, int32_t alpha, int32_t beta);
    float default_alpha;
} unary_op;

#define FLOAT_LOOP(name, statement)                                                                                    \
    static void name##_floats(const pippin_vector_kernels *kernels, const float *xs, float *out, size_t n,             \
                              float alpha, float beta) {                                                               \
        (void)kernels, (void)alpha, (void)beta;                                                                        \
        statement                                                                                                      \
    }
#define EACH_FLOAT(name, expression)                                                                                   \
    FLOAT_LOOP(                                                                                                        \
        name, for (size_t i = 0; i < n; i++) {                                                                         \
            float x = xs[i];                                                                                           \
            out[i] = (expression);                                                                                     \
        })
#define EACH_INT(name, expression)                                                                                     \
    static int32_t name##_int(int32_t x, int32_t alpha, int32_t beta) {                                                \
        (void)alpha, (void)beta;                                                                                       \
        return (int32_t)(expression);                                                                                  \
    }

#define OF_FLOATS(name, expression) EACH_FLOAT(name, expression) static const unary_op name##_op = {name##_floats}
#define BY_KERNEL(name) FLOAT_LOOP(name, kernels->name(xs, out, n);) static const unary_op name##_op = {name##_floats}
#define WITH_EPSILON(name, epsilon, expression)                                                                        \
    EACH_FLOAT(name, expression) static const unary_op name##_op = {name##_floats, NULL, epsilon}
#define OF_NUMBERS(name, of_floats, of_ints)                                                                           \
    EACH_FLOAT(name, of_floats) EACH_INT(name, of_ints) static const unary_op name##_op = {name##_floats, name##_int}

/* Unlike fmaxf and fminf, these keep a NaN. */
static float at_least(float x, float lowest) { return x < lowest ? lowest : x; }
static float at_most(float x, float highest) { return x > highest ? highest : x; }
static int32_t int_at_most(int32_t x, int32_t highest) { return x > highest ? highest : x; }
static float softplus(float x) { return log1pf(expf(-fabsf(x))) + at_least(x, 0); }

OF_NUMBERS(abs, fabsf(x), x < 0 ? 0 - (uint32_t)x : (uint32_t)x);
OF_NUMBERS(clip, at_most(at_least(x, alpha), beta), int_at_most(x < alpha ? alpha : x, beta));
OF_NUMBERS(exp2, exp2f(x), pippin_truncate(exp2(x)));
OF_NUMBERS(sign, x > 0 ? 1 : x < 0 ? -1 : x, (x > 0) - (x < 0));
OF_NUMBERS(square, (x * x), (uint32_t)x *(uint32_t)x);
OF_NUMBERS(threshold, at_least(x, alpha), x < alpha ? alpha : x);
EACH_INT(logical_not, !x) static const unary_op logical_not_op = {.floats = NULL, .ints = logical_not_int};
WITH_EPSILON(inverse, 1e-4f, 1 / (x + alpha));
WITH_EPSILON(log, 0x1p-149f, logf(x + alpha));
WITH_EPSILON(rsqrt, 1e-12f, 1 / sqrtf(x + alpha));
BY_KERNEL(exp);
OF_FLOATS(acos, acosf(x));
OF_FLOATS(asin, asinf(x));
OF_FLOATS(atan, atanf(x));
OF_FLOATS(atanh, atanhf(x));
OF_FLOATS(ceil, ceilf(x));
OF_FLOATS(cos, cosf(x));
OF_FLOATS(cosh, coshf(x));
BY_KERNEL(erf);
OF_FLOATS(floor, floorf(x));
OF_FLOATS(round, rintf(x));
OF_FLOATS(sin, sinf(x));
OF_FLOATS(sinh, sinhf(x));
OF_FLOATS(sqrt, sqrtf(x));
OF_FLOATS(tan, tanf(x));
BY_KERNEL(tanh);

BY_KERNEL(sigmoid);
BY_KERNEL(silu);
OF_FLOATS(clamped_relu, at_most(at_least(x, 0), beta) + at_most(at_most(x, 0) * alpha, beta));
OF_FLOATS(elu, x < 0 ? alpha * expm1f(x) : x);
OF_FLOATS(leaky_relu, x < 0 ? alpha * x : x);
OF_FLOATS(linear_activation, beta + alpha * x);
BY_KERNEL(relu);
OF_FLOATS(relu6, at_most(at_least(x, 0), 6));
OF_FLOATS(scaled_tanh, (alpha * tanhf(beta * x)));
OF_FLOATS(sigmoid_hard, at_most(at_least(beta + alpha * x, 0), 1));
OF_FLOATS(softplus, softplus(x));
OF_FLOATS(softplus_parametric, (alpha * softplus(beta * x)));
OF_FLOATS(softsign, x / (1 + fabsf(x)));
OF_FLOATS(thresholded_relu, x < alpha ? 0 : x);
FLOAT_LOOP(gelu_exact, kernels->gelu(xs, out, n);)
FLOAT_LOOP(gelu_tanh, kernels->gelu_tanh(xs, out, n);)
EACH_FLOAT(gelu_sigmoid, x / (1 + expf(-1.702f * x)))

enum { ELEMENT_COST = 4 };

typedef struct {
    const pippin_op_call *call;
    float_loop *loop;
    float alpha, beta;
} float_job;

static void float_range(const void *context, const pippin_range *range) {
    const float_job *job = context;
    job->loop(&range->compute->kernels.vector, pippin_floats(job->call->in[0]) + range->begin,
              pippin_floats(job->call->out) + range->begin, range->end - range->begin, job->alpha, job->beta);
}

static pippin_status run_floats(const pippin_op_call *call, float_loop *loop, float alpha, float beta) {
    pippin_parallel(call->compute, pippin_count(call->out), ELEMENT_COST, float_range,
                    &(float_job){.call = call, .loop = loop, .alpha = alpha, .beta = beta});
    return PIPPIN_OK;
}

static pippin_status unary_infer(pippin_op_call *call) {
    for (int i = 1; i <= 2; i++)
        if (call->in[i]) PIPPIN_TRY(pippin_check_same_kind(call, call->in[0], call->in[i]));
    return pippin_infer_like_first(call);
}

static pippin_status unary_run(pippin_op_call *call) {
    const unary_op *op = call->def->variant;
    const pippin_tensor *x = call->in[0];
    if (pippin_is_float(x)) {
        float fallback = x->dtype == PIPPIN_FP16 ? pippin_round_to_fp16(op->default_alpha) : op->default_alpha;
        return run_floats(call, op->floats, pippin_float_or(call->in[1], fallback), pippin_float_or(call->in[2], 0));
    }
    int32_t alpha = pippin_int_or(call->in[1], 0), beta = pippin_int_or(call->in[2], 0);
    for (size_t i = 0, count = pippin_count(x); i < count; i++)
        pippin_ints(call->out)[i] = op->ints(pippin_ints(x)[i], alpha, beta);
    return PIPPIN_OK;
}

static const char *const gelu_modes[] = {"EXACT", "TANH_APPROXIMATION", "SIGMOID_APPROXIMATION", NULL};

static pippin_status gelu_infer(pippin_op_call *call) {
    int mode;
    PIPPIN_TRY(pippin_read_choice(call, 1, gelu_modes, &mode));
    return pippin_infer_like_first(call);
}

static pippin_status gelu_run(pippin_op_call *call) {
    static float_loop *const loops[] = {gelu_exact_floats, gelu_tanh_floats, gelu_sigmoid_floats};
    int mode;
    PIPPIN_TRY(pippin_read_choice(call, 1, gelu_modes, &mode));
    return run_floats(call, loops[mode], 0, 0);
}

/* Activations with an alpha, and perhaps a beta, for each index of axis 1. */
static pippin_status channel_infer(pippin_op_call *call) {
    PIPPIN_TRY(pippin_check_rank(call, 0, 2, PIPPIN_MAX_RANK));
    for (int i = 1; i <= 2; i++) PIPPIN_TRY(pippin_check_length(call, i, (size_t)call->in[0]->shape.dims[1]));
    return pippin_infer_like_first(call);
}

static pippin_status channel_run(pippin_op_call *call) {
    const unary_op *op = call->def->variant;
    pippin_around x = pippin_around_axis(&call->in[0]->shape, 1);
    for (size_t at = 0, count = pippin_count(call->out); at < count; at += x.inner) {
        size_t channel = at / x.inner % x.size;
        op->floats(&call->compute->kernels.vector, pippin_floats(call->in[0]) + at, pippin_floats(call->out) + at,
                   x.inner, pippin_floats(call->in[1])[channel], call->in[2] ? pippin_floats(call->in[2])[channel] : 0);
    }
    return PIPPIN_OK;
}

static pippin_status cast_infer(pippin_op_call *call) {
    const char *declared = pippin_dtype_name(call->out->dtype), *named = pippin_string_or(call->in[1], declared);
    if (strcmp(named, declared) != 0 &&
        !(pippin_is_float(call->out) && pippin_dtype_is_float(pippin_dtype_named(named))))
        return pippin_op_fail(call, "a cast to \"%.64s\" is declared to give %s", named, declared);
    return pippin_set_result(call, 0, pippin_is_float(call->out), &call->in[0]->shape);
}

static void cast_range(const void *context, const pippin_range *range) {
    const pippin_op_call *call = context;
    const pippin_tensor *x = call->in[0], *out = call->out;
    bool floats = pippin_is_float(x);
    size_t begin = range->begin, end = range->end;
    if (pippin_is_float(out) && floats) {
        pippin_copy_words(out->data, begin, x->data, begin, end - begin);
    } else if (pippin_is_float(out)) {
        for (size_t i = begin; i < end; i++) pippin_floats(out)[i] = (float)pippin_ints(x)[i];
    } else if (out->dtype == PIPPIN_BOOL) {
        for (size_t i = begin; i < end; i++)
            pippin_ints(out)[i] = floats ? pippin_floats(x)[i] != 0 : pippin_ints(x)[i] != 0;
    } else {
        unsigned bits = pippin_dtype_bits(out->dtype);
        uint32_t mask = bits < 32 ? (1u << bits) - 1 : UINT32_MAX, sign = out->dtype < PIPPIN_UINT1 ? mask / 2 + 1 : 0;
        for (size_t i = begin; i < end; i++) {
            uint32_t value = (uint32_t)(floats ? pippin_truncate(pippin_floats(x)[i]) : pippin_ints(x)[i]);
            pippin_ints(out)[i] = (int32_t)(((value & mask) ^ sign) - sign);
        }
    }
}

static pippin_status cast_run(pippin_op_call *call) {
    pippin_parallel(call->compute, pippin_count(call->out), 1, cast_range, call);
    return PIPPIN_OK;
}

enum {
    FLOATS = PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_ROWS,
    NUMBERS = PIPPIN_PARAM_NUMBER | PIPPIN_PARAM_ROWS,
    COEFFICIENT = PIPPIN_PARAM_NUMBER | PIPPIN_PARAM_SCALAR
};

/* clang-format off */
#define UNARY(op, ...) {#op, {__VA_ARGS__}, .variant = &op##_op, .infer = unary_infer, .run = unary_run}
#define ALPHA {"alpha", COEFFICIENT}
#define BETA {"beta", COEFFICIENT}
#define EPSILON {"epsilon", COEFFICIENT | PIPPIN_PARAM_OPTIONAL}
/* clang-format on */

static const pippin_op_def ops[] = {
    UNARY(abs, {"x", NUMBERS}),
    UNARY(acos, {"x", FLOATS}),
    UNARY(asin, {"x", FLOATS}),
    UNARY(atan, {"x", FLOATS}),
    UNARY(atanh, {"x", FLOATS}),
    UNARY(ceil, {"x", FLOATS}),
    UNARY(clip, {"x", NUMBERS}, ALPHA, BETA),
    UNARY(cos, {"x", FLOATS}),
    UNARY(cosh, {"x", FLOATS}),
    UNARY(erf, {"x", FLOATS}),
    UNARY(exp, {"x", FLOATS}),
    UNARY(exp2, {"x", NUMBERS}),
    UNARY(floor, {"x", FLOATS}),
    UNARY(inverse, {"x", FLOATS}, EPSILON),
    UNARY(log, {"x", FLOATS}, EPSILON),
    UNARY(logical_not, {"x", PIPPIN_PARAM_BOOL | PIPPIN_PARAM_ROWS}),
    UNARY(round, {"x", FLOATS}),
    UNARY(rsqrt, {"x", FLOATS}, EPSILON),
    UNARY(sign, {"x", NUMBERS}),
    UNARY(sin, {"x", FLOATS}),
    UNARY(sinh, {"x", FLOATS}),
    UNARY(sqrt, {"x", FLOATS}),
    UNARY(square, {"x", NUMBERS}),
    UNARY(tan, {"x", FLOATS}),
    UNARY(tanh, {"x", FLOATS}),
    UNARY(threshold, {"x", NUMBERS}, ALPHA),
    {.name = "cast",
     .params = {{"x", PIPPIN_PARAM_ANY | PIPPIN_PARAM_ROWS}, {"dtype", PIPPIN_STRING_SETTING}},
     .infer = cast_infer,
     .run = cast_run},

    UNARY(clamped_relu, {"x", FLOATS}, ALPHA, BETA),
    UNARY(elu, {"x", FLOATS}, ALPHA),
    UNARY(leaky_relu, {"x", FLOATS}, ALPHA),
    UNARY(linear_activation, {"x", FLOATS}, ALPHA, BETA),
    UNARY(relu, {"x", FLOATS}),
    UNARY(relu6, {"x", FLOATS}),
    UNARY(scaled_tanh, {"x", FLOATS}, ALPHA, BETA),
    UNARY(sigmoid, {"x", FLOATS}),
    UNARY(sigmoid_hard, {"x", FLOATS}, ALPHA, BETA),
    UNARY(silu, {"x", FLOATS}),
    UNARY(softplus, {"x", FLOATS}),
    UNARY(softsign, {"x", FLOATS}),
    UNARY(thresholded_relu, {"x", FLOATS}, ALPHA),
    {.name = "gelu", .params = {{"x", FLOATS}, {"mode", PIPPIN_STRING_SETTING}}, .infer = gelu_infer, .run = gelu_run},
    {.name = "prelu",
     .params = {{"x", PIPPIN_PARAM_FLOAT}, {"alpha", PIPPIN_PARAM_FLOAT}},
     .variant = &leaky_relu_op,
     .infer = channel_infer,
     .run = channel_run},
    {.name = "softplus_parametric",
     .params = {{"x", PIPPIN_PARAM_FLOAT}, {"alpha", PIPPIN_PARAM_FLOAT}, {"beta", PIPPIN_PARAM_FLOAT}},
     .variant = &softplus_parametric_op,
     .infer = channel_infer,
     .run = channel_run},
};

const pippin_op_family pippin_ops_unary = {ops, PIPPIN_COUNT(ops)};
