#include "formats/mil_value.h"

#include <inttypes.h>

#include "formats/schema.h"

static bool has_any_rank(pippin_proto tensor) {
    for (pippin_proto rest = tensor, item; pippin_proto_next(&rest, PB_TENSOR_DIMENSION, &item);)
        if (pippin_proto_int(pippin_proto_child(item, PB_DIMENSION_UNKNOWN), PB_UNKNOWN_VARIADIC)) return true;
    return pippin_proto_int(tensor, PB_TENSOR_RANK) < 0;
}

static pippin_status read_dimensions(pippin_proto tensor, pippin_shape *out, pippin_error *err) {
    int64_t rank = pippin_proto_int(tensor, PB_TENSOR_RANK);
    if (rank > PIPPIN_MAX_RANK - out->rank)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "rank %" PRId64 " is past the limit of %d", rank, PIPPIN_MAX_RANK);
    size_t count = pippin_proto_count(tensor, PB_TENSOR_DIMENSION);
    if (count != (size_t)rank)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "a tensor of rank %" PRId64 " has %zu dimensions", rank, count);
    pippin_shape known = {0};
    for (pippin_proto item, content; pippin_proto_next(&tensor, PB_TENSOR_DIMENSION, &item);) {
        int64_t size = PIPPIN_UNKNOWN;
        if (pippin_proto_find(item, PB_DIMENSION_CONSTANT, &content))
            size = known.dims[known.rank++] = pippin_proto_int(content, PB_CONSTANT_SIZE);
        out->dims[out->rank++] = size;
    }
    if (pippin_shape_is_concrete(&known)) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "the shape %s is negative or too large", pippin_shape_format(out).text);
}

pippin_status pippin_mil_read_type(pippin_proto message, pippin_type *out, pippin_error *err) {
    static const char *const others[] = {
        [PB_TYPE_LIST] = "nested lists", [PB_TYPE_TUPLE] = "tuples", [PB_TYPE_DICTIONARY] = "dictionaries"};
    pippin_proto content;
    uint32_t kind = pippin_proto_choice(message, UINT32_MAX, &content);
    *out = (pippin_type){.state = kind == PB_TYPE_STATE};
    if (out->state) kind = pippin_proto_choice(pippin_proto_child(content, PB_STATE_WRAPPED), UINT32_MAX, &content);
    if (kind == PB_TYPE_LIST && !out->state) { /* A list is a tensor with one more axis, in front. */
        out->shape = PIPPIN_SHAPE(PIPPIN_UNKNOWN);
        kind = pippin_proto_choice(pippin_proto_child(content, PB_LIST_ELEMENT), UINT32_MAX, &content);
    }
    if (kind < PIPPIN_COUNT(others) && others[kind])
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "%s are not supported, only tensors", others[kind]);
    if (kind != PB_TYPE_TENSOR) return pippin_fail(err, PIPPIN_ERR_FORMAT, "a value's type is missing or no tensor");
    int64_t code = pippin_proto_int(content, PB_TENSOR_DTYPE);
    if (!(out->dtype = pippin_dtype_from_code(PIPPIN_NUMBERING_MIL, code)))
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "element type number %" PRId64 " is not supported", code);
    if (!(out->any_rank = has_any_rank(content))) return read_dimensions(content, &out->shape, err);
    if (!out->state && !out->shape.rank) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "states and lists of unknown rank are not supported");
}

static pippin_status check_size(const pippin_type *type, size_t needed, size_t stored, const char *unit,
                                pippin_error *err) {
    if (needed == stored) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s %s takes %zu %s, but %zu are stored", pippin_dtype_name(type->dtype),
                       pippin_shape_format(&type->shape).text, needed, unit, stored);
}

static pippin_status read_bytes(pippin_arena *arena, pippin_proto list, pippin_value *constant, pippin_error *err) {
    const pippin_type *type = &constant->type;
    pippin_bytes bytes = pippin_proto_child(list, PB_ITEMS).bytes;
    PIPPIN_TRY(
        check_size(type, pippin_dtype_bytes(type->dtype, pippin_shape_count(&type->shape)), bytes.size, "bytes", err));
    constant->data = pippin_arena_copy(arena, bytes.data, bytes.size);
    return constant->data ? PIPPIN_OK : pippin_fail_nomem(err);
}

static pippin_status read_strings(pippin_arena *arena, pippin_proto list, pippin_value *constant, pippin_error *err) {
    size_t count = pippin_proto_count(list, PB_ITEMS);
    PIPPIN_TRY(check_size(&constant->type, pippin_shape_count(&constant->type.shape), count, "elements", err));
    const char **texts = pippin_arena_new(arena, const char *, count);
    if (!(constant->data = texts)) return pippin_fail_nomem(err);
    for (pippin_proto item; pippin_proto_next(&list, PB_ITEMS, &item);)
        PIPPIN_TRY(pippin_proto_text(arena, item, texts++, err));
    return PIPPIN_OK;
}

