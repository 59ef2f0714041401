/* The constexpr ops, for weights that cannot stay compressed. They run once, at load. */
#include "ops/compressed.h"
#include "ops/walk.h"

enum { ELEMENT_COST = 16 };

static pippin_array stored(const pippin_tensor *tensor) { return (pippin_array){tensor->dtype, tensor->data}; }

static float stored_float(const pippin_tensor *tensor, size_t index) {
    return (float)pippin_array_float(stored(tensor), index);
}

static float rounded(pippin_dtype dtype, float value) {
    return dtype == PIPPIN_FP16 ? pippin_round_to_fp16(value) : value;
}

static void copy_element(const pippin_tensor *out, size_t to, const pippin_tensor *from, size_t index) {
    if (pippin_is_float(out))
        pippin_floats(out)[to] = stored_float(from, index);
    else
        pippin_ints(out)[to] = pippin_saturate_int32(pippin_array_int(stored(from), index));
}

/* The block that holds an element, where each axis of `blocks` counts those along the same axis of `shape`. */
static size_t block_of(const pippin_shape *shape, const pippin_shape *blocks, size_t position) {
    size_t block = 0, stride = 1;
    for (int axis = shape->rank; axis-- > 0;) {
        size_t size = (size_t)shape->dims[axis], count = (size_t)blocks->dims[axis];
        if (size == 1) continue;
        if (count > 1) block += position % size / (size / count) * stride;
        position /= size;
        stride *= count;
    }
    return block;
}

static pippin_status check_blocks(const pippin_op_call *call, int param, const pippin_shape *shape, int extra_axes) {
    const pippin_shape *blocks = &call->in[param]->shape;
    PIPPIN_TRY(pippin_check_rank(call, param, shape->rank + extra_axes, shape->rank + extra_axes));
    for (int axis = 0; axis < shape->rank; axis++)
        if (!blocks->dims[axis] || shape->dims[axis] % blocks->dims[axis])
            return pippin_op_fail(call, "%s of shape %s does not divide %s into blocks", call->def->params[param].name,
                                  pippin_shape_format(blocks).text, pippin_shape_format(shape).text);
    return PIPPIN_OK;
}

/* iOS 16 lists the result's shape, and packs `bits` for each of its elements into plain bytes. */
static pippin_status read_packed_shape(const pippin_op_call *call, int param, int packed, unsigned bits,
                                       pippin_shape *out) {
    PIPPIN_TRY(pippin_read_shape(call, param, out));
    if (!pippin_shape_is_concrete(out))
        return pippin_op_fail(call, "the shape %s is impossible", pippin_shape_format(out).text);
    if (call->in[packed]->dtype != PIPPIN_UINT8)
        return pippin_op_fail(call, "%s has type %s, not uint8", call->def->params[packed].name,
                              pippin_dtype_name(call->in[packed]->dtype));
    return pippin_check_length(call, packed, pippin_divide_up(pippin_shape_count(out) * bits, 8));
}

static bool is_kept(pippin_array mask, size_t position) { return pippin_array_int(mask, position) != 0; }

/* After this, a walk over the mask cannot run out of values. */
static pippin_status check_kept(const pippin_op_call *call, pippin_array mask, size_t count,
                                const pippin_tensor *values) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) kept += is_kept(mask, i);
    if (kept == pippin_count(values)) return PIPPIN_OK;
    return pippin_op_fail(call, "the mask keeps %zu elements, but there are %zu values", kept, pippin_count(values));
}

static pippin_status cast_infer(pippin_op_call *call) {
    int choice;
    PIPPIN_TRY(pippin_read_choice(call, 1, (const char *[]){"fp32", NULL}, &choice));
    return pippin_infer_like_first(call);
}

static pippin_status cast_run(pippin_op_call *call) {
    for (size_t i = 0, count = pippin_count(call->out); i < count; i++) copy_element(call->out, i, call->in[0], i);
    return PIPPIN_OK;
}

/* The parameters of the three ops that scale. */
enum { DATA, SCALE, OFFSET, AXIS, DATA_MASK = AXIS };

static pippin_status affine_infer(pippin_op_call *call) {
    const pippin_shape *shape = &call->in[DATA]->shape;
    PIPPIN_TRY(pippin_check_axis(call, pippin_int_or(call->in[AXIS], 0), shape->rank));
    size_t channels = (size_t)shape->dims[pippin_axis_or(call->in[AXIS], 0, shape->rank)];
    for (int param = SCALE; param <= OFFSET; param++)
        if (pippin_count(call->in[param]) != 1) PIPPIN_TRY(pippin_check_length(call, param, channels));
    return pippin_set_result(call, 0, true, shape);
}

