/* Ops that move elements: transposing, joining, splitting, repeating and padding. */
#include <inttypes.h>

#include "ops/walk.h"

static pippin_status read_permutation(const pippin_op_call *call, int order[PIPPIN_MAX_RANK]) {
    int rank = call->in[0]->shape.rank;
    unsigned axes;
    PIPPIN_TRY(pippin_check_length(call, 1, (size_t)rank));
    PIPPIN_TRY(pippin_axis_set(call, call->in[1], rank, &axes));
    for (int i = 0; i < rank; i++) {
        int32_t axis = pippin_ints(call->in[1])[i];
        order[i] = axis < 0 ? axis + rank : axis;
    }
    return PIPPIN_OK;
}

static pippin_status transpose_infer(pippin_op_call *call) {
    const pippin_shape *x = &call->in[0]->shape;
    int order[PIPPIN_MAX_RANK] = {0};
    PIPPIN_TRY(read_permutation(call, order));
    pippin_shape shape = {x->rank};
    for (int axis = 0; axis < x->rank; axis++) shape.dims[axis] = x->dims[order[axis]];
    return pippin_set_result_shape(call, &shape);
}

static pippin_status transpose_run(pippin_op_call *call) {
    int order[PIPPIN_MAX_RANK] = {0};
    PIPPIN_TRY(read_permutation(call, order));
    pippin_permute(call->compute, &call->in[0]->shape, order, call->in[0]->data, call->out->data);
    return PIPPIN_OK;
}

static pippin_status fail_join(const pippin_op_call *call, size_t member) {
    return pippin_op_fail(call, "cannot join shapes %s and %s along axis %d",
                          pippin_shape_format(&call->tuple[0]->shape).text,
                          pippin_shape_format(&call->tuple[member]->shape).text, pippin_int_or(call->in[1], 0));
}

static pippin_shape at_least_vector(const pippin_tensor *tensor) {
    return tensor->shape.rank ? tensor->shape : PIPPIN_SHAPE(1);
}

static pippin_status concat_infer(pippin_op_call *call) {
    pippin_shape shape = at_least_vector(call->tuple[0]);
    PIPPIN_TRY(pippin_check_axis(call, pippin_int_or(call->in[1], 0), shape.rank));
    int axis = pippin_axis_or(call->in[1], 0, shape.rank);
    bool interleave = pippin_int_or(call->in[2], false);
    int64_t total = shape.dims[axis];
    for (size_t i = 1; i < call->tuple_count; i++) {
        pippin_shape member = at_least_vector(call->tuple[i]);
        PIPPIN_TRY(pippin_check_same_kind(call, call->tuple[0], call->tuple[i]));
        if (member.rank != shape.rank || total > PIPPIN_MAX_ELEMENTS) return fail_join(call, i);
        total += member.dims[axis];
        if (!interleave) member.dims[axis] = shape.dims[axis];
        if (!pippin_shape_equal(&member, &shape)) return fail_join(call, i);
    }
    shape.dims[axis] = total;
    return pippin_set_result_shape(call, &shape);
}

/* Takes a piece from each member of the tuple in turn, `turns` times over. */
static pippin_status join(const pippin_op_call *call, size_t turns) {
    size_t total = pippin_count(call->out);
    if (!total) return PIPPIN_OK;
    for (size_t i = 0, at = 0, stride = total / turns; i < call->tuple_count; i++) {
        size_t piece = pippin_count(call->tuple[i]) / turns;
        for (size_t turn = 0; piece && turn < turns; turn++)
            pippin_copy_words(call->out->data, turn * stride + at, call->tuple[i]->data, turn * piece, piece);
        at += piece;
    }
    return PIPPIN_OK;
}

static pippin_status concat_run(pippin_op_call *call) {
    pippin_around out = pippin_around_axis(&call->out->shape, pippin_axis_or(call->in[1], 0, call->out->shape.rank));
    return join(call, pippin_int_or(call->in[2], false) ? out.outer * (out.size / call->tuple_count) : out.outer);
}

static pippin_status stack_infer(pippin_op_call *call) {
    const pippin_shape *first = &call->tuple[0]->shape;
    PIPPIN_TRY(pippin_check_rank(call, 0, 0, PIPPIN_MAX_RANK - 1));
    PIPPIN_TRY(pippin_check_axis(call, pippin_int_or(call->in[1], 0), first->rank + 1));
    for (size_t i = 1; i < call->tuple_count; i++) {
        PIPPIN_TRY(pippin_check_same_kind(call, call->tuple[0], call->tuple[i]));
        if (!pippin_shape_equal(first, &call->tuple[i]->shape)) return fail_join(call, i);
    }
    pippin_shape shape = pippin_with_axis(first, pippin_axis_or(call->in[1], 0, first->rank + 1), call->tuple_count);
    return pippin_set_result_shape(call, &shape);
}

static pippin_status stack_run(pippin_op_call *call) {
    const pippin_shape *out = &call->out->shape;
    return join(call, pippin_shape_product(out, 0, pippin_axis_or(call->in[1], 0, out->rank)));
}

