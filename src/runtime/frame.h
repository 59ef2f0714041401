/* The inside of a frame. */
#ifndef PIPPIN_RUNTIME_FRAME_H
#define PIPPIN_RUNTIME_FRAME_H

#include "runtime/buffers.h"
#include "runtime/program.h"

/* What is wanted of a tensor, or of a step's results. */
typedef struct {
    enum { PIPPIN_WANT_NOTHING, PIPPIN_WANT_ROWS, PIPPIN_WANT_ALL } extent;
    size_t rows;    /* The memory is seen as this many equal runs, */
    uint8_t *flags; /* each with a flag. */
} pippin_want;

typedef struct {
    const int32_t *rows; /* NULL: all. */
    size_t count;
    int axis;
    pippin_tensor tensor; /* The result. */
} pippin_frame_result;

/* The caller's memory for an output. */
typedef struct {
    void *memory;
    size_t count;
} pippin_place;

struct pippin_frame {
    pippin_arena arena;
    const pippin_program *program;
    pippin_buffers buffers;    /* For what outlives a pass: outputs, and recorded operands. */
    pippin_buffers *small;     /* During a pass: for its other results, if they are small. */
    pippin_buffers *workspace; /* For all else. The frames of a pass share it. */
    const void **inputs;
    pippin_frame_result *results;

    pippin_tensor *tensors; /* By slot. */
    void **held;            /* By slot: the buffer that a root has now. */
    pippin_place *places;   /* By slot. */
    bool *reshaped;         /* By slot: its shape is not that of the last call. */
    bool has_shapes;        /* The last call worked them all out. */
    pippin_want *slot_wants;
    pippin_op_call *calls; /* By step. */
    pippin_want *step_wants;
    bool *is_large;     /* By step: it takes memory from the workspace, besides a shared step's scratch. */
    size_t large_steps; /* Without any, the frame's own steps can run beside another frame's. */
    pippin_error error; /* Of those steps. */
    uint8_t *flags;     /* The memory of all wants. */
    size_t flags_used, flags_capacity;
    uint64_t whole_outputs; /* Unless 0, the wants are of whole tensors only, for the outputs with a bit here. */

    bool records;
    pippin_observer *observer;
    void *observer_context;
    bool in_task; /* Its steps are running beside other frames', where the observer cannot be told. */
    const pippin_node *overflow;

    pippin_frame **blocks;   /* One for each of the program's, made when it first runs. */
    pippin_frame *outermost; /* For the frame of a block; else NULL. */
    size_t turns;            /* Of all loops in this call. */
};

/* Runs a step that has blocks, which gives its results their shapes and memory. */
pippin_status pippin_frame_run_blocks(pippin_frame *frame, size_t at, pippin_error *err);

/* The second sweep: fills in `step_wants` from the results that the caller asked for. */
pippin_status pippin_frame_find_demand(pippin_frame *frame, pippin_error *err);

/* The axis along which `rows` equal runs of a tensor lie, or -1. */
static inline int pippin_row_axis(const pippin_shape *shape, size_t rows) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] != 1) return (size_t)shape->dims[axis] == rows ? axis : -1;
    return -1;
}

/* Whether an operand has rows of its own along the axis `from_end`, counted as in pippin_shape_from_end. */
static inline bool pippin_follows_rows(const pippin_tensor *operand, unsigned flags, int from_end) {
    return flags & PIPPIN_PARAM_ROWS && pippin_shape_from_end(&operand->shape, from_end) != 1;
}

#endif
