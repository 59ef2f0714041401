/* Products of tensors that are not weights: matmul, einsum and plain attention. */
#include <math.h>

#include "ops/walk.h"
#include "weights/gemm.h"

/* The axes before a tensor's matrices. */
static pippin_shape batch_of(const pippin_tensor *tensor) {
    pippin_shape batch = tensor->shape;
    batch.rank = batch.rank > 2 ? batch.rank - 2 : 0;
    return batch;
}

static size_t height_of(const pippin_tensor *tensor) { return (size_t)pippin_shape_from_end(&tensor->shape, 2); }
static size_t width_of(const pippin_tensor *tensor) { return (size_t)pippin_shape_from_end(&tensor->shape, 1); }

/* The matrix of an operand that is broadcast to matrix `index` of `batch`. */
static const void *matrix_of(const pippin_tensor *tensor, const pippin_shape *batch, size_t index) {
    pippin_shape own = batch_of(tensor);
    pippin_strides strides = pippin_broadcast_strides(&own, batch->rank);
    size_t offset = pippin_strided_offset(batch, &strides, index) * height_of(tensor) * width_of(tensor);
    return offset ? pippin_words(tensor) + offset : tensor->data;
}

static pippin_status fail_product(const pippin_op_call *call, const pippin_tensor *x, const pippin_tensor *y) {
    return pippin_op_fail(call, "cannot multiply shapes %s and %s", pippin_shape_format(&x->shape).text,
                          pippin_shape_format(&y->shape).text);
}

/* Roughly, in the operations that pippin_parallel counts; a vector unit does many products in one. */
static size_t product_cost(size_t outputs, size_t depth) { return pippin_min(outputs, 1 << 24) * (1 + depth / 8); }

typedef struct {
    const pippin_op_call *call;
    pippin_shape batch;
    pippin_gemm gemm;
} matmul_job;

/* A vector is a row on the left and a column on the right. */
static pippin_status plan_matmul(const pippin_op_call *call, matmul_job *job) {
    const pippin_tensor *x = call->in[0], *y = call->in[1];
    bool flip_x = x->shape.rank > 1 && pippin_int_or(call->in[2], false);
    bool flip_y = y->shape.rank == 1 || pippin_int_or(call->in[3], false);
    *job = (matmul_job){.call = call, .batch = batch_of(x)};
    job->gemm = (pippin_gemm){.rows = flip_x ? width_of(x) : height_of(x),
                              .depth = flip_x ? height_of(x) : width_of(x),
                              .columns = flip_y ? height_of(y) : width_of(y),
                              .transpose_a = flip_x,
                              .transpose_b = flip_y};
    pippin_shape y_batch = batch_of(y);
    if (!x->shape.rank || !y->shape.rank || job->gemm.depth != (flip_y ? width_of(y) : height_of(y)) ||
        !pippin_shape_broadcast(&job->batch, &y_batch, &job->batch))
        return fail_product(call, x, y);
    return PIPPIN_OK;
}

static pippin_status matmul_infer(pippin_op_call *call) {
    matmul_job job;
    PIPPIN_TRY(pippin_check_same_kind(call, call->in[0], call->in[1]));
    PIPPIN_TRY(plan_matmul(call, &job));
    pippin_shape shape = job.batch;
    if (call->in[0]->shape.rank > 1) shape.dims[shape.rank++] = (int64_t)job.gemm.rows;
    if (call->in[1]->shape.rank > 1) shape.dims[shape.rank++] = (int64_t)job.gemm.columns;
    return pippin_set_result_shape(call, &shape);
}

static void matmul_range(const void *context, const pippin_range *range) {
    const matmul_job *job = context;
    const pippin_op_call *call = job->call;
    pippin_gemm gemm = job->gemm;
    for (size_t i = range->begin; i < range->end; i++) {
        gemm.a = matrix_of(call->in[0], &job->batch, i);
        gemm.b = matrix_of(call->in[1], &job->batch, i);
        gemm.out = pippin_floats(call->out) + i * gemm.rows * gemm.columns;
        if (pippin_is_float(call->out))
            pippin_gemm_run(range->compute, &gemm);
        else
            pippin_gemm_integers(&gemm);
    }
}

static pippin_status matmul_run(pippin_op_call *call) {
    matmul_job job;
    PIPPIN_TRY(plan_matmul(call, &job));
    if (!pippin_count(call->out)) return PIPPIN_OK;
    size_t count = pippin_shape_count(&job.batch);
    pippin_shape y_batch = batch_of(call->in[1]);
    if (pippin_shape_count(&y_batch) == 1 && !job.gemm.transpose_a) {
        job.gemm.rows *= count;
        count = 1;
    }
    pippin_parallel(call->compute, count, product_cost(job.gemm.rows * job.gemm.columns, job.gemm.depth), matmul_range,
                    &job);
    return PIPPIN_OK;
}