enum { SPLIT_AXIS = 1, SPLIT_COUNT, SPLIT_SIZES };

static pippin_status split_infer(pippin_op_call *call) {
    const pippin_tensor *x = call->in[0], *sizes = call->in[SPLIT_SIZES];
    PIPPIN_TRY(pippin_check_axis(call, pippin_int_or(call->in[SPLIT_AXIS], 0), x->shape.rank));
    PIPPIN_TRY(pippin_check_length(call, SPLIT_SIZES, call->out_count));
    int64_t parts = pippin_int_or(call->in[SPLIT_COUNT], sizes ? (int32_t)call->out_count : 0), total = 0;
    if (parts < 1 || (size_t)parts != call->out_count)
        return pippin_op_fail(call, "a split into %" PRId64 " has %zu results", parts, call->out_count);
    int axis = pippin_axis_or(call->in[SPLIT_AXIS], 0, x->shape.rank);
    pippin_shape shape = x->shape;
    for (size_t i = 0; i < call->out_count; i++) {
        shape.dims[axis] = sizes ? pippin_ints(sizes)[i] : x->shape.dims[axis] / parts;
        if (shape.dims[axis] < 0) return pippin_op_fail(call, "part %zu has size %" PRId64, i, shape.dims[axis]);
        total += shape.dims[axis];
        PIPPIN_TRY(pippin_set_result(call, i, pippin_is_float(x), &shape));
    }
    if (total != x->shape.dims[axis])
        return pippin_op_fail(call, "the %" PRId64 " parts add up to %" PRId64 " along axis %d of %s", parts, total,
                              axis, pippin_shape_format(&x->shape).text);
    return PIPPIN_OK;
}

static pippin_status split_run(pippin_op_call *call) {
    const pippin_tensor *x = call->in[0];
    int axis = pippin_axis_or(call->in[SPLIT_AXIS], 0, x->shape.rank);
    pippin_around whole = pippin_around_axis(&x->shape, axis);
    for (size_t i = 0, at = 0; i < call->out_count; i++) {
        size_t piece = (size_t)call->out[i].shape.dims[axis] * whole.inner;
        for (size_t turn = 0; piece && turn < whole.outer; turn++)
            pippin_copy_words(call->out[i].data, turn * piece, x->data, turn * whole.size * whole.inner + at, piece);
        at += piece;
    }
    return PIPPIN_OK;
}

/* `tile` and `pad` place x inside the result, and then fill in the rest of each axis, the innermost first. */
typedef struct growth {
    const pippin_shape *from, *to;
    size_t before[PIPPIN_MAX_RANK];
    /* `line` has `total` blocks, of which `size` are there, from `before` on. */
    void (*fill)(const struct growth *growth, pippin_word *line, size_t block, size_t before, size_t size,
                 size_t total);
    pippin_word constant;
} growth;

static void grow_axis(const growth *plan, int axis, const pippin_word *from, pippin_word *to) {
    int rank = plan->to->rank;
    size_t size = (size_t)plan->from->dims[axis], before = plan->before[axis];
    size_t from_block = pippin_shape_product(plan->from, axis + 1, rank);
    size_t block = pippin_shape_product(plan->to, axis + 1, rank);
    if (from_block == block)
        pippin_copy_words(to, before * block, from, 0, size * block);
    else
        for (size_t i = 0; i < size; i++) grow_axis(plan, axis + 1, from + i * from_block, to + (before + i) * block);
    plan->fill(plan, to, block, before, size, (size_t)plan->to->dims[axis]);
}

static pippin_status grow(const pippin_op_call *call, const growth *plan) {
    size_t count = pippin_count(call->out);
    if (!pippin_count(call->in[0]))
        pippin_fill_words(call->out->data, plan->constant, count);
    else if (count == pippin_count(call->in[0]))
        pippin_copy_words(call->out->data, 0, call->in[0]->data, 0, count);
    else if (count)
        grow_axis(plan, 0, call->in[0]->data, call->out->data);
    return PIPPIN_OK;
}

static void fill_repeats(const growth *plan, pippin_word *line, size_t block, size_t before, size_t size,
                         size_t total) {
    (void)plan, (void)before;
    for (size_t have = size; have < total; have *= 2)
        pippin_copy_words(line, have * block, line, 0, pippin_min(have, total - have) * block);
}

static void fill_constant(const growth *plan, pippin_word *line, size_t block, size_t before, size_t size,
                          size_t total) {
    pippin_fill_words(line, plan->constant, before * block);
    pippin_fill_words(line + (before + size) * block, plan->constant, (total - before - size) * block);
}

static void fill_reflection(const growth *plan, pippin_word *line, size_t block, size_t before, size_t size,
                            size_t total) {
    (void)plan;
    size_t last = before + size - 1;
    for (size_t i = 0; i < before; i++) pippin_copy_words(line, i * block, line, (2 * before - i) * block, block);
    for (size_t i = last + 1; i < total; i++) pippin_copy_words(line, i * block, line, (2 * last - i) * block, block);
}

