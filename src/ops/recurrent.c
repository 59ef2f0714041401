/* rnn, gru and lstm. The inputs of all steps go through their weights in one product. */
#include <math.h>
#include <strings.h>

#include "ops/operands.h"
#include "weights/gemm.h"

enum { X, INITIAL_H, DIRECTION, OUTPUT_SEQUENCE, ACTIVATION, WEIGHT_IH, WEIGHT_HH, BIAS, OWN_PARAMS };
enum { RECURRENT_ACTIVATION = OWN_PARAMS + 1 };
enum { INPUT_BIAS = OWN_PARAMS, RESET_AFTER = OWN_PARAMS + 2 };
enum { PEEPHOLE = OWN_PARAMS, CELL_ACTIVATION = OWN_PARAMS + 2, CLIP, INITIAL_C, WEIGHT_IH_BACK };
enum { FORWARD, REVERSE, BIDIRECTIONAL };
enum { RNN_GATES = 1, GRU_GATES = 3, LSTM_GATES = 4 };

typedef float activation(float x);

static float sigmoid(float x) { return 1 / (1 + expf(-x)); }
static float hard_sigmoid(float x) { return fminf(fmaxf(0.2f * x + 0.5f, 0), 1); }
static float relu(float x) { return x < 0 ? 0 : x; }
static float linear(float x) { return x; }

static pippin_status read_activation(const pippin_op_call *call, int param, const char *fallback, activation **out) {
    static const struct {
        const char *name;
        activation *function;
    } known[] = {{"sigmoid", sigmoid},
                 {"tanh", tanhf},
                 {"scaled_tanh", tanhf},
                 {"relu", relu},
                 {"linear", linear},
                 {"hard_sigmoid", hard_sigmoid},
                 {"sigmoid_hard", hard_sigmoid}};
    const char *name = pippin_string_or(call->in[param], fallback);
    for (size_t i = 0; i < PIPPIN_COUNT(known); i++) {
        *out = known[i].function;
        if (!strcasecmp(name, known[i].name)) return PIPPIN_OK;
    }
    return pippin_op_fail(call, "unknown %s \"%.64s\"", call->def->params[param].name, name);
}

typedef struct {
    const pippin_op_call *call;
    size_t gates, steps, batch, inputs, hidden, directions;
    int direction;
    activation *output, *gate, *cell;
    /* While one direction runs. `weights` is indexed from WEIGHT_IH to PEEPHOLE. */
    const pippin_tensor *const *weights;
    float *h, *c, *recurrent, *reset;
} network;

static pippin_status check_weights(const network *net, int first) {
    const pippin_op_call *call = net->call;
    int64_t rows = (int64_t)(net->gates * net->hidden);
    if (!call->in[first] || !call->in[first + 1]) return pippin_op_fail(call, "the backward weights are missing");
    PIPPIN_TRY(pippin_check_shape(call, first, &PIPPIN_SHAPE(rows, (int64_t)net->inputs)));
    PIPPIN_TRY(pippin_check_shape(call, first + 1, &PIPPIN_SHAPE(rows, (int64_t)net->hidden)));
    PIPPIN_TRY(pippin_check_length(call, first + 2, (size_t)rows));
    return pippin_check_length(call, first + 3, 3 * net->hidden); /* lstm's peephole, or gru's input_bias. */
}

static pippin_status plan_network(const pippin_op_call *call, network *net) {
    const int64_t *x = call->in[X]->shape.dims;
    PIPPIN_TRY(pippin_check_rank(call, X, 3, 3));
    PIPPIN_TRY(pippin_check_rank(call, WEIGHT_HH, 2, 2));
    *net = (network){call,         *(const size_t *)call->def->variant,       (size_t)x[0], (size_t)x[1],
                     (size_t)x[2], (size_t)call->in[WEIGHT_HH]->shape.dims[1]};
    bool lstm = net->gates == LSTM_GATES;
    const char *directions[] = {"forward", "reverse", lstm ? "bidirectional" : NULL, NULL};
    PIPPIN_TRY(pippin_read_choice(call, DIRECTION, directions, &net->direction));
    net->directions = net->direction == BIDIRECTIONAL ? 2 : 1;
    PIPPIN_TRY(read_activation(call, ACTIVATION, "tanh", &net->output));
    PIPPIN_TRY(read_activation(call, RECURRENT_ACTIVATION, "sigmoid", &net->gate));
    if (lstm) PIPPIN_TRY(read_activation(call, CELL_ACTIVATION, "tanh", &net->cell));
    PIPPIN_TRY(check_weights(net, WEIGHT_IH));
    return net->directions == 2 ? check_weights(net, WEIGHT_IH_BACK) : PIPPIN_OK;
}

