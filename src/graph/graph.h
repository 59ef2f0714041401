/* The one intermediate form: MIL's functions, operations and values, plus composites under their own op names.
 * It knows no op's meaning. Everything in a graph lives in its arena. */
#ifndef PIPPIN_GRAPH_GRAPH_H
#define PIPPIN_GRAPH_GRAPH_H

#include "base/arena.h"
#include "base/mapping.h"
#include "graph/shape.h"

typedef struct pippin_node pippin_node;
typedef struct pippin_function pippin_function;

/* A function's input, a node's output or a constant. Constants belong to no node: a file's `const` ops exist only in
 * its reader and writer. */
typedef struct pippin_value {
    const char *name; /* May be NULL. */
    pippin_type type;
    uint32_t id;           /* Below the graph's value_count, for side tables. */
    pippin_node *producer; /* NULL for inputs and constants. */
    const void *data;      /* A constant's elements, all of them, as base/dtype.h stores the type; else NULL. */
    bool mapped;           /* `data` lies in one of the graph's files, or in its scratch. */
    struct pippin_value *replacement; /* Set by a rewrite rule; see graph/rewrite.h. */
} pippin_value;

/* A tuple, such as concat's `values`, is several arguments in a row under one name. */
typedef struct {
    const char *name;
    pippin_value *value;
} pippin_arg;

struct pippin_node {
    const char *op;
    const char *label; /* For messages; may be NULL. */
    pippin_arg *args;  /* Also the parameters that iOS 16's constexpr ops keep as attributes. */
    size_t arg_count;
    pippin_value **outputs;
    size_t output_count;
    pippin_node *previous, *next;
    pippin_function *blocks; /* See graph/blocks.h. */
    size_t block_count;
};

/* What a feature is to Core ML's callers. Inside it is always a tensor: an image is [1, channels, height, width], a
 * class is its index among the labels, and a dictionary of probabilities is a vector in their order. */
typedef enum {
    PIPPIN_AS_ARRAY,
    PIPPIN_AS_GRAYSCALE,
    PIPPIN_AS_GRAYSCALE_FP16,
    PIPPIN_AS_RGB,
    PIPPIN_AS_BGR,
    PIPPIN_AS_CLASS,
    PIPPIN_AS_PROBABILITIES
} pippin_presentation;

/* An input, state or output, as callers see it. */
typedef struct {
    const char *name;
    pippin_value *value;         /* Passes may point an output at another value; the rest of this stays. */
    pippin_dtype dtype;          /* As described. */
    pippin_shape shape;          /* The default. Rank 0 for an output whose shape is not described. */
    pippin_shape lower, upper;   /* Inclusive; both are `shape` when it is fixed. PIPPIN_UNKNOWN: no upper bound. */
    bool ranged;                 /* Described by ranges. */
    const pippin_shape *choices; /* Enumerated shapes, which `lower` and `upper` then enclose. */
    size_t choice_count;
    bool optional;
    double filler; /* Every element of an optional input that is left out. */
    pippin_presentation presentation;
    const pippin_value *labels; /* A classifier's: a constant vector of strings or integers. */
} pippin_feature;

typedef struct {
    pippin_feature *items;
    size_t count;
} pippin_features;

struct pippin_function {
    const char *name;
    int opset; /* By iOS version: 15 for CoreML5, up to 18 for CoreML8 and 26 for CoreML9. */
    pippin_features inputs, states, outputs;
    pippin_node *first, *last; /* In the order of execution. */
};

typedef struct {
    const char *key, *value;
} pippin_metadata;

typedef struct {
    pippin_arena arena;
    const char *path;  /* Where it came from, for messages; may be NULL. */
    int specification; /* Core ML's version number. */
    pippin_function *functions;
    size_t function_count, default_function;
    pippin_metadata *metadata; /* The user-defined entries. */
    size_t metadata_count;
    const char *description, *author, *license, *version; /* Each may be NULL. */
    uint32_t value_count;
    pippin_mapping *files;
    pippin_mapping *scratch; /* Constants that were computed at load. They are in none of `files`. */
} pippin_graph;

pippin_status pippin_graph_create(pippin_graph **out, pippin_error *err);
void pippin_graph_destroy(pippin_graph *graph);
/* Maps a file for as long as the graph lives, so that constants can point into it. One path is mapped once. */
pippin_status pippin_graph_map_file(pippin_graph *graph, const char *path, pippin_bytes *out, pippin_error *err);
/* A copy of `count` items in the arena, with room for `more`. NULL when out of memory. */
void *pippin_graph_extend(pippin_graph *graph, const void *items, size_t count, size_t more, size_t size);

/* Look-ups give NULL when there is no such thing. A NULL name means the default function. */
pippin_function *pippin_graph_function(const pippin_graph *graph, const char *name);
const char *pippin_graph_metadata(const pippin_graph *graph, const char *key);
pippin_feature *pippin_features_find(const pippin_features *features, const char *name);
pippin_value *pippin_node_arg(const pippin_node *node, const char *name); /* The first of a tuple. Accepts NULL. */
const char *pippin_node_label(const pippin_node *node);                   /* Never NULL. */

/* Copies both strings, and replaces an entry with the same key. False when out of memory. */
bool pippin_graph_set_metadata(pippin_graph *graph, const char *key, const char *value);

/* For readers; others use graph/builder.h. NULL when out of memory. The new node's arrays are zeroed. */
pippin_value *pippin_value_create(pippin_graph *graph, pippin_type type);
pippin_node *pippin_node_create(pippin_graph *graph, const char *op, size_t arg_count, size_t output_count);
void pippin_node_insert(pippin_function *function, pippin_node *node, pippin_node *before); /* NULL: at the end. */
void pippin_node_remove(pippin_function *function, pippin_node *node);

static inline pippin_array pippin_value_array(const pippin_value *constant) {
    return (pippin_array){constant->type.dtype, constant->data};
}

#endif
