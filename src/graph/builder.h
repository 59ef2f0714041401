/* Adds operations to a function. Running out of memory is sticky: results are NULL from then on, every function
 * accepts them, and the caller checks pippin_builder_status once. Names are not copied. */
#ifndef PIPPIN_GRAPH_BUILDER_H
#define PIPPIN_GRAPH_BUILDER_H

#include "graph/graph.h"

typedef struct {
    pippin_graph *graph;
    pippin_function *function;
    pippin_node *before; /* New nodes go in front of this one; NULL appends. */
    const char *label;   /* Given to new nodes; may be NULL. */
    bool failed;
} pippin_builder;

static inline pippin_status pippin_builder_status(const pippin_builder *builder, pippin_error *err) {
    return builder->failed ? pippin_fail_nomem(err) : PIPPIN_OK;
}

/* Arguments whose value is NULL are left out: PIPPIN_ARGS({"x", x}, {"bias", bias}). */
typedef struct {
    const pippin_arg *items;
    size_t count;
} pippin_args;
#define PIPPIN_ARGS(...)                                                                                               \
    ((pippin_args){(pippin_arg[]){__VA_ARGS__}, sizeof((pippin_arg[]){__VA_ARGS__}) / sizeof(pippin_arg)})

/* A value's type; an empty one for NULL. */
static inline pippin_type pippin_type_of(const pippin_value *value) { return value ? value->type : (pippin_type){0}; }

/* Appends a function to the graph and points the builder at it. Earlier pointers to functions become invalid. */
void pippin_build_function(pippin_builder *builder, const char *name, int opset);
/* An input whose dimensions are unknown where the bounds differ. Its default shape is `lower`. */
pippin_value *pippin_build_input(pippin_builder *builder, const char *name, pippin_dtype dtype, pippin_shape lower,
                                 pippin_shape upper);
pippin_value *pippin_build_state(pippin_builder *builder, const char *name, pippin_dtype dtype, pippin_shape shape);
void pippin_build_output(pippin_builder *builder, const char *name, pippin_value *value);

/* Any op, with the types of its results given. */
pippin_node *pippin_build_node(pippin_builder *builder, const char *op, pippin_args args, const pippin_type *types,
                               size_t type_count);
pippin_value *pippin_build(pippin_builder *builder, const char *op, pippin_type type, pippin_args args);

/* Constants. `data` is not copied, and lives as long as the graph; the others copy. */
pippin_value *pippin_build_constant(pippin_builder *builder, pippin_type type, const void *data);
pippin_value *pippin_build_int(pippin_builder *builder, int32_t value);
pippin_value *pippin_build_ints(pippin_builder *builder, const int32_t *values, size_t count);
pippin_value *pippin_build_indices(pippin_builder *builder, int32_t count); /* 0, 1, 2 and so on. */
pippin_value *pippin_build_bool(pippin_builder *builder, bool value);
pippin_value *pippin_build_bools(pippin_builder *builder, const bool *values, size_t count);
pippin_value *pippin_build_string(pippin_builder *builder, const char *text);
/* `type` is fp16 or fp32. */
pippin_value *pippin_build_floats(pippin_builder *builder, pippin_type type, const float *values);
pippin_value *pippin_build_float(pippin_builder *builder, pippin_dtype dtype, float value);
/* A value of floats as fp16 or fp32: a constant is rounded now, anything else is cast. */
pippin_value *pippin_build_converted(pippin_builder *builder, pippin_value *x, pippin_dtype dtype);
#define PIPPIN_INTS(builder, ...)                                                                                      \
    pippin_build_ints((builder), (int32_t[]){__VA_ARGS__}, sizeof((int32_t[]){__VA_ARGS__}) / sizeof(int32_t))

/* Common ops, with their result types worked out. Axes may be negative. */
pippin_value *pippin_build_unary(pippin_builder *builder, const char *op, pippin_value *x);
pippin_value *pippin_build_binary(pippin_builder *builder, const char *op, pippin_value *x, pippin_value *y);
pippin_value *pippin_build_cast(pippin_builder *builder, pippin_value *x, pippin_dtype dtype);
pippin_value *pippin_build_linear(pippin_builder *builder, pippin_value *x, pippin_value *weight, pippin_value *bias);
pippin_value *pippin_build_gather(pippin_builder *builder, pippin_value *x, pippin_value *indices, int axis);
pippin_value *pippin_build_concat(pippin_builder *builder, pippin_value *const *values, size_t count, int axis);
/* At most one dimension of `shape` is unknown. */
pippin_value *pippin_build_reshape(pippin_builder *builder, pippin_value *x, pippin_shape shape);
pippin_value *pippin_build_transpose(pippin_builder *builder, pippin_value *x, const int32_t *perm);
pippin_value *pippin_build_expand_dims(pippin_builder *builder, pippin_value *x, int axis);
/* Elements `begin` up to `end` of one axis. */
pippin_value *pippin_build_slice(pippin_builder *builder, pippin_value *x, int axis, int32_t begin, int32_t end);
/* The size of one axis while running, as an int32 scalar. */
pippin_value *pippin_build_size(pippin_builder *builder, pippin_value *x, int axis);

#endif
