/* Random tensors. A seed from 0 up gives the same numbers in every call, though not Core ML's. */
#include <math.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "ops/operands.h"

enum { SEED = 1, FIRST, SECOND };
enum { MODE = SEED + 1, SIZE };

/* SplitMix64. */
static uint64_t next_bits(uint64_t *state) {
    uint64_t z = *state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

static double next_unit(uint64_t *state) { return (double)(next_bits(state) >> 11) * 0x1p-53; } /* In [0, 1). */

static uint64_t first_state(const pippin_op_call *call) {
    static atomic_uint_fast64_t unseeded_runs;
    int32_t seed = pippin_int_or(call->in[SEED], -1);
    uint64_t state = (uint64_t)seed;
    if (seed < 0)
        state = (uint64_t)(pippin_seconds() * 1e9) ^ (uintptr_t)call ^ atomic_fetch_add(&unseeded_runs, 1) << 44;
    return next_bits(&state);
}

typedef struct {
    float (*draw)(const pippin_op_call *call, uint64_t *state);
} distribution;

static float draw_bernoulli(const pippin_op_call *call, uint64_t *state) {
    return next_unit(state) < pippin_float_or(call->in[FIRST], 0.5f) ? 1 : 0;
}

static float draw_uniform(const pippin_op_call *call, uint64_t *state) {
    float low = pippin_float_or(call->in[FIRST], 0), high = pippin_float_or(call->in[SECOND], 1);
    float value = (float)(low + next_unit(state) * ((double)high - low));
    return value == high ? nextafterf(high, low) : value;
}

static float draw_normal(const pippin_op_call *call, uint64_t *state) {
    double radius = sqrt(-2 * log(1 - next_unit(state))), angle = 2 * acos(-1) * next_unit(state);
    return (float)(pippin_float_or(call->in[FIRST], 0) + pippin_float_or(call->in[SECOND], 1) * radius * cos(angle));
}

static pippin_status fill_infer(pippin_op_call *call) {
    pippin_shape shape;
    PIPPIN_TRY(pippin_read_shape(call, 0, &shape));
    return pippin_set_result(call, 0, true, &shape);
}

static pippin_status fill_run(pippin_op_call *call) {
    const distribution *kind = call->def->variant;
    uint64_t state = first_state(call);
    for (size_t i = 0, count = pippin_count(call->out); i < count; i++)
        pippin_floats(call->out)[i] = kind->draw(call, &state);
    return PIPPIN_OK;
}

static pippin_status categorical_infer(pippin_op_call *call) {
    PIPPIN_TRY(pippin_check_rank(call, 0, 1, PIPPIN_MAX_RANK));
    PIPPIN_TRY(pippin_read_choice(call, MODE, (const char *[]){"logits", "probs", NULL}, &(int){0}));
    pippin_shape shape = call->in[0]->shape;
    if (!shape.dims[shape.rank - 1]) return pippin_op_fail(call, "there are no classes to draw from");
    call->scratch_size = (size_t)shape.dims[shape.rank - 1] * sizeof(double);
    shape.dims[shape.rank - 1] = pippin_int_or(call->in[SIZE], 1);
    return pippin_set_result_shape(call, &shape);
}

/* The first class whose running total is above `point`. */
static size_t class_at(const double *totals, size_t classes, double point) {
    size_t low = 0, high = classes - 1;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (totals[middle] > point)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static pippin_status categorical_run(pippin_op_call *call) {
    size_t classes = (size_t)pippin_shape_from_end(&call->in[0]->shape, 1),
           size = (size_t)pippin_int_or(call->in[SIZE], 1);
    bool logits = !strcmp(pippin_string_or(call->in[MODE], "logits"), "logits");
    const float *x = pippin_floats(call->in[0]);
    double *totals = call->scratch;
    uint64_t state = first_state(call);
    for (size_t at = 0, count = pippin_count(call->out); at < count; at += size, x += classes) {
        double largest = -INFINITY, total = 0;
        for (size_t i = 0; i < classes; i++) largest = fmax(largest, x[i]);
        for (size_t i = 0; i < classes; i++) totals[i] = total += logits ? exp(x[i] - largest) : x[i];
        for (size_t i = 0; i < size; i++)
            pippin_floats(call->out)[at + i] = (float)class_at(totals, classes, next_unit(&state) * total);
    }
    return PIPPIN_OK;
}

enum { SCALAR = PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_OPTIONAL | PIPPIN_PARAM_SCALAR };

/* clang-format off */
#define RANDOM(op, draw, ...)                                                                            \
    {op, {{"shape", PIPPIN_PARAM_SIZES}, {"seed", PIPPIN_INT_SETTING}, __VA_ARGS__}, PIPPIN_OP_VOLATILE, \
     .variant = &(const distribution){draw}, .infer = fill_infer, .run = fill_run}
/* clang-format on */

static const pippin_op_def ops[] = {
    RANDOM("random_bernoulli", draw_bernoulli, {"prob", SCALAR}),
    RANDOM("random_normal", draw_normal, {"mean", SCALAR}, {"stddev", SCALAR}),
    RANDOM("random_uniform", draw_uniform, {"low", SCALAR}, {"high", SCALAR}),
    {.name = "random_categorical",
     .params = {{"x", PIPPIN_PARAM_FLOAT},
                {"seed", PIPPIN_INT_SETTING},
                {"mode", PIPPIN_STRING_SETTING},
                {"size", PIPPIN_INT_SETTING}},
     .flags = PIPPIN_OP_VOLATILE,
     .infer = categorical_infer,
     .run = categorical_run},
};

const pippin_op_family pippin_ops_random = {ops, PIPPIN_COUNT(ops)};
