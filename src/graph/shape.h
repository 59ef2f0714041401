/* Shapes and types of values. */
#ifndef PIPPIN_GRAPH_SHAPE_H
#define PIPPIN_GRAPH_SHAPE_H

#include "base/dtype.h"

enum { PIPPIN_MAX_RANK = 8, PIPPIN_UNKNOWN = -1 };
#define PIPPIN_MAX_ELEMENTS ((int64_t)1 << 36)

typedef struct {
    int rank;
    int64_t dims[PIPPIN_MAX_RANK]; /* PIPPIN_UNKNOWN in a graph's flexible types; never while running. */
} pippin_shape;

#define PIPPIN_SHAPE(...) ((pippin_shape){sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})

typedef struct {
    pippin_dtype dtype;
    pippin_shape shape;
    bool state;    /* A state that wraps such a tensor. */
    bool any_rank; /* Only running tells the rank, and `shape` is empty. */
} pippin_type;

/* The product of the dimensions from `begin` up to `end`, of a shape that has passed pippin_shape_is_concrete. */
static inline size_t pippin_shape_product(const pippin_shape *shape, int begin, int end) {
    size_t product = 1;
    for (int axis = begin; axis < end; axis++) product *= (size_t)shape->dims[axis];
    return product;
}
static inline size_t pippin_shape_count(const pippin_shape *shape) {
    return pippin_shape_product(shape, 0, shape->rank);
}
/* The n-th dimension from the end, the last being 1. Missing ones are 1, as in broadcasting. */
static inline int64_t pippin_shape_from_end(const pippin_shape *shape, int n) {
    return n <= shape->rank ? shape->dims[shape->rank - n] : 1;
}

/* No dimension is negative or unknown, and those that are not zero multiply to at most PIPPIN_MAX_ELEMENTS. */
bool pippin_shape_is_concrete(const pippin_shape *shape);
bool pippin_shape_equal(const pippin_shape *a, const pippin_shape *b);
/* Equal wherever both are known. */
bool pippin_shape_compatible(const pippin_shape *a, const pippin_shape *b);
/* As NumPy does, unknown dimensions included. `out` may be an operand. */
bool pippin_shape_broadcast(const pippin_shape *a, const pippin_shape *b, pippin_shape *out);

/* "[1, ?, 64]", for messages: pass `pippin_shape_format(&shape).text`. */
typedef struct {
    char text[24 * PIPPIN_MAX_RANK];
} pippin_shape_text;
pippin_shape_text pippin_shape_format(const pippin_shape *shape);

#endif
