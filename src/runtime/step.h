/* One step on given tensors: shared by calls, constant folding and the rehearsal. Messages name the op. */
#ifndef PIPPIN_RUNTIME_STEP_H
#define PIPPIN_RUNTIME_STEP_H

#include "runtime/program.h"

/* Points a call at the step's own among `tensors`, which has one for each slot. False when out of memory. */
bool pippin_step_bind(const pippin_program *program, const pippin_step *step, pippin_tensor *tensors,
                      pippin_arena *arena, pippin_op_call *call);
pippin_status pippin_step_infer(const pippin_step *step, pippin_op_call *call, pippin_error *err);
/* Runs it with results and scratch taken from an arena. */
pippin_status pippin_step_run_once(pippin_op_call *call, pippin_arena *arena, pippin_error *err);
/* Whether the inferred shapes are the declared ones. */
pippin_status pippin_step_check_declared(const pippin_op_call *call, pippin_error *err);

/* Rounds a tensor that is declared fp16, and tells whether that made a finite element infinite.
 * With `positive_only`, elements that became minus infinity do not count. */
bool pippin_round_declared(const pippin_tensor *tensor, bool positive_only);

#endif
