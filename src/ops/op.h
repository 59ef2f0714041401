/* All that the passes and the executor know of an op.
 *
 * While running, a tensor is dense and row-major, and every element is 4 bytes: a float for any floating type, an
 * int32_t for integers and bools. So layout ops need one loop for all types, and `dtype` is only what the graph
 * declared. Strings, states and PIPPIN_PARAM_STORED constants keep the layout of base/dtype.h. */
#ifndef PIPPIN_OPS_OP_H
#define PIPPIN_OPS_OP_H

#include "graph/builder.h"
#include "weights/matrix.h"

enum {
    PIPPIN_MAX_PARAMS = 17, /* lstm has the most. */
    PIPPIN_MAX_BATCH = 64   /* Sequences in one pass. */
};

/* A KV cache in pages. Each holds PIPPIN_PAGE_TOKENS slots of the state, laid out as the whole state would be. */
typedef struct {
    void *const *pages;
    size_t offset;     /* Of this state in a page, in bytes. */
    size_t begin, end; /* The slots that may be written. Other pages may be another sequence's too. */
} pippin_paged_state;

typedef struct {
    pippin_dtype dtype;
    pippin_shape shape;
    void *data;
    const pippin_matrix *matrix;     /* In place of `data`, for a weight given to a PIPPIN_PARAM_MATRIX. */
    const pippin_paged_state *paged; /* Likewise, for a state that only PIPPIN_OP_PAGED ops take. */
} pippin_tensor;

enum {
    /* The kinds of element that a parameter takes; checked at load. */
    PIPPIN_PARAM_FLOAT = 1 << 0,
    PIPPIN_PARAM_INT = 1 << 1,
    PIPPIN_PARAM_BOOL = 1 << 2,
    PIPPIN_PARAM_STRING = 1 << 3,
    PIPPIN_PARAM_NUMBER = PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_INT,
    PIPPIN_PARAM_ANY = PIPPIN_PARAM_NUMBER | PIPPIN_PARAM_BOOL,

    PIPPIN_PARAM_OPTIONAL = 1 << 4,
    PIPPIN_PARAM_TUPLE = 1 << 5,      /* Any number of values. */
    PIPPIN_PARAM_SCALAR = 1 << 6,     /* Holds exactly one element; the executor checks. */
    PIPPIN_PARAM_EARLY = 1 << 7,      /* `infer` reads its elements, and may read no others. */
    PIPPIN_PARAM_SHAPE_ONLY = 1 << 8, /* Nothing reads its elements. */
    PIPPIN_PARAM_STATE = 1 << 9,      /* A state, read and written in place. */
    PIPPIN_PARAM_STORED = 1 << 10,    /* A constant, or a constexpr op's result, in its stored layout. */
    /* A weight of rank 2 (or with trailing dimensions of 1), constant or compressed, arrives as `matrix`. TABLE is the
     * same for an op that only reads rows, and holds only while the op's `axis` and `batch_dims` are 0. */
    PIPPIN_PARAM_MATRIX = 1 << 11,
    PIPPIN_PARAM_TABLE = 1 << 12,
    /* Aligned from the right with the result, whose rows each read the same row of it (or its only one, by
     * broadcasting). See `inner_axes`. */
    PIPPIN_PARAM_ROWS = 1 << 13,
    PIPPIN_PARAM_SELECTS = 1 << 14, /* `demand` reads its elements. */
    PIPPIN_PARAM_ADAPTS = 1 << 15,  /* A constant is converted to the result's kind: floats, or integers. */

    PIPPIN_PARAM_SETTING = PIPPIN_PARAM_OPTIONAL | PIPPIN_PARAM_SCALAR | PIPPIN_PARAM_EARLY
};

typedef struct {
    const char *name;
    unsigned flags;
} pippin_param;

enum {
    PIPPIN_OP_VIEW = 1 << 0,      /* The result is the first parameter's memory under another shape; no `run`. */
    PIPPIN_OP_WRITES = 1 << 1,    /* It changes a state. */
    PIPPIN_OP_CONSTEXPR = 1 << 2, /* It decompresses a weight. */
    PIPPIN_OP_COMPOSITE = 1 << 3, /* It is not MIL's. */
    PIPPIN_OP_SHRINKS = 1 << 4,   /* `infer` gives a bound, and `run` lowers the shape to what the data gave. */
    PIPPIN_OP_VOLATILE = 1 << 5,  /* Two runs may differ, so it is neither folded nor merged. */
    PIPPIN_OP_PAGED = 1 << 6,     /* Its states may lie in pages. */
    PIPPIN_OP_BLOCKS = 1 << 7     /* It has two nested blocks, which the executor runs in place of `run`. */
};

typedef struct pippin_op_def pippin_op_def;

/* One op with its operands. */
typedef struct {
    const pippin_op_def *def;
    const pippin_node *node;
    int opset;
    const pippin_tensor *in[PIPPIN_MAX_PARAMS]; /* In the order of def->params; NULL when left out. */
    const pippin_tensor **tuple;                /* The members of all tuples, in the node's order. */
    size_t tuple_count;
    pippin_tensor *out; /* With their declared `dtype` set. */
    size_t out_count;
    size_t scratch_size;   /* `infer` may ask for working memory, */
    void *scratch;         /* which `run` finds here, aligned to 64 and never NULL. */
    const uint8_t *wanted; /* For an op with `demand`: a flag for each row, or NULL for all. */
    const pippin_compute *compute;
    bool adds_masks;   /* A finite mask entry is added to its score, as in MIL, however low it is. */
    pippin_error *err; /* The executor adds the op's name to a message. */
} pippin_op_call;

