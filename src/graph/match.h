/* Pieces of patterns. Every function accepts NULL for a value or node and then does not match, so they chain. */
#ifndef PIPPIN_GRAPH_MATCH_H
#define PIPPIN_GRAPH_MATCH_H

#include "graph/graph.h"

/* The node that made `value`, if it is an `op`. */
pippin_node *pippin_match(const pippin_value *value, const char *op);
/* The operand `x` of that node. */
pippin_value *pippin_match_unary(const pippin_value *value, const char *op);
/* Of a node's operands `x` and `y`, the one that an `op` made; `other` gets the other. */
pippin_node *pippin_match_either(const pippin_node *node, const char *op, pippin_value **other);
/* How many operands a concat has that does not interleave, and its axis. 0 for more than `most`. */
size_t pippin_match_parts(const pippin_node *concat, pippin_value **parts, size_t most, int *axis);
/* The two operands of a concat along the last axis. */
bool pippin_match_halves(const pippin_node *concat, pippin_value *parts[2]);

/* A constant of one element. */
bool pippin_match_number(const pippin_value *value, double *out);
/* The other operand of an `op` that has such a constant on either side. */
pippin_value *pippin_match_with_number(const pippin_value *value, const char *op, double *number);
/* Whether a scalar parameter is constant and equal to `wanted`; when left out it is `fallback`. */
bool pippin_match_setting(const pippin_node *node, const char *name, double fallback, double wanted);
/* The x of x^2. */
pippin_value *pippin_match_square(const pippin_value *value);
/* The one axis that the parameter names, of a value of this rank, counted from the front. */
bool pippin_match_axis(const pippin_node *node, const char *name, int rank, int *axis);
/* Whether the parameter names exactly the last axis of a value of this rank. */
bool pippin_match_last_axis(const pippin_node *node, const char *name, int rank);
/* The operand of a reduction over the last axis that keeps it. */
pippin_value *pippin_match_row_reduction(const pippin_value *value, const char *op);

/* What is known of a short vector of sizes or flags before anything runs. */
typedef struct {
    int count;
    int64_t items[PIPPIN_MAX_RANK];
    bool known[PIPPIN_MAX_RANK];
} pippin_known_ints;

/* Follows the arithmetic that exporters do on shapes. False when not even the length is known. */
bool pippin_match_ints(const pippin_value *value, pippin_known_ints *out);
/* The operand of a transpose and its permutation, made non-negative. */
pippin_value *pippin_match_transpose(const pippin_value *value, int32_t perm[PIPPIN_MAX_RANK]);

/* One axis of a slice with stride 1. A known bound is clamped to the axis, when that has a known size. */
typedef struct {
    bool begin_known, end_known, squeezed;
    bool whole;
    int64_t begin, end;
} pippin_axis_range;

/* Reads the bounds of a node with slice_by_index's parameters, applied to a value of this shape. */
bool pippin_match_slice(const pippin_node *node, const pippin_shape *shape, pippin_axis_range ranges[PIPPIN_MAX_RANK]);
/* The operand of a slice or split that takes elements `begin` up to `end` of the last axis, and all of the others. */
pippin_value *pippin_match_columns(const pippin_value *value, int64_t *begin, int64_t *end);

#endif
