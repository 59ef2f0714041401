/* A compiled function: values have become numbered slots, and nodes steps. Names are not looked at again.
 *
 * A call has three sweeps. The first works out every shape, and runs the early steps: those whose results decide
 * shapes or rows, which in a language model is a little integer arithmetic. The second goes backward and finds the
 * rows that each step has to compute. The third, which is the back end's, runs the other steps. From one decoded token
 * to the next, the first visits only the steps that the position changes, and the second is skipped. */
#ifndef PIPPIN_RUNTIME_PROGRAM_H
#define PIPPIN_RUNTIME_PROGRAM_H

#include "runtime/engine.h"

typedef int32_t pippin_slot_id;
enum { PIPPIN_NO_SLOT = -1 };

typedef struct {
    pippin_slot_id root; /* The slot whose memory this is: itself, unless it is a view. */
    /* The rest describes roots. */
    bool late;           /* Written by a step of the third sweep. */
    bool only_softmax;   /* Read by softmax alone, where minus infinity does no harm. */
    uint32_t readers;    /* Steps and function outputs. */
    int32_t last_reader; /* The step after which its memory is free; -1 for never. */
} pippin_slot;

typedef struct {
    pippin_slot_id slot;
    int param;
} pippin_operand;

typedef struct {
    const pippin_op_def *def;
    const pippin_node *node;
    pippin_operand *operands; /* One for each of the node's arguments. */
    size_t operand_count;
    pippin_slot_id out; /* The results have consecutive slots. */
    size_t out_count;
    bool early;
    bool varies;          /* Its shapes may change while those of its operands do not. */
    bool batched;         /* It runs through `run_batch`. */
    uint32_t first_block; /* Among the program's, for an op that has blocks. */
} pippin_step;

struct pippin_program {
    pippin_arena arena;
    pippin_engine *engine;
    const pippin_function *function;
    pippin_slot *slots;     /* The function's inputs come first, then its states. */
    pippin_tensor *tensors; /* For each slot: complete for a constant or a weight; else only `dtype` is set. */
    size_t slot_count;
    pippin_step *steps;
    size_t step_count;
    pippin_slot_id *outputs;
    pippin_program **blocks;
    size_t block_count;
    void *plan; /* The back end's, once it is loaded. */
};

static inline unsigned pippin_operand_flags(const pippin_step *step, size_t operand) {
    return step->def->params[step->operands[operand].param].flags;
}

/* Whether the third sweep runs it once for all the frames of a pass. */
static inline bool pippin_step_is_shared(const pippin_step *step) {
    return !step->early && (step->batched || step->def->run_calls);
}

/* Marks the early steps, and finds where each slot's life ends. */
pippin_status pippin_program_plan(pippin_program *program, pippin_error *err);
/* Works out the shapes of a call with the default inputs, as far as they do not depend on data, and compares them with
 * the declared ones. So a damaged graph is refused at load. */
pippin_status pippin_program_rehearse(const pippin_program *program, pippin_error *err);

#endif
