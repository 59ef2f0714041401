/* gated_delta: kernels/delta.h as an op. Its results are the mixed rows, the new history and the new state. */
#include "ops/composite/gated_delta.h"

#include "kernels/delta.h"
#include "ops/operands.h"

enum { X, A, B, GATE, TAPS, RATES, BIASES, GAIN, EPSILON, KEY_HEADS, HISTORY, STATE, LENGTH, PREFIX, STARTS };
enum { OUT, NEW_HISTORY, NEW_STATE, RESULTS = PIPPIN_DELTA_RESULTS };

pippin_node *pippin_build_gated_delta(pippin_builder *builder, const pippin_delta_operands *in) {
    if (builder->failed) return NULL;
    int64_t channels = in->taps->type.shape.dims[1], heads = in->rates->type.shape.dims[0];
    int64_t value_size = in->gain->type.shape.dims[0], key_size = (channels - heads * value_size) / 2 / in->key_heads;
    pippin_type types[RESULTS] = {in->gate->type,
                                  {PIPPIN_FP32, PIPPIN_SHAPE(1, PIPPIN_DELTA_HISTORY, channels)},
                                  {PIPPIN_FP32, PIPPIN_SHAPE(1, heads, key_size, value_size)}};
    return pippin_build_node(
        builder, "gated_delta",
        PIPPIN_ARGS({"x", in->x}, {"a", in->a}, {"b", in->b}, {"gate", in->gate}, {"taps", in->taps},
                    {"rates", in->rates}, {"biases", in->biases}, {"gain", in->gain}, {"epsilon", in->epsilon},
                    {"key_heads", pippin_build_int(builder, in->key_heads)}, {"history", in->history},
                    {"state", in->state}, {"length", in->length}, {"prefix", in->prefix}, {"starts", in->starts}),
        types, RESULTS);
}

/* The sizes alone, which may be nonsense until `infer` has passed. */
static pippin_delta measure(const pippin_op_call *call) {
    pippin_delta d = {.rows = pippin_shape_from_end(&call->in[X]->shape, 2),
                      .key_heads = (size_t)*pippin_ints(call->in[KEY_HEADS]),
                      .value_heads = pippin_count(call->in[RATES]),
                      .value_size = pippin_count(call->in[GAIN])};
    size_t channels = pippin_shape_from_end(&call->in[X]->shape, 1);
    d.key_size = d.key_heads ? (channels - d.value_heads * d.value_size) / 2 / d.key_heads : 0;
    return d;
}

static bool within(size_t size, size_t limit) { return size >= 1 && size <= limit; }

static pippin_status infer(pippin_op_call *call) {
    pippin_delta d = measure(call);
    if (!within(d.value_heads, PIPPIN_DELTA_MAX_HEADS) || !within(d.key_heads, d.value_heads) ||
        d.value_heads % d.key_heads || !within(d.key_size, PIPPIN_DELTA_MAX_SIZE) ||
        !within(d.value_size, PIPPIN_DELTA_MAX_SIZE))
        return pippin_op_fail(call, "rows of shape %s do not divide into its heads",
                              pippin_shape_format(&call->in[X]->shape).text);
    int64_t rows = (int64_t)d.rows, heads = (int64_t)d.value_heads, channels = (int64_t)pippin_delta_channels(&d);
    const pippin_shape results[RESULTS] = {PIPPIN_SHAPE(1, rows, heads * (int64_t)d.value_size),
                                           PIPPIN_SHAPE(1, PIPPIN_DELTA_HISTORY, channels),
                                           PIPPIN_SHAPE(1, heads, (int64_t)d.key_size, (int64_t)d.value_size)};
    PIPPIN_TRY(pippin_check_shape(call, X, &PIPPIN_SHAPE(1, rows, channels)));
    PIPPIN_TRY(pippin_check_shape(call, A, &PIPPIN_SHAPE(1, rows, heads)));
    PIPPIN_TRY(pippin_check_shape(call, B, &call->in[A]->shape));
    PIPPIN_TRY(pippin_check_shape(call, GATE, &results[OUT]));
    PIPPIN_TRY(pippin_check_shape(call, TAPS, &PIPPIN_SHAPE(PIPPIN_DELTA_TAPS, channels)));
    PIPPIN_TRY(pippin_check_length(call, BIASES, d.value_heads));
    PIPPIN_TRY(pippin_check_shape(call, HISTORY, &results[NEW_HISTORY]));
    PIPPIN_TRY(pippin_check_shape(call, STATE, &results[NEW_STATE]));
    PIPPIN_TRY(pippin_check_shape(call, STARTS, &PIPPIN_SHAPE(1, rows)));
    if (call->in[PREFIX] && !call->in[STARTS]) return pippin_op_fail(call, "'prefix' needs 'starts'");
    call->scratch_size = pippin_delta_scratch(call->compute, &d);
    for (size_t i = 0; i < RESULTS; i++) PIPPIN_TRY(pippin_set_result(call, i, true, &results[i]));
    return PIPPIN_OK;
}

