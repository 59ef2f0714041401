/* The executor.
 *
 *   engine   a back end, threads, kernels, working memory and the one packed copy of the weights
 *   program  a function, compiled once for all shapes; immutable, so threads may share one
 *   state    what a program's states hold between calls
 *   frame    the inputs and outputs of a call; it keeps its memory, so repeats allocate nothing */
#ifndef PIPPIN_RUNTIME_RUNTIME_H
#define PIPPIN_RUNTIME_RUNTIME_H

#include "cache/page.h"
#include "ops/op.h"
#include "passes/optimize.h"

typedef struct pippin_backend pippin_backend;
typedef struct pippin_engine pippin_engine;
typedef struct pippin_program pippin_program;
typedef struct pippin_states pippin_states;
typedef struct pippin_frame pippin_frame;

/* It takes the back end, whatever the result. 0 threads means one for each usable core. */
pippin_status pippin_engine_create(const pippin_backend *backend, int threads, pippin_math math, pippin_engine **out,
                                   pippin_error *err);
void pippin_engine_destroy(pippin_engine *engine); /* After its programs, and before their graphs. */
const pippin_compute *pippin_engine_compute(const pippin_engine *engine);
/* Programs that are compiled from now on read no mapping once they are packed, so that writing to a model's files can
 * neither change their results nor fault. Without this, what is not repacked is read in place. */
void pippin_engine_detach(pippin_engine *engine, bool detached);

/* Each is INT8, INT4, or NONE for no change. A matrix is narrow with fewer than 1024 rows or columns. */
typedef struct {
    pippin_quantize wide, narrow;
} pippin_compression;

/* In programs that are compiled from now on, matrices that are multiplied and have more bits than that are quantised,
 * whatever their stored form. */
void pippin_engine_compress(pippin_engine *engine, pippin_compression compression);

/* Rewrites the function with `passes`, checks every op, folds constants and finds the weights. `function` then stays
 * unchanged while the program lives. Not for two threads on one engine at once. */
pippin_status pippin_program_compile(pippin_engine *engine, pippin_graph *graph, pippin_function *function,
                                     pippin_passes passes, pippin_program **out, pippin_error *err);
/* Whether the engine's back end could take a program, which may be another engine's. */
pippin_status pippin_engine_check(const pippin_engine *engine, const pippin_program *program, pippin_error *err);
/* Hands it to the back end, which packs the weights; needed before it runs, but not to inspect it. */
pippin_status pippin_program_load(pippin_program *program, pippin_error *err);
void pippin_program_destroy(pippin_program *program);
const pippin_function *pippin_program_function(const pippin_program *program);
const pippin_page_memory *pippin_program_pages(const pippin_program *program); /* Where its states have to lie. */
bool pippin_program_takes_pages(const pippin_program *program);                /* Only PIPPIN_OP_PAGED ops use them. */

/* A state's type and shape, without data. */
pippin_status pippin_state_describe(const pippin_feature *feature, pippin_tensor *out, pippin_error *err);
/* Zeroed states for all the functions of a graph, which share them by name. Untouched slots cost no memory. */
pippin_status pippin_states_create(const pippin_graph *graph, pippin_states **out, pippin_error *err);
void pippin_states_destroy(pippin_states *states);
/* In its stored type (usually fp16), row-major; NULL when there is no such state. */
const pippin_tensor *pippin_states_find(const pippin_states *states, const char *name);

pippin_status pippin_frame_create(const pippin_program *program, pippin_frame **out, pippin_error *err);
void pippin_frame_destroy(pippin_frame *frame);
size_t pippin_frame_bytes(const pippin_frame *frame); /* The memory that it keeps. */

/* Inputs and outputs go by their index in the function's features. All settings last until they are set again.
 * `data` has 4-byte elements (ops/op.h), is not copied and is never written. The shape is checked against the feature.
 */
pippin_status pippin_frame_set_input(pippin_frame *frame, size_t input, const pippin_shape *shape, const void *data,
                                     pippin_error *err);
/* By default a mask entry of -1e4 or less blocks its key whatever the score, which is what pippin's own masks mean and
 * what makes padding free. After this only minus infinity does, and other entries are added, as MIL defines. */
void pippin_frame_add_masks(pippin_frame *frame);
void pippin_frame_set_state(pippin_frame *frame, size_t state, const pippin_tensor *tensor);
void pippin_frame_set_states(pippin_frame *frame, const pippin_states *states); /* Of the program's graph. */
/* Asks for some rows of an output only: `rows` (ascending, not copied) index `axis`, and the axes before it have
 * size 1. The output then has `count` rows, and work that only the others need is skipped. NULL rows: the whole output.
 */
void pippin_frame_want_rows(pippin_frame *frame, size_t output, int axis, const int32_t *rows, size_t count);
/* Like pippin_frame_set_input for any concrete shape of the feature's rank, for a function that is known not to depend
 * on the sizes that it declares. The ops still check their operands. */
void pippin_frame_force_input(pippin_frame *frame, size_t input, const pippin_shape *shape, const void *data);
/* Has a whole output of `count` elements left in the caller's memory, which overlaps no input. The op that makes it
 * writes it there, so nothing is copied unless the output is a view. */
void pippin_frame_place_output(pippin_frame *frame, size_t output, void *memory, size_t count);

/* Runs frames of one program, with different states, in step: they share one pass over the weights, and each gets the
 * bits that it would get alone. After a failure the states may have been written in part. */
pippin_status pippin_execute(pippin_frame *const *frames, size_t count, pippin_error *err);
/* Valid until the frame runs again. */
const pippin_tensor *pippin_frame_output(const pippin_frame *frame, size_t output);

/* While set, a call keeps the operands of its recurrent ops (`replay` in ops/op.h) until the next call. */
void pippin_frame_record(pippin_frame *frame, bool record);
/* After such a call, whose inputs are unchanged: writes the outputs that are the states of those ops again, as the
 * first `rows` rows would have left them. Nothing else is computed. */
pippin_status pippin_frame_replay(pippin_frame *frame, size_t rows, pippin_error *err);

/* Called on the caller's thread after each op that computed, but for the small ones that the frames of a batch run side
 * by side. A status other than PIPPIN_OK ends the call. */
typedef pippin_status pippin_observer(void *context, const pippin_op_call *call, double seconds);
void pippin_frame_observe(pippin_frame *frame, pippin_observer *observer, void *context);
void pippin_frame_observe_like(pippin_frame *frame, const pippin_frame *other); /* Takes its observer. */
/* For an observer: the part of the op's rows that was computed, from 0 to 1. */
double pippin_frame_wanted_share(const pippin_frame *frame, const pippin_op_call *call);
/* Under PIPPIN_MATH_FP16: the first op of the last call whose finite result was too large for fp16, or NULL. */
const pippin_node *pippin_frame_overflow(const pippin_frame *frame);
/* The same over all calls of an engine's programs. */
const pippin_node *pippin_engine_overflow(const pippin_engine *engine);

#endif
