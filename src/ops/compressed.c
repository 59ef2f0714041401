#include "ops/compressed.h"

#include "weights/quantize.h"

static bool is_matrix(const pippin_shape *shape) {
    if (shape->rank < 2 || !pippin_shape_is_concrete(shape)) return false;
    return shape->dims[0] && shape->dims[1] && pippin_shape_product(shape, 2, shape->rank) == 1;
}

static bool is_plain_float(pippin_dtype dtype) { return dtype >= PIPPIN_FP16 && dtype <= PIPPIN_FP32; }

static bool is_quantized(pippin_dtype dtype) {
    return dtype == PIPPIN_INT4 || dtype == PIPPIN_UINT4 || dtype == PIPPIN_INT8 || dtype == PIPPIN_UINT8;
}

static bool is_numbers(const pippin_value *value) {
    return value && value->data && (is_plain_float(value->type.dtype) || is_quantized(value->type.dtype)) &&
           pippin_shape_is_concrete(&value->type.shape);
}

static size_t count_of(const pippin_value *constant) { return pippin_shape_count(&constant->type.shape); }

/* Whether `value` is a constant of exactly `count` integers, which are then read. */
static bool read_ints(const pippin_value *value, size_t count, int64_t *out) {
    if (!value || !value->data || !pippin_dtype_is_int(value->type.dtype) || count_of(value) != count) return false;
    for (size_t i = 0; i < count; i++) out[i] = pippin_array_int(pippin_value_array(value), i);
    return true;
}

static bool made_by(const pippin_value *value, const char *op) {
    return value && value->producer && value->producer->output_count == 1 && !strcmp(value->producer->op, op);
}

static bool same_shape(const pippin_value *a, const pippin_value *b) {
    return a && b && pippin_shape_equal(&a->type.shape, &b->type.shape);
}

static void set_data(pippin_matrix_source *source, const pippin_value *constant) {
    source->data = pippin_value_array(constant);
    source->mapped = constant->mapped;
}

/* `table` has the matrix's axes, each counting blocks, and then `extra` more. */
static bool set_blocks(const pippin_shape *matrix, const pippin_value *table, int extra, pippin_blocks *out) {
    if (!is_numbers(table) || table->type.shape.rank != matrix->rank + extra) return false;
    const int64_t *counts = table->type.shape.dims;
    for (int axis = 0; axis < matrix->rank; axis++)
        if (counts[axis] < 1 || matrix->dims[axis] % counts[axis]) return false;
    *out = (pippin_blocks){pippin_value_array(table), (size_t)(matrix->dims[0] / counts[0]),
                           (size_t)(matrix->dims[1] / counts[1]), table->mapped};
    return true;
}

pippin_dtype pippin_palette_index_type(size_t entries) {
    for (pippin_dtype dtype = PIPPIN_UINT1; dtype <= PIPPIN_UINT8; dtype++)
        if (entries == (size_t)1 << pippin_dtype_bits(dtype)) return dtype;
    return PIPPIN_DTYPE_NONE;
}

static bool describe_palettized(const pippin_value *value, pippin_matrix_source *out) {
    const pippin_node *node = value->producer;
    const pippin_shape *shape = &value->type.shape;
    const pippin_value *indices = pippin_node_arg(node, "indices"), *lut = pippin_node_arg(node, "lut");
    if (!indices || !indices->data || !is_numbers(lut) || lut->type.dtype != value->type.dtype) return false;
    set_data(out, indices);
    const pippin_value *listed = pippin_node_arg(node, "shape");
    if (!listed)
        return same_shape(indices, value) && set_blocks(shape, lut, 2, &out->palette) &&
               pippin_shape_from_end(&lut->type.shape, 1) == 1 &&
               indices->type.dtype == pippin_palette_index_type((size_t)pippin_shape_from_end(&lut->type.shape, 2));

    /* iOS 16 has one palette, and its indices in plain bytes. */
    pippin_shape given = {shape->rank};
    out->data.dtype = pippin_palette_index_type(count_of(lut));
    out->palette = (pippin_blocks){pippin_value_array(lut), out->rows, out->columns, lut->mapped};
    return read_ints(listed, (size_t)given.rank, given.dims) && pippin_shape_equal(&given, shape) &&
           out->data.dtype != PIPPIN_DTYPE_NONE && indices->type.dtype == PIPPIN_UINT8 &&
           count_of(indices) == pippin_dtype_bytes(out->data.dtype, out->rows * out->columns);
}

