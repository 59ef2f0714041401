/* The gather and scatter families. Each way of addressing serves one op of each. */
#include <stdatomic.h>

#include "ops/binary.h"
#include "ops/walk.h"

enum { DATA, INDICES };

/* Moves runs between the addressed tensor and the dense one: a gather's result, or a scatter's updates. */
typedef struct {
    pippin_word *addressed, *dense;
    bool scatters;
    pippin_binary_loop *combine; /* NULL replaces. */
} mover;

typedef struct {
    /* The shape of the dense tensor. */
    pippin_status (*shape)(const pippin_op_call *call, pippin_shape *out);
    /* Called only when the dense tensor is not empty. */
    pippin_status (*visit)(const pippin_op_call *call, const mover *job);
    int axis, batch_dims, updates, mode; /* Places among the parameters; 0 for those that the op lacks. */
} addressing;

static const addressing *addressing_of(const pippin_op_call *call) { return call->def->variant; }

static int32_t setting(const pippin_op_call *call, int param) { return param ? pippin_int_or(call->in[param], 0) : 0; }

static int axis_of(const pippin_op_call *call) {
    return pippin_axis_or(call->in[addressing_of(call)->axis], 0, call->in[DATA]->shape.rank);
}

static int batch_dims_of(const pippin_op_call *call) { return setting(call, addressing_of(call)->batch_dims); }

static void move(const mover *job, size_t addressed, size_t dense, size_t count) {
    if (!job->scatters)
        pippin_copy_words(job->dense, dense, job->addressed, addressed, count);
    else if (job->combine)
        job->combine(job->addressed + addressed, job->dense + dense, job->addressed + addressed, count);
    else
        pippin_copy_words(job->addressed, addressed, job->dense, dense, count);
}

/* Negative indices count from the end only before iOS 17. */
static bool find_index(const pippin_op_call *call, size_t position, size_t size, size_t *out) {
    int64_t index = pippin_ints(call->in[INDICES])[position];
    *out = (size_t)(index < 0 && call->opset < 17 ? index + (int64_t)size : index);
    return *out < size;
}

static pippin_status read_index(const pippin_op_call *call, size_t position, size_t size, size_t *out) {
    if (find_index(call, position, size, out)) return PIPPIN_OK;
    return pippin_op_fail(call, "index %d is outside an axis of size %zu", pippin_ints(call->in[INDICES])[position],
                          size);
}

static pippin_status fail_indices(const pippin_op_call *call) {
    return pippin_op_fail(call, "indices of shape %s do not fit a tensor of shape %s",
                          pippin_shape_format(&call->in[INDICES]->shape).text,
                          pippin_shape_format(&call->in[DATA]->shape).text);
}

static pippin_status check_batch_dims(const pippin_op_call *call, int highest) {
    const pippin_shape *data = &call->in[DATA]->shape, *indices = &call->in[INDICES]->shape;
    int batch_dims = batch_dims_of(call);
    if (batch_dims < 0 || batch_dims > highest)
        return pippin_op_fail(call, "batch_dims is %d, not 0 to %d", batch_dims, highest);
    for (int axis = 0; axis < batch_dims; axis++)
        if (axis >= indices->rank || axis >= data->rank || indices->dims[axis] != data->dims[axis])
            return fail_indices(call);
    return PIPPIN_OK;
}

/* False when that would pass the highest rank. */
static bool append_axes(pippin_shape *shape, const pippin_shape *from, int begin, int end) {
    if (shape->rank + end - begin > PIPPIN_MAX_RANK) return false;
    for (int axis = begin; axis < end; axis++) shape->dims[shape->rank++] = from->dims[axis];
    return true;
}

static pippin_status slabs_shape(const pippin_op_call *call, pippin_shape *out) {
    const pippin_shape *data = &call->in[DATA]->shape, *indices = &call->in[INDICES]->shape;
    PIPPIN_TRY(pippin_check_axis(call, setting(call, addressing_of(call)->axis), data->rank));
    int axis = axis_of(call);
    PIPPIN_TRY(check_batch_dims(call, axis));
    *out = (pippin_shape){0};
    bool fits = append_axes(out, data, 0, axis) && append_axes(out, indices, batch_dims_of(call), indices->rank) &&
                append_axes(out, data, axis + 1, data->rank);
    return fits ? PIPPIN_OK : fail_indices(call);
}

static pippin_status slabs_visit(const pippin_op_call *call, const mover *job) {
    const pippin_shape *shape = &call->in[DATA]->shape, *indices = &call->in[INDICES]->shape;
    int axis = axis_of(call), batch_dims = batch_dims_of(call);
    pippin_around data = pippin_around_axis(shape, axis);
    size_t count = pippin_shape_product(indices, batch_dims, indices->rank), index;
    size_t per_batch = pippin_shape_product(shape, batch_dims, axis);
    for (size_t outer = 0; outer < data.outer; outer++) {
        for (size_t i = 0, first = outer / per_batch * count; i < count; i++) {
            PIPPIN_TRY(read_index(call, first + i, data.size, &index));
            move(job, (outer * data.size + index) * data.inner, (outer * count + i) * data.inner, data.inner);
        }
    }
    return PIPPIN_OK;
}

