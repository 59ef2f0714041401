/* `cond` and `while_loop`, whose blocks the executor runs (runtime/blocks.c), and `classify`. */
#include "graph/blocks.h"
#include "ops/operands.h"

static pippin_status check_block(const pippin_op_call *call, size_t index, size_t outputs) {
    const pippin_function *block = &call->node->blocks[index];
    if (block->inputs.count == call->tuple_count && block->outputs.count == outputs) return PIPPIN_OK;
    return pippin_op_fail(call, "block %zu takes %zu values and gives %zu, not %zu and %zu", index, block->inputs.count,
                          block->outputs.count, call->tuple_count, outputs);
}

/* Only running the blocks tells the shapes. */
static pippin_status leave_shapes_open(pippin_op_call *call) {
    for (size_t i = 0; i < call->out_count; i++) call->out[i].shape = PIPPIN_SHAPE(0);
    return PIPPIN_OK;
}

static pippin_status cond_infer(pippin_op_call *call) {
    for (size_t i = 0; i < 2; i++) PIPPIN_TRY(check_block(call, i, call->out_count));
    return leave_shapes_open(call);
}

static pippin_status while_infer(pippin_op_call *call) {
    size_t variables = 0;
    while (variables < call->node->arg_count && !strcmp(call->node->args[variables].name, "loop_vars")) variables++;
    if (variables != call->out_count)
        return pippin_op_fail(call, "it has %zu variables and %zu results", variables, call->out_count);
    PIPPIN_TRY(check_block(call, 0, 1));
    PIPPIN_TRY(check_block(call, 1, call->out_count));
    return leave_shapes_open(call);
}

/* The results are the index of the likeliest class and the probabilities; the labels stay with the output features. */
static pippin_status classify_infer(pippin_op_call *call) {
    size_t classes = pippin_count(call->in[1]);
    if (!classes || classes > INT32_MAX) return pippin_op_fail(call, "it has %zu classes", classes);
    PIPPIN_TRY(pippin_check_length(call, 0, classes));
    PIPPIN_TRY(pippin_set_result(call, 0, false, &(pippin_shape){0}));
    return pippin_set_result(call, 1, true, &PIPPIN_SHAPE((int64_t)classes));
}

static pippin_status classify_run(pippin_op_call *call) {
    const float *probabilities = pippin_floats(call->in[0]);
    size_t classes = pippin_count(call->in[0]), best = 0;
    for (size_t i = 1; i < classes; i++)
        if (probabilities[i] > probabilities[best]) best = i;
    *pippin_ints(&call->out[0]) = (int32_t)best;
    pippin_copy_words(call->out[1].data, 0, call->in[0]->data, 0, classes);
    return PIPPIN_OK;
}

enum {
    VALUES = PIPPIN_PARAM_ANY | PIPPIN_PARAM_TUPLE,
    NESTS = PIPPIN_OP_BLOCKS | PIPPIN_OP_SHRINKS | PIPPIN_OP_VOLATILE
};

static const pippin_op_def ops[] = {
    {.name = "cond",
     .params = {{"pred", PIPPIN_PARAM_BOOL | PIPPIN_PARAM_SCALAR}, {PIPPIN_CAPTURED, VALUES | PIPPIN_PARAM_OPTIONAL}},
     .flags = NESTS,
     .outputs = -1,
     .infer = cond_infer},
    {.name = "while_loop",
     .params = {{"loop_vars", VALUES}, {PIPPIN_CAPTURED, VALUES | PIPPIN_PARAM_OPTIONAL}},
     .flags = NESTS,
     .outputs = -1,
     .infer = while_infer},
    {.name = "classify",
     .params = {{"probabilities", PIPPIN_PARAM_FLOAT},
                {"classes", PIPPIN_PARAM_STRING | PIPPIN_PARAM_INT | PIPPIN_PARAM_SHAPE_ONLY}},
     .outputs = 2,
     .infer = classify_infer,
     .run = classify_run},
};

const pippin_op_family pippin_ops_control = {ops, PIPPIN_COUNT(ops)};
