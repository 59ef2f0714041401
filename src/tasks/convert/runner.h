/* The source model, unquantised and ready to run, with a few sequences. */
#ifndef PIPPIN_TASKS_CONVERT_RUNNER_H
#define PIPPIN_TASKS_CONVERT_RUNNER_H

#include "decoder/decoder.h"
#include "passes/optimize.h"
#include "tasks/convert/conversion.h"

typedef struct {
    /* The caller sets these, and zeroes the rest. */
    pippin_math math;
    pippin_passes passes;
    size_t context, sequence_count;

    pippin_graph *graph;
    pippin_engine *engine;
    pippin_program *program;
    pippin_decoder decoder;
    pippin_sequence *sequences[PIPPIN_MAX_BATCH];
} pippin_runner;

/* The caller closes the runner whatever the result. */
pippin_status pippin_runner_open(pippin_runner *runner, const pippin_conversion *conversion);
void pippin_runner_close(pippin_runner *runner);

#endif
