/* Running a frame's steps on the host, through their ops' own code. Early steps always run so, and the CPU back end
 * runs the others from the same parts. A failure's message names the op. */
#ifndef PIPPIN_RUNTIME_HOST_H
#define PIPPIN_RUNTIME_HOST_H

#include "runtime/frame.h"

/* One step of one frame, from start to finish. */
pippin_status pippin_host_run_step(pippin_frame *frame, size_t at, pippin_error *err);
/* The same for a `batched` step of several frames, in one pass over its weights. */
pippin_status pippin_host_run_batched(pippin_frame *const *frames, size_t count, size_t at, pippin_error *err);

/* The parts of any other step. First its results get memory, a slot at a time. */
pippin_status pippin_host_hold(pippin_frame *frame, size_t slot, size_t elements, pippin_error *err);
pippin_status pippin_host_hold_results(pippin_frame *frame, size_t at, pippin_error *err);
/* Rounds the results, tells the observer that the step took `seconds`, and frees what is read no more. */
pippin_status pippin_host_finish(pippin_frame *frame, size_t at, double seconds);

/* Brings `large_steps` up to date, once the step's shapes are known. */
void pippin_host_note_size(pippin_frame *frame, size_t at);
/* The weights of a pass drive a frame's tables out of the caches, and a step would then wait for each in turn. */
void pippin_host_prefetch(const pippin_frame *frame, size_t at);
bool pippin_step_is_wanted(const pippin_frame *frame, size_t at);
/* The time, or 0 for a frame that nobody observes. */
double pippin_host_clock(const pippin_frame *frame);

#endif