/* Rows of the first parameter and of each result, from one call or from several. */
typedef struct {
    size_t count;
    const float *const *in;
    float *const *const *out;
} pippin_row_batch;

/* Through this, `demand` names the rows that it reads. */
typedef struct pippin_demand pippin_demand;
struct pippin_demand {
    /* Flags to set for a parameter seen as `rows` equal runs of memory; NULL when all of it is wanted anyway.
     * A parameter that is never asked for is wanted whole. */
    uint8_t *(*rows)(pippin_demand *demand, int param, size_t rows);
};

struct pippin_op_def {
    const char *name;
    pippin_param params[PIPPIN_MAX_PARAMS];
    unsigned flags;
    /* The number of results: 0 means one, or none for PIPPIN_OP_WRITES; -1 any, which `infer` then checks. */
    int outputs;
    const void *variant; /* For ops that share their functions. */

    /* Checks the shapes, and that operands and results agree in being floats or not, and sets the results' shapes.
     * The executor then checks those against PIPPIN_MAX_ELEMENTS. It runs on every call, so it is cheap. */
    pippin_status (*infer)(pippin_op_call *call);
    /* Computes, and never allocates. It fails only on data, such as an index out of range. */
    pippin_status (*run)(pippin_op_call *call);
    /* Optional: the calls of several sequences in one parallel loop. The first has the scratch for all, as much as the
     * most that any asked for. */
    pippin_status (*run_calls)(pippin_op_call *const *calls, size_t count);

    /* For an op with PIPPIN_PARAM_ROWS: how many trailing axes of the result it treats as a whole. The executor may
     * cut any axis before those, and run the wanted pieces only. */
    int inner_axes;
    /* For an op that reads rows other than its own: marks those that `call->wanted` needs. Its own rows lie along the
     * axis before its `inner_axes`. */
    void (*demand)(const pippin_op_call *call, pippin_demand *demand);
    /* In place of `run` when all its PIPPIN_PARAM_MATRIX are weights and the other operands but the first are constant:
     * one pass over the weights for any rows. */
    size_t (*batch_scratch)(const pippin_op_call *call, size_t rows);
    void (*run_batch)(const pippin_op_call *call, const pippin_row_batch *rows);
    /* For an op whose further results are a recurrent state: after `run`, with its operands still there and fresh
     * scratch, writes those results again as the first `rows` rows alone would have left them. */
    void (*replay)(const pippin_op_call *call, size_t rows);

    /* A composite's two directions, as rewrite rules (graph/rewrite.h). `fuse` is shown every node, and replaces the
     * last one of its pattern. `lower` spells one of its own nodes in MIL ops that are safe in true fp16. */
    void (*fuse)(pippin_builder *builder, pippin_node *node);
    void (*lower)(pippin_builder *builder, pippin_node *node);
};

/* A family's file ends with one of these, which ops/registry.c lists. */
typedef struct {
    const pippin_op_def *ops;
    size_t count;
} pippin_op_family;

const pippin_op_def *pippin_op_find(const char *name);                        /* NULL when unknown. */
const pippin_op_family *pippin_op_family_at(size_t index, const char **name); /* NULL past the last. */
/* The position of an argument among the op's parameters, or -1. */
int pippin_op_param(const pippin_op_def *def, const char *name);
/* Finds a node's op, and checks its arguments and the number of its results. */
pippin_status pippin_op_check(const pippin_node *node, const pippin_op_def **out, pippin_error *err);
/* Puts the op's name in front of a message. */
#define pippin_op_blame(err, status, node)                                                                             \
    pippin_error_prefix((err), (status), "operation '%s' (%s)", pippin_node_label(node), (node)->op)

static inline float *pippin_floats(const pippin_tensor *tensor) { return tensor->data; }
static inline int32_t *pippin_ints(const pippin_tensor *tensor) { return tensor->data; }
static inline size_t pippin_count(const pippin_tensor *tensor) { return pippin_shape_count(&tensor->shape); }
static inline bool pippin_is_float(const pippin_tensor *tensor) { return pippin_dtype_is_float(tensor->dtype); }

/* Scalar parameters that may have been left out. */
static inline int32_t pippin_int_or(const pippin_tensor *tensor, int32_t fallback) {
    return tensor ? *pippin_ints(tensor) : fallback;
}
static inline float pippin_float_or(const pippin_tensor *tensor, float fallback) {
    return !tensor ? fallback : pippin_is_float(tensor) ? *pippin_floats(tensor) : (float)*pippin_ints(tensor);
}
static inline const char *pippin_string_or(const pippin_tensor *tensor, const char *fallback) {
    return tensor ? *(const char **)tensor->data : fallback;
}

#define pippin_op_fail(call, ...) pippin_fail((call)->err, PIPPIN_ERR_FORMAT, __VA_ARGS__)

#endif