/* Whether two equations are the same but for spaces and the choice of letters. */
static bool same_equation(const char *given, const char *model) {
    char seen[24];
    size_t length = 0;
    for (; *given; given++) {
        if (*given == ' ') continue;
        if (!model[length] || (model[length] < 'a' && *given != model[length])) return false;
        for (size_t i = 0; i < length; i++)
            if ((seen[i] == *given) != (model[i] == model[length])) return false;
        seen[length++] = *given;
    }
    return !model[length];
}

static pippin_status einsum_infer(pippin_op_call *call) {
    if (call->tuple_count != 2) return pippin_op_fail(call, "has %zu operands, not 2", call->tuple_count);
    PIPPIN_TRY(pippin_check_rank(call, 0, 3, 4));
    pippin_shape x = call->tuple[0]->shape, y = call->tuple[1]->shape;
    const char *equation = pippin_string_or(call->in[1], ""), *model = x.rank == 4 ? "nchw,nwhu->nchu" : "chw,whu->chu";
    if (!same_equation(equation, model))
        return pippin_op_fail(call, "the equation \"%.64s\" is not of the form \"%s\"", equation, model);
    if (x.rank != y.rank || x.dims[x.rank - 1] != y.dims[y.rank - 3])
        return fail_product(call, call->tuple[0], call->tuple[1]);
    x.dims[x.rank - 1] = y.dims[y.rank - 3] = 1;
    if (!pippin_shape_broadcast(&x, &y, &x)) return fail_product(call, call->tuple[0], call->tuple[1]);
    return pippin_set_result_shape(call, &x);
}

static void einsum_range(const void *context, const pippin_range *range) {
    const pippin_op_call *call = context;
    const pippin_tensor *x = call->tuple[0], *y = call->tuple[1];
    pippin_shape rows = call->out->shape;
    pippin_strides x_strides = pippin_broadcast_strides(&x->shape, rows.rank);
    pippin_strides y_strides = pippin_broadcast_strides(&y->shape, rows.rank);
    size_t depth = width_of(x), width = width_of(y), y_step = height_of(y) * width;
    y_strides.of[rows.rank - 3] = 0;
    rows.rank--;
    for (size_t row = range->begin; row < range->end; row++) {
        size_t x_at = pippin_strided_offset(&rows, &x_strides, row),
               y_at = pippin_strided_offset(&rows, &y_strides, row);
        float *out = pippin_floats(call->out) + row * width;
        memset(out, 0, width * sizeof *out);
        for (size_t k = 0; k < depth; k++) {
            const float factor = pippin_floats(x)[x_at + k], *line = pippin_floats(y) + y_at + k * y_step;
            for (size_t i = 0; i < width; i++) out[i] += factor * line[i];
        }
    }
}

static pippin_status einsum_run(pippin_op_call *call) {
    size_t width = width_of(call->out), cost = product_cost(8 * width, width_of(call->tuple[0]));
    if (width) pippin_parallel(call->compute, pippin_count(call->out) / width, cost, einsum_range, call);
    return PIPPIN_OK;
}

enum { QUERY, KEY, VALUE, MASK };
enum { QUERY_BLOCK = 32 }; /* Rows of scores that a thread holds at once. */

static size_t scores_per_thread(const pippin_op_call *call) {
    return pippin_round_up(pippin_min(height_of(call->in[QUERY]), QUERY_BLOCK) * height_of(call->in[KEY]), 16);
}

static pippin_status attention_infer(pippin_op_call *call) {
    const pippin_tensor *query = call->in[QUERY], *key = call->in[KEY], *value = call->in[VALUE];
    pippin_shape shape = batch_of(query);
    for (int param = QUERY; param <= VALUE; param++) {
        pippin_shape batch = batch_of(call->in[param]);
        PIPPIN_TRY(pippin_check_rank(call, param, 2, PIPPIN_MAX_RANK));
        if (!pippin_shape_broadcast(&shape, &batch, &shape)) return fail_product(call, query, call->in[param]);
    }
    if (width_of(query) != width_of(key)) return fail_product(call, query, key);
    if (height_of(key) != height_of(value))
        return pippin_op_fail(call, "there are %zu keys and %zu values", height_of(key), height_of(value));
    shape.dims[shape.rank++] = (int64_t)height_of(query);
    shape.dims[shape.rank++] = (int64_t)height_of(key);
    pippin_shape masked;
    if (call->in[MASK] &&
        !(pippin_shape_broadcast(&shape, &call->in[MASK]->shape, &masked) && pippin_shape_equal(&shape, &masked)))
        return pippin_op_fail(call, "a mask of shape %s does not fit scores of shape %s",
                              pippin_shape_format(&call->in[MASK]->shape).text, pippin_shape_format(&shape).text);
    shape.dims[shape.rank - 1] = (int64_t)width_of(value);
    call->scratch_size = scores_per_thread(call) * sizeof(float) * (size_t)pippin_pool_threads(call->compute->pool);
    return pippin_set_result_shape(call, &shape);
}