static pippin_status read_numbers(pippin_arena *arena, pippin_proto list, pippin_value *constant, pippin_error *err) {
    pippin_dtype dtype = constant->type.dtype;
    pippin_wire wire = dtype == PIPPIN_FP32   ? PIPPIN_WIRE_FIXED32
                       : dtype == PIPPIN_FP64 ? PIPPIN_WIRE_FIXED64
                                              : PIPPIN_WIRE_VARINT;
    pippin_proto_numbers numbers = {.rest = list, .number = PB_ITEMS, .wire = wire}, counted = numbers;
    size_t count = 0, width = pippin_dtype_bits(dtype) / 8;
    uint64_t bits;
    while (pippin_proto_next_number(&counted, &bits)) count++;
    PIPPIN_TRY(check_size(&constant->type, pippin_shape_count(&constant->type.shape), count, "elements", err));
    uint8_t *element = pippin_arena_alloc(arena, count, width);
    if (!(constant->data = element)) return pippin_fail_nomem(err);
    for (; pippin_proto_next_number(&numbers, &bits); element += width) {
        if (dtype == PIPPIN_BOOL) bits = bits != 0;
        memcpy(element, &bits, width);
    }
    return PIPPIN_OK;
}

/* Writers other than coremltools put any number in `bytes`, and any whole-byte integer in `ints`. */
static bool field_can_hold(uint32_t field, pippin_dtype dtype) {
    if (field == PB_ELEMENTS_BYTES) return pippin_dtype_is_int(dtype) || pippin_dtype_is_float(dtype);
    if (field == PB_ELEMENTS_INTS) return pippin_dtype_is_int(dtype) && pippin_dtype_bits(dtype) >= 8;
    return field == pippin_dtype_immediate_field(dtype);
}

static pippin_status read_immediate(pippin_arena *arena, pippin_proto immediate, pippin_value *constant,
                                    pippin_error *err) {
    pippin_dtype dtype = constant->type.dtype;
    pippin_proto list;
    uint32_t field = pippin_proto_choice(pippin_proto_child(immediate, PB_IMMEDIATE_TENSOR), UINT32_MAX, &list);
    if (!list.bytes.size) field = pippin_dtype_immediate_field(dtype);
    if (!field_can_hold(field, dtype))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "a constant of %s holds elements of another type",
                           pippin_dtype_name(dtype));
    if (field == PB_ELEMENTS_BYTES) return read_bytes(arena, list, constant, err);
    return (field == PB_ELEMENTS_STRINGS ? read_strings : read_numbers)(arena, list, constant, err);
}

/* A classifier's labels. */
static pippin_status read_list(pippin_graph *graph, pippin_proto list, pippin_type type, pippin_value **out,
                               pippin_error *err) {
    if (type.shape.rank != 1 || pippin_dtype_bits(type.dtype) % 8)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "a constant list can only hold numbers or strings");
    size_t count = pippin_proto_count(list, PB_ITEMS);
    size_t size = type.dtype == PIPPIN_STRING ? sizeof(const char *) : pippin_dtype_bytes(type.dtype, 1);
    type.shape.dims[0] = (int64_t)count;
    char *next = pippin_arena_alloc(&graph->arena, count, size);
    if (!next || !(*out = pippin_value_create(graph, type))) return pippin_fail_nomem(err);
    (*out)->data = next;
    for (pippin_proto item; pippin_proto_next(&list, PB_ITEMS, &item); next += size) {
        pippin_value element = {.type = {type.dtype}};
        PIPPIN_TRY(read_immediate(&graph->arena, pippin_proto_child(item, PB_VALUE_IMMEDIATE), &element, err));
        memcpy(next, element.data, size);
    }
    return PIPPIN_OK;
}

pippin_status pippin_mil_read_constant(pippin_blobs *blobs, pippin_proto message, pippin_value **out,
                                       pippin_error *err) {
    pippin_type type;
    PIPPIN_TRY(pippin_mil_read_type(pippin_proto_child(message, PB_VALUE_TYPE), &type, err));
    pippin_proto list;
    if (!type.state && pippin_proto_find(pippin_proto_child(message, PB_VALUE_IMMEDIATE), PB_IMMEDIATE_LIST, &list))
        return read_list(blobs->graph, list, type, out, err);
    if (type.state || type.any_rank || !pippin_shape_is_concrete(&type.shape))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "a constant must be a tensor of known shape");
    if (!(*out = pippin_value_create(blobs->graph, type))) return pippin_fail_nomem(err);
    pippin_proto blob;
    if (!pippin_proto_find(message, PB_VALUE_BLOB, &blob))
        return read_immediate(&blobs->graph->arena, pippin_proto_child(message, PB_VALUE_IMMEDIATE), *out, err);
    return pippin_blobs_attach(blobs, pippin_proto_child(blob, PB_BLOB_FILE).bytes,
                               (uint64_t)pippin_proto_int(blob, PB_BLOB_OFFSET), *out, err);
}

pippin_proto pippin_mil_string(pippin_proto message) {
    static const uint32_t path[] = {PB_VALUE_IMMEDIATE, PB_IMMEDIATE_TENSOR, PB_ELEMENTS_STRINGS, PB_ITEMS};
    for (size_t i = 0; i < PIPPIN_COUNT(path); i++) message = pippin_proto_child(message, path[i]);
    return message;
}