static size_t count_up_to(const pippin_tensor *count, size_t most) {
    return !count ? most : *pippin_ints(count) < 0 ? 0 : pippin_min((size_t)*pippin_ints(count), most);
}

/* The sizes, and how the rows follow each other. */
static pippin_delta arrange(const pippin_op_call *call) {
    pippin_delta d = measure(call);
    d.prefix = count_up_to(call->in[PREFIX], d.rows);
    d.length = count_up_to(call->in[LENGTH], d.prefix);
    d.starts = call->in[STARTS] ? pippin_ints(call->in[STARTS]) : NULL;
    d.wanted = call->wanted;
    return d;
}

static pippin_delta describe(const pippin_op_call *call) {
    pippin_delta d = arrange(call);
    const float **operands[] = {
        [X] = &d.x,         [A] = &d.a,           [B] = &d.b,       [GATE] = &d.gate,       [TAPS] = &d.taps,
        [RATES] = &d.rates, [BIASES] = &d.biases, [GAIN] = &d.gain, [HISTORY] = &d.history, [STATE] = &d.state};
    for (size_t i = 0; i < PIPPIN_COUNT(operands); i++)
        if (operands[i] && call->in[i]) *operands[i] = pippin_floats(call->in[i]);
    d.epsilon = *pippin_floats(call->in[EPSILON]);
    d.out = pippin_floats(&call->out[OUT]);
    d.new_history = pippin_floats(&call->out[NEW_HISTORY]);
    d.new_state = pippin_floats(&call->out[NEW_STATE]);
    return d;
}

static pippin_status run_calls(pippin_op_call *const *calls, size_t count) {
    pippin_delta items[PIPPIN_MAX_BATCH];
    for (size_t i = 0; i < count; i++) items[i] = describe(calls[i]);
    if (count) pippin_delta_run(calls[0]->compute, items, count, calls[0]->scratch);
    return PIPPIN_OK;
}

static pippin_status run(pippin_op_call *call) { return run_calls(&call, 1); }

static void replay(const pippin_op_call *call, size_t rows) {
    pippin_delta d = describe(call);
    d.length = pippin_min(d.length, rows);
    d.out = NULL;
    pippin_delta_run(call->compute, &d, 1, call->scratch);
}

/* Padding is never read, nor what follows the last wanted row of a branch. */
static void demand_rows(const pippin_op_call *call, pippin_demand *demand) {
    pippin_delta d = arrange(call);
    for (int param = X; d.wanted && param <= B; param++) {
        uint8_t *flags = demand->rows(demand, param, d.rows);
        if (!flags) continue;
        memset(flags, 1, d.length);
        for (size_t begin = d.prefix, end, needed; begin < d.rows; begin = end) {
            end = pippin_delta_branch_end(&d, begin, &needed);
            memset(flags + begin, 1, needed - begin);
        }
    }
}

enum {
    FLOATS = PIPPIN_PARAM_FLOAT,
    SELECTS = PIPPIN_PARAM_INT | PIPPIN_PARAM_OPTIONAL | PIPPIN_PARAM_SELECTS,
};

static const pippin_op_def ops[] = {
    {.name = "gated_delta",
     .params = {{"x", FLOATS},
                {"a", FLOATS},
                {"b", FLOATS},
                {"gate", FLOATS | PIPPIN_PARAM_ROWS},
                {"taps", FLOATS},
                {"rates", FLOATS},
                {"biases", FLOATS},
                {"gain", FLOATS},
                {"epsilon", FLOATS | PIPPIN_PARAM_SCALAR},
                {"key_heads", PIPPIN_ONE_SIZE},
                {"history", FLOATS | PIPPIN_PARAM_OPTIONAL},
                {"state", FLOATS | PIPPIN_PARAM_OPTIONAL},
                {"length", SELECTS | PIPPIN_PARAM_SCALAR},
                {"prefix", SELECTS | PIPPIN_PARAM_SCALAR},
                {"starts", SELECTS}},
     .flags = PIPPIN_OP_COMPOSITE,
     .outputs = RESULTS,
     .infer = infer,
     .run = run,
     .run_calls = run_calls,
     .inner_axes = 1,
     .demand = demand_rows,
     .replay = replay,
     .lower = pippin_gated_delta_lower},
};

const pippin_op_family pippin_ops_gated_delta = {ops, PIPPIN_COUNT(ops)};
