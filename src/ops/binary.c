/* Elementwise ops of two operands, and `select`. Integers wrap, and dividing one by zero gives 0, as in NumPy. */
#include "ops/binary.h"

#include <math.h>

#include "ops/walk.h"

static int32_t wrap(int64_t value) { return (int32_t)(uint32_t)value; }

static int32_t int_remainder(int64_t x, int64_t y) {
    int64_t rest = y ? x % y : 0;
    return (int32_t)(rest && (rest < 0) != (y < 0) ? rest + y : rest);
}

static float float_remainder(float x, float y) {
    float rest = fmodf(x, y);
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

static int32_t int_power(int32_t x, int32_t y) {
    if (y < 0 && x != 1 && x != -1) return 0;
    uint32_t result = 1, base = (uint32_t)x;
    for (uint32_t bits = (uint32_t)y; bits; bits >>= 1, base *= base)
        if (bits & 1) result *= base;
    return (int32_t)result;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types. */
#define LOOP(name, operand_type, result_type, expression)                                                              \
    static void name(const void *xs, const void *ys, void *out, size_t n) {                                            \
        for (size_t i = 0; i < n; i++) {                                                                               \
            operand_type x = ((const operand_type *)xs)[i], y = ((const operand_type *)ys)[i];                         \
            ((result_type *)out)[i] = (expression);                                                                    \
        }                                                                                                              \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

typedef struct {
    pippin_binary_loop *floats, *ints;
    bool compares;
} binary_op;

#define ARITHMETIC(name, of_floats, of_ints)                                                                           \
    LOOP(name##_floats, float, float, of_floats)                                                                       \
    LOOP(name##_ints, int32_t, int32_t, of_ints)                                                                       \
    static const binary_op name##_op = {name##_floats, name##_ints}
#define COMPARISON(name, expression)                                                                                   \
    LOOP(name##_floats, float, int32_t, expression)                                                                    \
    LOOP(name##_ints, int32_t, int32_t, expression)                                                                    \
    static const binary_op name##_op = {name##_floats, name##_ints, true}
#define LOGIC(name, expression)                                                                                        \
    LOOP(name##_ints, int32_t, int32_t, expression)                                                                    \
    static const binary_op name##_op = {NULL, name##_ints}

ARITHMETIC(add, x + y, wrap((int64_t)x + y));
ARITHMETIC(sub, x - y, wrap((int64_t)x - y));
ARITHMETIC(mul, (x * y), wrap(y *(int64_t)x));
ARITHMETIC(real_div, x / y, y ? wrap((int64_t)x / y) : 0);
/* A quotient rounded to a float may reach the next integer. */
ARITHMETIC(floor_div, (float)floor((double)x / y), y ? wrap(((int64_t)x - int_remainder(x, y)) / y) : 0);
ARITHMETIC(mod, float_remainder(x, y), int_remainder(x, y));
ARITHMETIC(pow, y == 2 ? x * x : powf(x, y), int_power(x, y));
ARITHMETIC(maximum, x > y || isnan(x) ? x : y, x > y ? x : y);
ARITHMETIC(minimum, x < y || isnan(x) ? x : y, x < y ? x : y);
COMPARISON(equal, x == y);
COMPARISON(not_equal, x != y);
COMPARISON(greater, x > y);
COMPARISON(greater_equal, x >= y);
COMPARISON(less, x < y);
COMPARISON(less_equal, x <= y);
LOGIC(logical_and, (x && y));
LOGIC(logical_or, x || y);
LOGIC(logical_xor, !x != !y);

static pippin_status binary_infer(pippin_op_call *call) {
    const binary_op *op = call->def->variant;
    pippin_shape shape;
    PIPPIN_TRY(pippin_check_same_kind(call, call->in[0], call->in[1]));
    PIPPIN_TRY(pippin_broadcast_operands(call, 2, &shape));
    return pippin_set_result(call, 0, pippin_is_float(call->in[0]) && !op->compares, &shape);
}

typedef struct {
    const pippin_word *operands[2];
    pippin_word *out;
    pippin_binary_loop *loop;
    pippin_binary_kernel *kernel; /* Used instead, unless NULL. */
} binary_job;

enum { REPEAT_COUNT = 128 };

/* A broadcast element is repeated in a small buffer, so that one contiguous loop serves every case. */
static void binary_span(const void *context, const pippin_span *span) {
    const binary_job *job = context;
    pippin_word repeated[2][REPEAT_COUNT];
    const pippin_word *from[2];
    size_t piece = span->step[0] && span->step[1] ? span->count : pippin_min(span->count, REPEAT_COUNT);
    for (int k = 0; k < 2; k++) {
        from[k] = job->operands[k] + span->offset[k];
        if (span->step[k] || piece == 1) continue;
        pippin_fill_words(repeated[k], *from[k], piece);
        from[k] = repeated[k];
    }
    for (size_t done = 0; done < span->count; done += piece) {
        const void *x = from[0] + done * span->step[0], *y = from[1] + done * span->step[1];
        void *out = job->out + span->position + done;
        size_t count = pippin_min(piece, span->count - done);
        if (job->kernel)
            job->kernel(x, y, out, count);
        else
            job->loop(x, y, out, count);
    }
}

static pippin_status binary_run(pippin_op_call *call) {
    const binary_op *op = call->def->variant;
    const pippin_vector_kernels *kernels = &call->compute->kernels.vector;
    binary_job job = {.operands = {call->in[0]->data, call->in[1]->data}, .out = call->out->data, .loop = op->ints};
    if (pippin_is_float(call->in[0])) {
        job.loop = op->floats;
        job.kernel = op == &add_op ? kernels->add : op == &mul_op ? kernels->mul : NULL;
    }
    pippin_walk_operands(call, 2, binary_span, &job);
    return PIPPIN_OK;
}

static pippin_status select_infer(pippin_op_call *call) {
    pippin_shape shape;
    PIPPIN_TRY(pippin_check_same_kind(call, call->in[1], call->in[2]));
    PIPPIN_TRY(pippin_broadcast_operands(call, 3, &shape));
    return pippin_set_result(call, 0, pippin_is_float(call->in[1]), &shape);
}

static void select_span(const void *context, const pippin_span *span) {
    const pippin_op_call *call = context;
    const pippin_word *condition = pippin_words(call->in[0]) + span->offset[0];
    const pippin_word *a = pippin_words(call->in[1]) + span->offset[1],
                      *b = pippin_words(call->in[2]) + span->offset[2];
    pippin_word *out = pippin_words(call->out) + span->position;
    for (size_t i = 0; i < span->count; i++)
        out[i] = condition[i * span->step[0]] ? a[i * span->step[1]] : b[i * span->step[2]];
}

static pippin_status select_run(pippin_op_call *call) {
    pippin_walk_operands(call, 3, select_span, call);
    return PIPPIN_OK;
}

enum {
    NUMBERS = PIPPIN_PARAM_NUMBER | PIPPIN_PARAM_ROWS,
    BOOLS = PIPPIN_PARAM_BOOL | PIPPIN_PARAM_ROWS,
    EITHER = NUMBERS | BOOLS
};

#define BINARY(op, kinds)                                                                                              \
    {#op, {{"x", kinds}, {"y", kinds}}, .variant = &op##_op, .infer = binary_infer, .run = binary_run}

static const pippin_op_def ops[] = {
    BINARY(add, NUMBERS),
    BINARY(sub, NUMBERS),
    BINARY(mul, NUMBERS),
    BINARY(real_div, NUMBERS),
    BINARY(floor_div, NUMBERS),
    BINARY(mod, NUMBERS),
    BINARY(pow, NUMBERS),
    BINARY(maximum, NUMBERS),
    BINARY(minimum, NUMBERS),
    BINARY(equal, EITHER),
    BINARY(not_equal, EITHER),
    BINARY(greater, NUMBERS),
    BINARY(greater_equal, NUMBERS),
    BINARY(less, NUMBERS),
    BINARY(less_equal, NUMBERS),
    BINARY(logical_and, BOOLS),
    BINARY(logical_or, BOOLS),
    BINARY(logical_xor, BOOLS),
    {"select", {{"cond", BOOLS}, {"a", EITHER}, {"b", EITHER}}, .infer = select_infer, .run = select_run},
};

pippin_binary_loop *pippin_binary_loop_of(const char *op, bool floats) {
    for (size_t i = 0; i < PIPPIN_COUNT(ops); i++) {
        const binary_op *found = ops[i].variant;
        if (found && !strcmp(ops[i].name, op)) return floats ? found->floats : found->ints;
    }
    return NULL;
}

const pippin_op_family pippin_ops_binary = {ops, PIPPIN_COUNT(ops)};
