/* A small graph, built in a test and ready to run on seeded random inputs. */
#ifndef PIPPIN_TEST_RIG_H
#define PIPPIN_TEST_RIG_H

#include "passes/optimize.h"
#include "runtime/runtime.h"
#include "support/check.h"

enum { RIG_MAX_INPUTS = 8 };

typedef struct {
    pippin_builder builder;
    uint64_t seed;
    pippin_engine *engine;
    pippin_program *program;
    pippin_states *states;
    pippin_frame *frame;
    void *inputs[RIG_MAX_INPUTS]; /* At the default shapes: random floats, or zeros for integers. */
} rig;

typedef void rig_builder(rig *r);

void rig_begin(rig *r); /* An empty function. */
pippin_value *rig_input(rig *r, const char *name, pippin_dtype dtype, pippin_shape shape);
pippin_value *rig_random(rig *r, pippin_shape shape); /* An fp16 constant. */
pippin_status rig_compile(rig *r, pippin_passes passes, pippin_math math, pippin_error *err);
/* All three, and a frame with its inputs and states set. */
void rig_open(rig *r, rig_builder *build, pippin_passes passes, pippin_math math);
const pippin_tensor *rig_run(rig *r); /* The first output. */
size_t rig_count(const rig *r, const char *op);
void rig_close(rig *r);

#endif