static pippin_status along_axis_shape(const pippin_op_call *call, pippin_shape *out) {
    pippin_shape data = call->in[DATA]->shape;
    PIPPIN_TRY(pippin_check_axis(call, setting(call, addressing_of(call)->axis), data.rank));
    *out = call->in[INDICES]->shape;
    if (out->rank != data.rank) return fail_indices(call);
    data.dims[axis_of(call)] = out->dims[axis_of(call)];
    return pippin_shape_equal(&data, out) ? PIPPIN_OK : fail_indices(call);
}

static pippin_status along_axis_visit(const pippin_op_call *call, const mover *job) {
    pippin_around indices = pippin_around_axis(&call->in[INDICES]->shape, axis_of(call));
    size_t size = (size_t)call->in[DATA]->shape.dims[axis_of(call)], position = 0, index;
    for (size_t outer = 0; outer < indices.outer; outer++)
        for (size_t i = 0; i < indices.size; i++)
            for (size_t inner = 0; inner < indices.inner; inner++, position++) {
                PIPPIN_TRY(read_index(call, position, size, &index));
                move(job, (outer * size + index) * indices.inner + inner, position, 1);
            }
    return PIPPIN_OK;
}

static pippin_status coordinates_shape(const pippin_op_call *call, pippin_shape *out) {
    const pippin_shape *data = &call->in[DATA]->shape, *indices = &call->in[INDICES]->shape;
    PIPPIN_TRY(pippin_check_rank(call, INDICES, 1, PIPPIN_MAX_RANK));
    PIPPIN_TRY(check_batch_dims(call, indices->rank - 1));
    int64_t used = batch_dims_of(call) + pippin_shape_from_end(indices, 1);
    *out = (pippin_shape){0};
    bool fits = used <= data->rank && append_axes(out, indices, 0, indices->rank - 1) &&
                append_axes(out, data, (int)used, data->rank);
    return fits ? PIPPIN_OK : fail_indices(call);
}

static pippin_status coordinates_visit(const pippin_op_call *call, const mover *job) {
    const pippin_shape *data = &call->in[DATA]->shape, *indices = &call->in[INDICES]->shape;
    int batch_dims = batch_dims_of(call), used = batch_dims + (int)pippin_shape_from_end(indices, 1);
    size_t inner = pippin_shape_product(data, used, data->rank), position = 0, index;
    size_t per_batch = pippin_shape_product(indices, batch_dims, indices->rank - 1);
    for (size_t i = 0, count = pippin_shape_product(indices, 0, indices->rank - 1); i < count; i++) {
        size_t slab = i / per_batch;
        for (int axis = batch_dims; axis < used; axis++) {
            PIPPIN_TRY(read_index(call, position++, (size_t)data->dims[axis], &index));
            slab = slab * (size_t)data->dims[axis] + index;
        }
        move(job, slab * inner, i * inner, inner);
    }
    return PIPPIN_OK;
}

static pippin_status gather_infer(pippin_op_call *call) {
    pippin_shape shape;
    PIPPIN_TRY(addressing_of(call)->shape(call, &shape));
    return pippin_set_result_shape(call, &shape);
}

typedef struct {
    const pippin_op_call *call;
    _Atomic pippin_status *status; /* The first task to fail sets it, and writes the message. */
} row_lookup;

static void decode_rows(const void *context, const pippin_range *range) {
    const row_lookup *job = context;
    const pippin_op_call *call = job->call;
    pippin_around table = pippin_around_axis(&call->in[DATA]->shape, 0);
    pippin_status status = PIPPIN_OK;
    pippin_error err;
    for (size_t i = range->begin, row; i < range->end && status == PIPPIN_OK; i++)
        if (find_index(call, i, table.size, &row))
            status = pippin_matrix_row(range->compute, call->in[DATA]->matrix, row,
                                       pippin_floats(call->out) + i * table.inner, &err);
    if (status != PIPPIN_OK && atomic_exchange(job->status, status) == PIPPIN_OK && call->err) *call->err = err;
}

static pippin_status gather_run(pippin_op_call *call) {
    const pippin_tensor *x = call->in[DATA];
    if (!pippin_count(call->out)) return PIPPIN_OK;
    if (!x->matrix) return addressing_of(call)->visit(call, &(mover){.addressed = x->data, .dense = call->out->data});
    pippin_around table = pippin_around_axis(&x->shape, 0);
    size_t count = pippin_count(call->in[INDICES]), row;
    for (size_t i = 0; i < count; i++) PIPPIN_TRY(read_index(call, i, table.size, &row));
    _Atomic pippin_status status = PIPPIN_OK;
    pippin_parallel(call->compute, count, 4 * table.inner, decode_rows, &(row_lookup){.call = call, .status = &status});
    return status;
}