static pippin_status recurrent_infer(pippin_op_call *call) {
    network net;
    PIPPIN_TRY(plan_network(call, &net));
    int64_t batch = (int64_t)net.batch, steps = (int64_t)net.steps;
    pippin_shape state = PIPPIN_SHAPE(batch, (int64_t)(net.directions * net.hidden));
    PIPPIN_TRY(pippin_check_shape(call, INITIAL_H, &state));
    PIPPIN_TRY(pippin_check_shape(call, INITIAL_C, &state));
    /* The gates of each step, then `recurrent`, `h`, `c` and `reset`. */
    PIPPIN_TRY(
        pippin_ask_scratch(call, &PIPPIN_SHAPE((steps + 1) * (int64_t)net.gates + 3, batch, (int64_t)net.hidden)));
    for (size_t i = 1; i < call->out_count; i++) PIPPIN_TRY(pippin_set_result(call, i, true, &state));
    pippin_shape sequence = pippin_with_axis(&state, 0, pippin_int_or(call->in[OUTPUT_SEQUENCE], 0) ? net.steps : 1);
    return pippin_set_result_shape(call, &sequence);
}

static void multiply(const network *net, const float *x, size_t rows, size_t depth, const float *weight, size_t outputs,
                     float *out) {
    pippin_gemm_run(net->call->compute,
                    &(pippin_gemm){rows, outputs, depth, x, weight, .transpose_b = true, .out = out});
}

static float entry(const pippin_tensor *vector, size_t index) { return vector ? pippin_floats(vector)[index] : 0; }

/* One gate of one element: the input's part, which `gates` has by batch, and the state's, which `recurrent` has by
 * gate. */
static float from_input(const network *net, const float *gates, size_t gate, size_t at) {
    return gates[(at / net->hidden * net->gates + gate) * net->hidden + at % net->hidden];
}

static float from_state(const network *net, size_t gate, size_t at) {
    return net->recurrent[gate * net->batch * net->hidden + at] +
           entry(net->weights[BIAS], gate * net->hidden + at % net->hidden);
}

static void project_state(const network *net, size_t gate, const float *state) {
    multiply(net, state, net->batch, net->hidden,
             pippin_floats(net->weights[WEIGHT_HH]) + gate * net->hidden * net->hidden, net->hidden,
             net->recurrent + gate * net->batch * net->hidden);
}

static float sum_of(const network *net, const float *gates, size_t gate, size_t at) {
    return from_input(net, gates, gate, at) + from_state(net, gate, at);
}

static void rnn_step(const network *net, const float *gates) {
    project_state(net, 0, net->h);
    for (size_t i = 0; i < net->batch * net->hidden; i++) net->h[i] = net->output(sum_of(net, gates, 0, i));
}

static void gru_step(const network *net, const float *gates) {
    enum { RESET, OUTPUT, UPDATE };
    size_t count = net->batch * net->hidden;
    bool after = pippin_int_or(net->call->in[RESET_AFTER], 0);
    project_state(net, RESET, net->h);
    project_state(net, UPDATE, net->h);
    for (size_t i = 0; i < count; i++)
        net->reset[i] = net->gate(sum_of(net, gates, RESET, i)) * (after ? 1 : net->h[i]);
    project_state(net, OUTPUT, after ? net->h : net->reset);
    for (size_t i = 0; i < count; i++) {
        float kept = net->gate(sum_of(net, gates, UPDATE, i));
        float fresh = from_input(net, gates, OUTPUT, i) + from_state(net, OUTPUT, i) * (after ? net->reset[i] : 1);
        net->h[i] = (1 - kept) * net->output(fresh) + kept * net->h[i];
    }
}

static float lstm_gate(const network *net, const float *gates, size_t gate, size_t at) {
    const pippin_tensor *peephole = net->weights[PEEPHOLE];
    float peeped = peephole ? entry(peephole, gate * net->hidden + at % net->hidden) * net->c[at] : 0;
    return net->gate(sum_of(net, gates, gate, at) + peeped);
}

static void lstm_step(const network *net, const float *gates) {
    enum { INPUT, FORGET, OUTPUT, CELL };
    float clip = pippin_float_or(net->call->in[CLIP], INFINITY);
    for (size_t gate = 0; gate < LSTM_GATES; gate++) project_state(net, gate, net->h);
    for (size_t i = 0; i < net->batch * net->hidden; i++) {
        float c = lstm_gate(net, gates, FORGET, i) * net->c[i] +
                  lstm_gate(net, gates, INPUT, i) * net->cell(sum_of(net, gates, CELL, i));
        net->c[i] = c > clip ? clip : c < -clip ? -clip : c;
        net->h[i] = lstm_gate(net, gates, OUTPUT, i) * net->output(net->c[i]);
    }
}