static void fill_edges(const growth *plan, pippin_word *line, size_t block, size_t before, size_t size, size_t total) {
    (void)plan;
    size_t last = before + size - 1;
    for (size_t i = 0; i < before; i++) pippin_copy_words(line, i * block, line, before * block, block);
    for (size_t i = last + 1; i < total; i++) pippin_copy_words(line, i * block, line, last * block, block);
}

static pippin_status tile_infer(pippin_op_call *call) {
    pippin_shape shape = call->in[0]->shape;
    PIPPIN_TRY(pippin_check_length(call, 1, (size_t)shape.rank));
    for (int axis = 0; axis < shape.rank; axis++) {
        int32_t repeats = pippin_ints(call->in[1])[axis];
        if (repeats < 0 || __builtin_mul_overflow(shape.dims[axis], repeats, &shape.dims[axis]))
            return pippin_op_fail(call, "cannot repeat axis %d of %s %d times", axis,
                                  pippin_shape_format(&call->in[0]->shape).text, repeats);
    }
    return pippin_set_result_shape(call, &shape);
}

static pippin_status tile_run(pippin_op_call *call) {
    return grow(call, &(growth){.from = &call->in[0]->shape, .to = &call->out->shape, .fill = fill_repeats});
}

enum { PAD_AMOUNTS = 1, PAD_MODE, PAD_CONSTANT };

static pippin_status plan_padding(const pippin_op_call *call, growth *plan, pippin_shape *shape) {
    enum { CONSTANT, REFLECT, REPLICATE };
    int mode;
    PIPPIN_TRY(pippin_read_choice(call, PAD_MODE, (const char *[]){"constant", "reflect", "replicate", NULL}, &mode));
    *shape = call->in[0]->shape;
    *plan = (growth){.from = &call->in[0]->shape, .to = shape};
    plan->fill = mode == CONSTANT ? fill_constant : mode == REFLECT ? fill_reflection : fill_edges;
    size_t count = pippin_count(call->in[PAD_AMOUNTS]);
    if (count % 2 || count / 2 > (size_t)shape->rank)
        return pippin_op_fail(call, "pad has %zu entries for a tensor of rank %d", count, shape->rank);
    for (size_t i = 0; i < count; i++) {
        int axis = shape->rank - (int)(count / 2) + (int)(i / 2);
        int64_t amount = pippin_ints(call->in[PAD_AMOUNTS])[i], size = plan->from->dims[axis];
        if (amount < 0 || (amount && mode == REFLECT && amount >= size) || (amount && mode == REPLICATE && !size))
            return pippin_op_fail(call, "cannot pad axis %d of %s by %" PRId64, axis,
                                  pippin_shape_format(plan->from).text, amount);
        if (i % 2 == 0) plan->before[axis] = (size_t)amount;
        shape->dims[axis] += amount;
    }
    return PIPPIN_OK;
}

static pippin_status pad_infer(pippin_op_call *call) {
    growth plan;
    pippin_shape shape;
    PIPPIN_TRY(plan_padding(call, &plan, &shape));
    return pippin_set_result_shape(call, &shape);
}

static pippin_status pad_run(pippin_op_call *call) {
    growth plan;
    pippin_shape shape;
    PIPPIN_TRY(plan_padding(call, &plan, &shape));
    plan.constant = pippin_word_for(call->out, call->in[PAD_CONSTANT], 0);
    return grow(call, &plan);
}

enum { VALUES = PIPPIN_PARAM_ANY | PIPPIN_PARAM_TUPLE };

static const pippin_op_def ops[] = {
    {.name = "transpose",
     .params = {{"x", PIPPIN_PARAM_ANY}, {"perm", PIPPIN_PARAM_SIZES}},
     .infer = transpose_infer,
     .run = transpose_run},
    {.name = "concat",
     .params = {{"values", VALUES}, {"axis", PIPPIN_ONE_SIZE}, {"interleave", PIPPIN_BOOL_SETTING}},
     .infer = concat_infer,
     .run = concat_run},
    {.name = "stack",
     .params = {{"values", VALUES}, {"axis", PIPPIN_ONE_SIZE}},
     .infer = stack_infer,
     .run = stack_run},
    {.name = "split",
     .params = {{"x", PIPPIN_PARAM_ANY},
                {"axis", PIPPIN_ONE_SIZE},
                {"num_splits", PIPPIN_INT_SETTING},
                {"split_sizes", PIPPIN_OPTIONAL_SIZES}},
     .outputs = -1,
     .infer = split_infer,
     .run = split_run},
    {"tile", {{"x", PIPPIN_PARAM_ANY}, {"reps", PIPPIN_PARAM_SIZES}}, .infer = tile_infer, .run = tile_run},
    {.name = "pad",
     .params = {{"x", PIPPIN_PARAM_ANY},
                {"pad", PIPPIN_PARAM_SIZES},
                {"mode", PIPPIN_STRING_SETTING},
                {"constant_val", PIPPIN_PARAM_ANY | PIPPIN_PARAM_SCALAR | PIPPIN_PARAM_OPTIONAL}},
     .infer = pad_infer,
     .run = pad_run},
};

const pippin_op_family pippin_ops_layout = {ops, PIPPIN_COUNT(ops)};