static bool describe_blockwise(const pippin_value *value, pippin_matrix_source *out) {
    const pippin_node *node = value->producer;
    const pippin_value *data = pippin_node_arg(node, "data"), *scale = pippin_node_arg(node, "scale");
    const pippin_value *offset = pippin_node_arg(node, "offset");
    if (!same_shape(data, value)) return false;
    if (is_numbers(data))
        set_data(out, data);
    else if (!made_by(data, "constexpr_lut_to_dense") || !describe_palettized(data, out))
        return false;
    if (offset && !(same_shape(offset, scale) && set_blocks(&value->type.shape, offset, 0, &out->offset))) return false;
    return set_blocks(&value->type.shape, scale, 0, &out->scale) && out->scale.array.dtype == value->type.dtype;
}

/* One number for the whole matrix, or one for each index of `axis`. */
static bool set_channels(const pippin_matrix_source *source, const pippin_value *table, int64_t axis,
                         pippin_blocks *out) {
    if (!is_numbers(table)) return false;
    *out = (pippin_blocks){pippin_value_array(table), source->rows, source->columns, table->mapped};
    if (count_of(table) == 1) return true;
    *(axis == 0 ? &out->rows : &out->columns) = 1;
    return axis <= 1 && count_of(table) == (axis == 0 ? source->rows : source->columns);
}

static bool describe_affine(const pippin_value *value, pippin_matrix_source *out) {
    const pippin_node *node = value->producer;
    const pippin_value *data = pippin_node_arg(node, "quantized_data");
    int64_t axis, rank = value->type.shape.rank;
    if (!is_numbers(data) || !same_shape(data, value) || !read_ints(pippin_node_arg(node, "axis"), 1, &axis) ||
        axis < -rank || axis >= rank)
        return false;
    if (axis < 0) axis += rank;
    set_data(out, data);
    return set_channels(out, pippin_node_arg(node, "zero_point"), axis, &out->offset) &&
           set_channels(out, pippin_node_arg(node, "scale"), axis, &out->scale) &&
           out->scale.array.dtype == value->type.dtype;
}

static bool describe_floats(const pippin_value *value, const pippin_value *constant, pippin_matrix_source *out) {
    if (!is_numbers(constant) || !is_plain_float(constant->type.dtype) || !same_shape(constant, value)) return false;
    set_data(out, constant);
    return true;
}

static bool describe_stored(const pippin_value *value, pippin_matrix_source *out) {
    if (!value || !is_plain_float(value->type.dtype) || !is_matrix(&value->type.shape)) return false;
    *out = (pippin_matrix_source){(size_t)value->type.shape.dims[0], (size_t)value->type.shape.dims[1]};
    if (made_by(value, "constexpr_blockwise_shift_scale")) return describe_blockwise(value, out);
    if (made_by(value, "constexpr_affine_dequantize")) return describe_affine(value, out);
    if (made_by(value, "constexpr_lut_to_dense")) return describe_palettized(value, out);
    if (made_by(value, "constexpr_cast"))
        return value->type.dtype == PIPPIN_FP32 &&
               describe_floats(value, pippin_node_arg(value->producer, "source_val"), out);
    if (!made_by(value, "constexpr_quantize")) return describe_floats(value, value, out);

    int64_t format;
    if (!read_ints(pippin_node_arg(value->producer, "format"), 1, &format) || format < 0 ||
        format >= PIPPIN_QUANTIZE_FORMATS)
        return false;
    out->quantize = (pippin_quantize)format;
    return describe_floats(value, pippin_node_arg(value->producer, "x"), out);
}

bool pippin_matrix_source_of(const pippin_value *value, pippin_matrix_source *out) {
    if (!made_by(value, "transpose")) return describe_stored(value, out);
    const pippin_value *stored = pippin_node_arg(value->producer, "x");
    int64_t order[2];
    if (!read_ints(pippin_node_arg(value->producer, "perm"), 2, order) || (order[0] != 1 && order[0] != -1) ||
        (order[1] != 0 && order[1] != -2) || !describe_stored(stored, out) || stored->type.shape.rank != 2)
        return false;
    size_t rows = out->columns;
    out->columns = out->rows;
    out->rows = rows;
    out->transposed = true;
    return pippin_dtype_is_float(value->type.dtype) &&
           pippin_shape_equal(&value->type.shape, &PIPPIN_SHAPE((int64_t)out->rows, (int64_t)out->columns));
}
