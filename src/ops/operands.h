/* Checks that many ops make of their operands. `param` indexes the op's parameters, whose names the messages use. */
#ifndef PIPPIN_OPS_OPERANDS_H
#define PIPPIN_OPS_OPERANDS_H

#include "ops/op.h"

/* Kinds of parameter that many ops have. `infer` may read them all. */
enum {
    PIPPIN_PARAM_SIZES = PIPPIN_PARAM_INT | PIPPIN_PARAM_EARLY, /* A vector, such as axes or a shape. */
    PIPPIN_INT_SETTING = PIPPIN_PARAM_INT | PIPPIN_PARAM_SETTING,
    PIPPIN_BOOL_SETTING = PIPPIN_PARAM_BOOL | PIPPIN_PARAM_SETTING,
    PIPPIN_STRING_SETTING = PIPPIN_PARAM_STRING | PIPPIN_PARAM_SETTING,
    PIPPIN_ONE_SIZE = PIPPIN_PARAM_SIZES | PIPPIN_PARAM_SCALAR,
    PIPPIN_OPTIONAL_SIZES = PIPPIN_PARAM_SIZES | PIPPIN_PARAM_OPTIONAL
};

/* An element of any type, for ops that only move elements. */
typedef uint32_t __attribute__((may_alias)) pippin_word;
static inline pippin_word *pippin_words(const pippin_tensor *tensor) { return tensor->data; }

/* Unlike memcpy, this accepts the NULL that an empty tensor may hold. */
static inline void pippin_copy_words(pippin_word *to, size_t to_offset, const pippin_word *from, size_t from_offset,
                                     size_t count) {
    if (count == 1) to[to_offset] = from[from_offset];
    if (count > 1) memcpy(to + to_offset, from + from_offset, count * sizeof *to);
}

static inline void pippin_fill_words(pippin_word *to, pippin_word value, size_t count) {
    for (size_t i = 0; i < count; i++) to[i] = value;
}

/* Truncates and saturates; NaN becomes 0. */
static inline int32_t pippin_truncate(double value) {
    return value >= INT32_MAX ? INT32_MAX : value > INT32_MIN ? (int32_t)value : value < 0 ? INT32_MIN : 0;
}

/* A scalar parameter of any type, or else `fallback`, as an element of `result`. */
pippin_word pippin_word_for(const pippin_tensor *result, const pippin_tensor *scalar, int32_t fallback);

/* An entry of an integer vector that may have been left out. */
static inline int32_t pippin_entry_or(const pippin_tensor *vector, int index, int32_t fallback) {
    return vector ? pippin_ints(vector)[index] : fallback;
}

/* A double holds any element exactly. */
static inline double pippin_number_at(const pippin_tensor *tensor, size_t index) {
    return pippin_is_float(tensor) ? (double)pippin_floats(tensor)[index] : (double)pippin_ints(tensor)[index];
}

/* A shape below the highest rank, with a new axis. */
pippin_shape pippin_with_axis(const pippin_shape *shape, int axis, size_t size);

/* A tensor as [outer, size, inner] around one axis. */
typedef struct {
    size_t outer, size, inner;
} pippin_around;

static inline pippin_around pippin_around_axis(const pippin_shape *shape, int axis) {
    return (pippin_around){.outer = pippin_shape_product(shape, 0, axis),
                           .size = (size_t)shape->dims[axis],
                           .inner = pippin_shape_product(shape, axis + 1, shape->rank)};
}

/* An axis that may count from the end, once it has been checked. */
static inline int pippin_axis_or(const pippin_tensor *axis, int fallback, int rank) {
    int32_t value = pippin_int_or(axis, fallback);
    return value < 0 ? value + rank : value;
}

pippin_status pippin_check_axis(const pippin_op_call *call, int32_t axis, int rank);
/* A bit for each of the distinct axes in `axes`; all `rank` bits when that is NULL. */
pippin_status pippin_axis_set(const pippin_op_call *call, const pippin_tensor *axes, int rank, unsigned *out);
/* These pass for an operand that was left out. */
pippin_status pippin_check_rank(const pippin_op_call *call, int param, int lowest, int highest);
pippin_status pippin_check_length(const pippin_op_call *call, int param, size_t length);
pippin_status pippin_check_shape(const pippin_op_call *call, int param, const pippin_shape *shape);
/* The dimensions that an integer vector lists, which may be negative. */
pippin_status pippin_read_shape(const pippin_op_call *call, int param, pippin_shape *out);
/* The place of a string among `names`, which end in NULL; 0 when it was left out. */
pippin_status pippin_read_choice(const pippin_op_call *call, int param, const char *const *names, int *out);

/* Both hold floats, or both hold integers or bools. */
pippin_status pippin_check_same_kind(const pippin_op_call *call, const pippin_tensor *a, const pippin_tensor *b);
/* Sets the shape of a result, which has to be declared with floats or without as `floats` says. */
pippin_status pippin_set_result(pippin_op_call *call, size_t result, bool floats, const pippin_shape *shape);
/* The first result holds the first operand's kind of element. */
static inline pippin_status pippin_set_result_shape(pippin_op_call *call, const pippin_shape *shape) {
    return pippin_set_result(call, 0, pippin_is_float(call->in[0]), shape);
}
/* Asks for scratch that holds a tensor of this shape, unless it is too large. */
pippin_status pippin_ask_scratch(pippin_op_call *call, const pippin_shape *shape);
/* An `infer` for a result that is like the first operand. */
pippin_status pippin_infer_like_first(pippin_op_call *call);

#endif