static void affine_range(const void *context, const pippin_range *range) {
    const pippin_op_call *call = context;
    const pippin_tensor *data = call->in[DATA], *scale = call->in[SCALE], *zero_point = call->in[OFFSET];
    pippin_around around = pippin_around_axis(&data->shape, pippin_axis_or(call->in[AXIS], 0, data->shape.rank));
    size_t scale_step = pippin_count(scale) != 1, zero_step = pippin_count(zero_point) != 1;
    for (size_t i = range->begin; i < range->end; i++) {
        size_t channel = i / around.inner % around.size;
        float level = stored_float(data, i) - stored_float(zero_point, channel * zero_step);
        pippin_floats(call->out)[i] = rounded(call->out->dtype, stored_float(scale, channel * scale_step) * level);
    }
}

static pippin_status affine_run(pippin_op_call *call) {
    pippin_parallel(call->compute, pippin_count(call->out), ELEMENT_COST, affine_range, call);
    return PIPPIN_OK;
}

static pippin_status check_scales(const pippin_op_call *call, const pippin_shape *shape) {
    PIPPIN_TRY(check_blocks(call, SCALE, shape, 0));
    return pippin_check_shape(call, OFFSET, &call->in[SCALE]->shape);
}

static float shift_and_scale(const pippin_op_call *call, pippin_dtype dtype, size_t index, size_t block) {
    float level = stored_float(call->in[DATA], index);
    if (call->in[OFFSET]) level = rounded(dtype, level - stored_float(call->in[OFFSET], block));
    return rounded(dtype, stored_float(call->in[SCALE], block) * level);
}

static pippin_status blockwise_infer(pippin_op_call *call) {
    PIPPIN_TRY(check_scales(call, &call->in[DATA]->shape));
    return pippin_set_result(call, 0, true, &call->in[DATA]->shape);
}

static void blockwise_range(const void *context, const pippin_range *range) {
    const pippin_op_call *call = context;
    const pippin_tensor *out = call->out;
    for (size_t i = range->begin; i < range->end; i++)
        pippin_floats(out)[i] = shift_and_scale(call, out->dtype, i, block_of(&out->shape, &call->in[SCALE]->shape, i));
}

static pippin_status blockwise_run(pippin_op_call *call) {
    pippin_parallel(call->compute, pippin_count(call->out), ELEMENT_COST, blockwise_range, call);
    return PIPPIN_OK;
}

static pippin_status sparse_blockwise_infer(pippin_op_call *call) {
    const pippin_shape *shape = &call->in[DATA_MASK]->shape;
    PIPPIN_TRY(check_scales(call, shape));
    PIPPIN_TRY(pippin_set_result(call, 0, false, shape));
    return pippin_set_result(call, 1, true, &PIPPIN_SHAPE((int64_t)pippin_count(call->in[DATA])));
}

static pippin_status sparse_blockwise_run(pippin_op_call *call) {
    const pippin_tensor *mask = call->in[DATA_MASK], *values = &call->out[1];
    size_t count = pippin_count(mask);
    PIPPIN_TRY(check_kept(call, stored(mask), count, call->in[DATA]));
    for (size_t i = 0, next = 0; i < count; i++) {
        pippin_ints(call->out)[i] = is_kept(stored(mask), i);
        if (!pippin_ints(call->out)[i]) continue;
        size_t block = block_of(&mask->shape, &call->in[SCALE]->shape, i);
        pippin_floats(values)[next] = shift_and_scale(call, values->dtype, next, block);
        next++;
    }
    return PIPPIN_OK;
}

/* The parameters of the two ops with palettes. */
enum { INDICES, LUT, VECTOR_AXIS, LISTED_SHAPE, INDEX_MASK = LISTED_SHAPE };

typedef struct {
    const pippin_op_call *call;
    pippin_array indices;
    pippin_shape shape, groups, result; /* Of the dense indices, of the grid of palettes, and after looking up. */
    size_t entries, width;              /* A palette holds `entries` vectors of `width`. */
    size_t inner;                       /* Elements between those of one vector in the result. */
} lookup;