static void gather_demand(const pippin_op_call *call, pippin_demand *demand) {
    pippin_around x = pippin_around_axis(&call->in[DATA]->shape, axis_of(call));
    if (call->in[DATA]->matrix || x.outer != 1 || !x.size) return;
    uint8_t *rows = demand->rows(demand, DATA, x.size);
    for (size_t i = 0, count = rows ? pippin_count(call->in[INDICES]) : 0, row; i < count; i++)
        if (find_index(call, i, x.size, &row)) rows[row] = 1;
}

static pippin_status read_mode(const pippin_op_call *call, pippin_binary_loop **out) {
    static const char *const modes[] = {"add", "sub", "mul", "div", "max", "min", "update", NULL};
    static const char *const binary_ops[] = {"add", "sub", "mul", "real_div", "maximum", "minimum", NULL};
    int mode;
    PIPPIN_TRY(pippin_read_choice(call, addressing_of(call)->mode, modes, &mode));
    *out = binary_ops[mode] ? pippin_binary_loop_of(binary_ops[mode], pippin_is_float(call->in[DATA])) : NULL;
    return PIPPIN_OK;
}

static pippin_status scatter_infer(pippin_op_call *call) {
    const addressing *way = addressing_of(call);
    pippin_shape shape;
    pippin_binary_loop *combine;
    PIPPIN_TRY(way->shape(call, &shape));
    PIPPIN_TRY(pippin_check_shape(call, way->updates, &shape));
    PIPPIN_TRY(pippin_check_same_kind(call, call->in[DATA], call->in[way->updates]));
    PIPPIN_TRY(read_mode(call, &combine));
    return pippin_infer_like_first(call);
}

static pippin_status scatter_run(pippin_op_call *call) {
    const pippin_tensor *updates = call->in[addressing_of(call)->updates];
    mover job = {.addressed = call->out->data, .dense = updates->data, .scatters = true};
    PIPPIN_TRY(read_mode(call, &job.combine));
    pippin_copy_words(call->out->data, 0, call->in[DATA]->data, 0, pippin_count(call->out));
    return pippin_count(updates) ? addressing_of(call)->visit(call, &job) : PIPPIN_OK;
}

/* clang-format off */
/* Indices are always checked. */
#define VALIDATE {"validate_indices", PIPPIN_BOOL_SETTING}
#define GATHER_PARAMS {"x", PIPPIN_PARAM_ANY}, {"indices", PIPPIN_PARAM_INT}
#define SCATTER_PARAMS {"data", PIPPIN_PARAM_ANY}, {"indices", PIPPIN_PARAM_INT}, {"updates", PIPPIN_PARAM_ANY}, \
                       {"mode", PIPPIN_STRING_SETTING}
#define ADDRESSES(direction, way, ...)                                                       \
    .variant = &(const addressing){.shape = way##_shape, .visit = way##_visit, __VA_ARGS__}, \
    .infer = direction##_infer, .run = direction##_run
/* clang-format on */

static const pippin_op_def ops[] = {
    {.name = "gather",
     .params = {{"x", PIPPIN_PARAM_ANY | PIPPIN_PARAM_TABLE},
                {"indices", PIPPIN_PARAM_INT | PIPPIN_PARAM_SELECTS},
                {"axis", PIPPIN_INT_SETTING},
                {"batch_dims", PIPPIN_INT_SETTING},
                VALIDATE},
     ADDRESSES(gather, slabs, .axis = 2, .batch_dims = 3),
     .demand = gather_demand},
    {.name = "gather_along_axis",
     .params = {GATHER_PARAMS, {"axis", PIPPIN_INT_SETTING}, VALIDATE},
     ADDRESSES(gather, along_axis, .axis = 2)},
    {.name = "gather_nd",
     .params = {GATHER_PARAMS, {"batch_dims", PIPPIN_INT_SETTING}, VALIDATE},
     ADDRESSES(gather, coordinates, .batch_dims = 2)},
    {.name = "scatter",
     .params = {SCATTER_PARAMS, {"axis", PIPPIN_INT_SETTING}, VALIDATE},
     ADDRESSES(scatter, slabs, .updates = 2, .mode = 3, .axis = 4)},
    {.name = "scatter_along_axis",
     .params = {SCATTER_PARAMS, {"axis", PIPPIN_INT_SETTING}, VALIDATE},
     ADDRESSES(scatter, along_axis, .updates = 2, .mode = 3, .axis = 4)},
    {.name = "scatter_nd",
     .params = {SCATTER_PARAMS, VALIDATE},
     ADDRESSES(scatter, coordinates, .updates = 2, .mode = 3)},
};

const pippin_op_family pippin_ops_indexing = {ops, PIPPIN_COUNT(ops)};