/* Between one direction's dense state and its half of step `step` of a tensor that has both. */
static void load_state(const network *net, const pippin_tensor *from, size_t side, float *state) {
    for (size_t row = 0; row < net->batch; row++)
        memcpy(state + row * net->hidden, pippin_floats(from) + (row * net->directions + side) * net->hidden,
               net->hidden * sizeof *state);
}

static void store_state(const network *net, const float *state, size_t side, const pippin_tensor *to, size_t step) {
    for (size_t row = 0; row < net->batch; row++)
        memcpy(pippin_floats(to) + ((step * net->batch + row) * net->directions + side) * net->hidden,
               state + row * net->hidden, net->hidden * sizeof *state);
}

/* "reverse" lists its results in the order it made them; the backward half of "bidirectional" lines up with x. */
static void run_direction(network *net, size_t side) {
    const pippin_op_call *call = net->call;
    size_t width = net->gates * net->hidden, rows = net->steps * net->batch;
    bool sequence = pippin_int_or(call->in[OUTPUT_SEQUENCE], 0), lstm = net->gates == LSTM_GATES;
    float *gates = call->scratch;
    net->weights = call->in + (side ? WEIGHT_IH_BACK - WEIGHT_IH : 0);
    multiply(net, call->in[X]->data, rows, net->inputs, net->weights[WEIGHT_IH]->data, width, gates);
    for (size_t row = 0; net->gates == GRU_GATES && call->in[INPUT_BIAS] && row < rows; row++)
        call->compute->kernels.vector.add(gates + row * width, call->in[INPUT_BIAS]->data, gates + row * width, width);
    load_state(net, call->in[INITIAL_H], side, net->h);
    if (lstm) load_state(net, call->in[INITIAL_C], side, net->c);
    for (size_t turn = 0; turn < net->steps; turn++) {
        size_t step = side || net->direction == REVERSE ? net->steps - 1 - turn : turn;
        (lstm ? lstm_step : net->gates == GRU_GATES ? gru_step : rnn_step)(net, gates + step * net->batch * width);
        if (sequence) store_state(net, net->h, side, call->out, side ? step : turn);
    }
    for (size_t i = sequence; i < call->out_count; i++)
        store_state(net, i < 2 ? net->h : net->c, side, &call->out[i], 0);
}

static pippin_status recurrent_run(pippin_op_call *call) {
    network net;
    PIPPIN_TRY(plan_network(call, &net));
    size_t state = net.batch * net.hidden;
    if (!state) return PIPPIN_OK;
    net.recurrent = (float *)call->scratch + net.steps * net.gates * state;
    net.h = net.recurrent + net.gates * state;
    net.c = net.h + state;
    net.reset = net.c + state;
    for (size_t side = 0; side < net.directions; side++) run_direction(&net, side);
    return PIPPIN_OK;
}

enum { FLOATS = PIPPIN_PARAM_FLOAT, OPTIONAL = FLOATS | PIPPIN_PARAM_OPTIONAL };

/* clang-format off */
#define RECURRENT(op, gates, results, ...)                                                                  \
    {.name = (op),                                                                                          \
     .params = {{"x", FLOATS}, {"initial_h", FLOATS}, {"direction", PIPPIN_STRING_SETTING},                 \
                {"output_sequence", PIPPIN_BOOL_SETTING}, {"activation", PIPPIN_STRING_SETTING},            \
                {"weight_ih", FLOATS}, {"weight_hh", FLOATS}, {"bias", OPTIONAL}, __VA_ARGS__},             \
     .outputs = (results), .variant = &(const size_t){gates}, .infer = recurrent_infer, .run = recurrent_run}

static const pippin_op_def ops[] = {
    RECURRENT("rnn", RNN_GATES, 2, {NULL}),
    RECURRENT("gru", GRU_GATES, 2, {"input_bias", OPTIONAL}, {"recurrent_activation", PIPPIN_STRING_SETTING},
              {"reset_after", PIPPIN_BOOL_SETTING}),
    RECURRENT("lstm", LSTM_GATES, 3, {"peephole", OPTIONAL}, {"recurrent_activation", PIPPIN_STRING_SETTING},
              {"cell_activation", PIPPIN_STRING_SETTING}, {"clip", OPTIONAL | PIPPIN_PARAM_SCALAR},
              {"initial_c", FLOATS}, {"weight_ih_back", OPTIONAL}, {"weight_hh_back", OPTIONAL},
              {"bias_back", OPTIONAL}, {"peephole_back", OPTIONAL}),
};
/* clang-format on */

const pippin_op_family pippin_ops_recurrent = {ops, PIPPIN_COUNT(ops)};
