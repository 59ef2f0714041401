/* The builder's common ops, each with every parameter that coremltools would write. */
#include "graph/builder.h"

static int from_front(const pippin_shape *shape, int axis) { return axis < 0 ? axis + shape->rank : axis; }

pippin_value *pippin_build_unary(pippin_builder *builder, const char *op, pippin_value *x) {
    return pippin_build(builder, op, pippin_type_of(x), PIPPIN_ARGS({"x", x}));
}

pippin_value *pippin_build_binary(pippin_builder *builder, const char *op, pippin_value *x, pippin_value *y) {
    if (!x || !y) return NULL;
    pippin_type type = x->type;
    pippin_shape_broadcast(&x->type.shape, &y->type.shape, &type.shape);
    if (strstr(op, "equal") || !strcmp(op, "greater") || !strcmp(op, "less")) type.dtype = PIPPIN_BOOL;
    return pippin_build(builder, op, type, PIPPIN_ARGS({"x", x}, {"y", y}));
}

pippin_value *pippin_build_cast(pippin_builder *builder, pippin_value *x, pippin_dtype dtype) {
    if (!x || x->type.dtype == dtype) return x;
    return pippin_build(builder, "cast", (pippin_type){dtype, x->type.shape},
                        PIPPIN_ARGS({"x", x}, {"dtype", pippin_build_string(builder, pippin_dtype_name(dtype))}));
}

pippin_value *pippin_build_linear(pippin_builder *builder, pippin_value *x, pippin_value *weight, pippin_value *bias) {
    if (!x || !weight) return NULL;
    pippin_type type = x->type;
    type.shape.dims[type.shape.rank - 1] = weight->type.shape.dims[0];
    return pippin_build(builder, "linear", type, PIPPIN_ARGS({"x", x}, {"weight", weight}, {"bias", bias}));
}

pippin_value *pippin_build_gather(pippin_builder *builder, pippin_value *x, pippin_value *indices, int axis) {
    if (!x || !indices) return NULL;
    const pippin_shape *from = &x->type.shape;
    /* A table that is read as stored still gives activations of a type that MIL has. */
    pippin_type type = {x->type.dtype == PIPPIN_BF16 ? PIPPIN_FP16 : x->type.dtype};
    axis = from_front(from, axis);
    for (int i = 0; i < from->rank; i++) {
        if (i != axis) type.shape.dims[type.shape.rank++] = from->dims[i];
        for (int j = 0; i == axis && j < indices->type.shape.rank; j++)
            type.shape.dims[type.shape.rank++] = indices->type.shape.dims[j];
    }
    return pippin_build(builder, "gather", type,
                        PIPPIN_ARGS({"x", x}, {"indices", indices}, {"axis", pippin_build_int(builder, axis)},
                                    {"batch_dims", pippin_build_int(builder, 0)},
                                    {"validate_indices", pippin_build_bool(builder, false)}));
}

pippin_value *pippin_build_concat(pippin_builder *builder, pippin_value *const *values, size_t count, int axis) {
    pippin_arg *args = pippin_arena_new(&builder->graph->arena, pippin_arg, count + 2);
    builder->failed |= !args;
    if (builder->failed) return NULL;
    pippin_type type = values[0]->type;
    if (!type.shape.rank) type.shape = PIPPIN_SHAPE(1); /* Scalars join into a vector. */
    int64_t *total = &type.shape.dims[from_front(&type.shape, axis)];
    *total = 0;
    for (size_t i = 0; i < count; i++) {
        const pippin_shape *shape = &values[i]->type.shape;
        int64_t size = shape->rank ? shape->dims[from_front(shape, axis)] : 1;
        *total = size == PIPPIN_UNKNOWN || *total == PIPPIN_UNKNOWN ? PIPPIN_UNKNOWN : *total + size;
        args[i] = (pippin_arg){"values", values[i]};
    }
    args[count] = (pippin_arg){"axis", pippin_build_int(builder, axis)};
    args[count + 1] = (pippin_arg){"interleave", pippin_build_bool(builder, false)};
    return pippin_build(builder, "concat", type, (pippin_args){args, count + 2});
}

pippin_value *pippin_build_reshape(pippin_builder *builder, pippin_value *x, pippin_shape shape) {
    int32_t sizes[PIPPIN_MAX_RANK];
    for (int axis = 0; axis < shape.rank; axis++) sizes[axis] = (int32_t)shape.dims[axis];
    return pippin_build(builder, "reshape", (pippin_type){pippin_type_of(x).dtype, shape},
                        PIPPIN_ARGS({"x", x}, {"shape", pippin_build_ints(builder, sizes, shape.rank)}));
}

pippin_value *pippin_build_transpose(pippin_builder *builder, pippin_value *x, const int32_t *perm) {
    if (!x) return NULL;
    pippin_type type = x->type;
    for (int axis = 0; axis < type.shape.rank; axis++) type.shape.dims[axis] = x->type.shape.dims[perm[axis]];
    return pippin_build(builder, "transpose", type,
                        PIPPIN_ARGS({"x", x}, {"perm", pippin_build_ints(builder, perm, type.shape.rank)}));
}

pippin_value *pippin_build_expand_dims(pippin_builder *builder, pippin_value *x, int axis) {
    if (!x) return NULL;
    pippin_type type = x->type;
    type.shape.rank++;
    axis = from_front(&type.shape, axis);
    for (int i = type.shape.rank - 1; i > axis; i--) type.shape.dims[i] = type.shape.dims[i - 1];
    type.shape.dims[axis] = 1;
    return pippin_build(builder, "expand_dims", type, PIPPIN_ARGS({"x", x}, {"axes", PIPPIN_INTS(builder, axis)}));
}

pippin_value *pippin_build_slice(pippin_builder *builder, pippin_value *x, int axis, int32_t begin, int32_t end) {
    if (!x) return NULL;
    pippin_type type = x->type;
    size_t rank = (size_t)type.shape.rank;
    int32_t begins[PIPPIN_MAX_RANK] = {0}, ends[PIPPIN_MAX_RANK] = {0}, strides[PIPPIN_MAX_RANK];
    bool open_end[PIPPIN_MAX_RANK], none[PIPPIN_MAX_RANK] = {0};
    for (size_t i = 0; i < rank; i++) strides[i] = open_end[i] = true;
    axis = from_front(&type.shape, axis);
    begins[axis] = begin;
    ends[axis] = end;
    open_end[axis] = false;
    type.shape.dims[axis] = end - begin;
    return pippin_build(builder, "slice_by_index", type,
                        PIPPIN_ARGS({"x", x}, {"begin", pippin_build_ints(builder, begins, rank)},
                                    {"end", pippin_build_ints(builder, ends, rank)},
                                    {"stride", pippin_build_ints(builder, strides, rank)},
                                    {"begin_mask", pippin_build_bools(builder, none, rank)},
                                    {"end_mask", pippin_build_bools(builder, open_end, rank)},
                                    {"squeeze_mask", pippin_build_bools(builder, none, rank)}));
}

pippin_value *pippin_build_size(pippin_builder *builder, pippin_value *x, int axis) {
    if (!x) return NULL;
    pippin_type type = {PIPPIN_INT32, PIPPIN_SHAPE(x->type.shape.rank)};
    pippin_value *shape = pippin_build(builder, "shape", type, PIPPIN_ARGS({"x", x}));
    return pippin_build_gather(builder, shape, pippin_build_int(builder, from_front(&x->type.shape, axis)), 0);
}