static void add_mask(const pippin_tensor *mask, const void *matrix, size_t row, float *scores, size_t keys) {
    size_t at = height_of(mask) == 1 ? 0 : row * width_of(mask), step = width_of(mask) != 1;
    bool additive = pippin_is_float(mask);
    for (size_t i = 0; i < keys; i++, at += step)
        scores[i] += additive ? ((const float *)matrix)[at] : ((const int32_t *)matrix)[at] ? 0 : -INFINITY;
}

static void attention_range(const void *context, const pippin_range *range) {
    const pippin_op_call *call = context;
    const pippin_tensor *query = call->in[QUERY], *mask = call->in[MASK];
    pippin_shape batch = batch_of(call->out);
    size_t queries = height_of(query), depth = width_of(query), keys = height_of(call->in[KEY]);
    size_t width = width_of(call->out), blocks = pippin_divide_up(queries, QUERY_BLOCK);
    float *scores = (float *)call->scratch + scores_per_thread(call) * (size_t)range->thread;
    float scale = depth ? 1 / sqrtf((float)depth) : 1;
    for (size_t i = range->begin; i < range->end; i++) {
        size_t head = i / blocks, first = i % blocks * QUERY_BLOCK, rows = pippin_min(QUERY_BLOCK, queries - first);
        const float *block = (const float *)matrix_of(query, &batch, head) + first * depth;
        pippin_gemm_run(range->compute, &(pippin_gemm){rows, keys, depth, block, matrix_of(call->in[KEY], &batch, head),
                                                       .transpose_b = true, .out = scores});
        for (size_t row = 0; row < rows; row++) {
            float *line = scores + row * keys;
            for (size_t k = 0; k < keys; k++) line[k] *= scale;
            if (mask) add_mask(mask, matrix_of(mask, &batch, head), first + row, line, keys);
            range->compute->kernels.vector.softmax(line, line, keys);
        }
        float *out = pippin_floats(call->out) + (head * queries + first) * width;
        pippin_gemm_run(range->compute, &(pippin_gemm){rows, width, keys, scores,
                                                       matrix_of(call->in[VALUE], &batch, head), .out = out});
    }
}

static pippin_status attention_run(pippin_op_call *call) {
    pippin_shape batch = batch_of(call->out);
    size_t count = pippin_count(call->out), blocks = pippin_divide_up(height_of(call->out), QUERY_BLOCK);
    if (!count || !height_of(call->in[KEY]))
        pippin_fill_words(call->out->data, 0, count);
    else
        pippin_parallel(call->compute, pippin_shape_count(&batch) * blocks,
                        product_cost(scores_per_thread(call), 2 * width_of(call->out)), attention_range, call);
    return PIPPIN_OK;
}

static const pippin_op_def ops[] = {
    {.name = "matmul",
     .params = {{"x", PIPPIN_PARAM_NUMBER | PIPPIN_PARAM_ADAPTS},
                {"y", PIPPIN_PARAM_NUMBER | PIPPIN_PARAM_ADAPTS},
                {"transpose_x", PIPPIN_BOOL_SETTING},
                {"transpose_y", PIPPIN_BOOL_SETTING}},
     .infer = matmul_infer,
     .run = matmul_run},
    {.name = "einsum",
     .params = {{"values", PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_TUPLE},
                {"equation", PIPPIN_PARAM_STRING | PIPPIN_PARAM_SCALAR | PIPPIN_PARAM_EARLY}},
     .infer = einsum_infer,
     .run = einsum_run},
    {.name = "scaled_dot_product_attention",
     .params = {{"query", PIPPIN_PARAM_FLOAT},
                {"key", PIPPIN_PARAM_FLOAT},
                {"value", PIPPIN_PARAM_FLOAT},
                {"attn_mask", PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_BOOL | PIPPIN_PARAM_OPTIONAL}},
     .infer = attention_infer,
     .run = attention_run},
};

const pippin_op_family pippin_ops_products = {ops, PIPPIN_COUNT(ops)};