static pippin_status plan_lookup(const pippin_op_call *call, const pippin_shape *shape, lookup *plan) {
    const pippin_shape *lut = &call->in[LUT]->shape;
    *plan = (lookup){call, stored(call->in[INDICES]), *shape, *lut, *shape, .inner = 1};
    plan->entries = (size_t)pippin_shape_from_end(lut, 2);
    plan->width = (size_t)pippin_shape_from_end(lut, 1);
    PIPPIN_TRY(check_blocks(call, LUT, shape, 2));
    if (!plan->width || (plan->width > 1 && !call->in[VECTOR_AXIS]))
        return pippin_op_fail(call, "a palette holds vectors of %zu, and no vector_axis places them", plan->width);
    if (plan->width == 1) return PIPPIN_OK;
    PIPPIN_TRY(pippin_check_axis(call, pippin_int_or(call->in[VECTOR_AXIS], 0), shape->rank));
    int axis = pippin_axis_or(call->in[VECTOR_AXIS], 0, shape->rank);
    plan->inner = pippin_shape_product(shape, axis + 1, shape->rank);
    if (__builtin_mul_overflow(shape->dims[axis], plan->width, &plan->result.dims[axis]) ||
        !pippin_shape_is_concrete(&plan->result))
        return pippin_op_fail(call, "%s vectors of %zu are too many", pippin_shape_format(shape).text, plan->width);
    return PIPPIN_OK;
}

static pippin_status plan_dense_lookup(const pippin_op_call *call, lookup *plan) {
    if (!call->in[LISTED_SHAPE]) return plan_lookup(call, &call->in[INDICES]->shape, plan);
    size_t entries = pippin_count(call->in[LUT]);
    *plan = (lookup){.call = call,
                     .indices = {pippin_palette_index_type(entries), call->in[INDICES]->data},
                     .entries = entries,
                     .width = 1,
                     .inner = 1};
    if (plan->indices.dtype == PIPPIN_DTYPE_NONE)
        return pippin_op_fail(call, "a palette cannot have %zu entries", entries);
    /* With `shape` left at rank 0, every element is in the one group. */
    return read_packed_shape(call, LISTED_SHAPE, INDICES, pippin_dtype_bits(plan->indices.dtype), &plan->result);
}

/* Only a type that is wider than the palettes can hold an index past their end. */
static pippin_status check_indices(const lookup *plan, size_t count) {
    pippin_dtype dtype = plan->indices.dtype;
    if (dtype == pippin_palette_index_type(plan->entries)) return PIPPIN_OK;
    for (size_t i = 0; i < count; i++) {
        long long index = pippin_array_int(plan->indices, i);
        if (index < 0 || (size_t)index >= plan->entries)
            return pippin_op_fail(plan->call, "index %lld is outside a palette of %zu entries", index, plan->entries);
    }
    return PIPPIN_OK;
}

/* Where the palettes hold the vector for stored index `index`, which belongs at `position` of the dense indices. */
static size_t vector_of(const lookup *plan, size_t index, size_t position) {
    size_t group = block_of(&plan->shape, &plan->groups, position);
    return (group * plan->entries + (size_t)pippin_array_int(plan->indices, index)) * plan->width;
}

static pippin_status lut_infer(pippin_op_call *call) {
    lookup plan;
    PIPPIN_TRY(plan_dense_lookup(call, &plan));
    return pippin_set_result(call, 0, pippin_is_float(call->in[LUT]), &plan.result);
}

static void lut_range(const void *context, const pippin_range *range) {
    const lookup *plan = context;
    for (size_t i = range->begin; i < range->end; i++) {
        size_t vector = vector_of(plan, i, i), first = i / plan->inner * plan->width * plan->inner + i % plan->inner;
        for (size_t v = 0; v < plan->width; v++)
            copy_element(plan->call->out, first + v * plan->inner, plan->call->in[LUT], vector + v);
    }
}

static pippin_status lut_run(pippin_op_call *call) {
    lookup plan;
    PIPPIN_TRY(plan_dense_lookup(call, &plan));
    size_t count = pippin_count(call->out) / plan.width;
    PIPPIN_TRY(check_indices(&plan, count));
    pippin_parallel(call->compute, count, ELEMENT_COST * plan.width, lut_range, &plan);
    return PIPPIN_OK;
}

static pippin_status sparse_lut_infer(pippin_op_call *call) {
    lookup plan;
    size_t count = pippin_count(call->in[INDICES]), places = pippin_count(call->in[INDEX_MASK]);
    PIPPIN_TRY(plan_lookup(call, &call->in[INDEX_MASK]->shape, &plan));
    if (count > places) return pippin_op_fail(call, "there are %zu indices for %zu places", count, places);
    PIPPIN_TRY(pippin_set_result(call, 0, false, &plan.result));
    return pippin_set_result(call, 1, pippin_is_float(call->in[LUT]), &PIPPIN_SHAPE((int64_t)(count * plan.width)));
}

static pippin_status sparse_lut_run(pippin_op_call *call) {
    const pippin_tensor *mask = call->in[INDEX_MASK];
    size_t count = pippin_count(mask), place = 0, value = 0;
    lookup plan;
    PIPPIN_TRY(plan_lookup(call, &mask->shape, &plan));
    PIPPIN_TRY(check_kept(call, stored(mask), count, call->in[INDICES]));
    PIPPIN_TRY(check_indices(&plan, pippin_count(call->in[INDICES])));
    /* Each run of `inner` indices is read once for each element of the vectors. */
    for (size_t run = 0; run < count; run += plan.inner) {
        size_t first_index = value / plan.width;
        for (size_t v = 0; v < plan.width; v++) {
            for (size_t i = run, index = first_index; i < run + plan.inner; i++) {
                bool kept = is_kept(stored(mask), i);
                pippin_ints(call->out)[place++] = kept;
                if (kept) copy_element(&call->out[1], value++, call->in[LUT], vector_of(&plan, index++, i) + v);
            }
        }
    }
    return PIPPIN_OK;
}

enum { NONZERO_DATA, MASK, DENSE_SHAPE };

static pippin_status sparse_infer(pippin_op_call *call) {
    pippin_shape shape = call->in[MASK]->shape;
    if (call->in[DENSE_SHAPE]) PIPPIN_TRY(read_packed_shape(call, DENSE_SHAPE, MASK, 1, &shape));
    return pippin_set_result_shape(call, &shape);
}

static pippin_status sparse_run(pippin_op_call *call) {
    pippin_array mask = {call->in[DENSE_SHAPE] ? PIPPIN_UINT1 : call->in[MASK]->dtype, call->in[MASK]->data};
    size_t count = pippin_count(call->out);
    PIPPIN_TRY(check_kept(call, mask, count, call->in[NONZERO_DATA]));
    pippin_fill_words(call->out->data, 0, count);
    for (size_t i = 0, next = 0; i < count; i++)
        if (is_kept(mask, i)) copy_element(call->out, i, call->in[NONZERO_DATA], next++);
    return PIPPIN_OK;
}

enum {
    FLOATS = PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_STORED,
    INTS = PIPPIN_PARAM_INT | PIPPIN_PARAM_STORED,
    NUMBERS = FLOATS | INTS,
    OLD_SHAPE = PIPPIN_OPTIONAL_SIZES /* It tells the iOS 16 form from the later one. */
};

#define CONSTEXPR(stem) .flags = PIPPIN_OP_CONSTEXPR, .infer = stem##_infer, .run = stem##_run

static const pippin_op_def ops[] = {
    {.name = "constexpr_cast",
     .params = {{"source_val", FLOATS}, {"output_dtype", PIPPIN_STRING_SETTING}},
     CONSTEXPR(cast)},
    {.name = "constexpr_affine_dequantize",
     .params = {{"quantized_data", INTS}, {"scale", FLOATS}, {"zero_point", NUMBERS}, {"axis", PIPPIN_INT_SETTING}},
     CONSTEXPR(affine)},
    {.name = "constexpr_blockwise_shift_scale",
     .params = {{"data", NUMBERS}, {"scale", FLOATS}, {"offset", NUMBERS | PIPPIN_PARAM_OPTIONAL}},
     CONSTEXPR(blockwise)},
    {.name = "constexpr_sparse_blockwise_shift_scale",
     .params = {{"nonzero_data", NUMBERS},
                {"scale", FLOATS},
                {"offset", NUMBERS | PIPPIN_PARAM_OPTIONAL},
                {"data_mask", INTS}},
     .outputs = 2,
     CONSTEXPR(sparse_blockwise)},
    {.name = "constexpr_lut_to_dense",
     .params = {{"indices", INTS}, {"lut", NUMBERS}, {"vector_axis", PIPPIN_INT_SETTING}, {"shape", OLD_SHAPE}},
     CONSTEXPR(lut)},
    {.name = "constexpr_lut_to_sparse",
     .params = {{"indices_nonzero_data", INTS},
                {"lut", NUMBERS},
                {"vector_axis", PIPPIN_INT_SETTING},
                {"indices_mask", INTS}},
     .outputs = 2,
     CONSTEXPR(sparse_lut)},
    {.name = "constexpr_sparse_to_dense",
     .params = {{"nonzero_data", NUMBERS}, {"mask", INTS}, {"shape", OLD_SHAPE}},
     CONSTEXPR(sparse)},
};

const pippin_op_family pippin_ops_decompress = {ops, PIPPIN_COUNT(ops)};
