/* A pass on the CPU: each step runs once for all the frames, so a batch has no more barriers than one sequence. */
#include "backends/cpu/cpu.h"

#include <stdatomic.h>

#include "runtime/host.h"

/* The frames that want one step. */
typedef struct {
    size_t at, count;
    pippin_frame *frames[PIPPIN_MAX_BATCH];
    pippin_op_call *calls[PIPPIN_MAX_BATCH];
    atomic_bool failed;
} group;

/* The op shares out the calls' work itself, with the workers' scratch in one piece. */
static pippin_status run_calls(const group *g, pippin_error *err) {
    size_t size = 0;
    for (size_t i = 0; i < g->count; i++) size = pippin_max(size, g->calls[i]->scratch_size);
    PIPPIN_TRY(pippin_buffers_acquire(g->frames[0]->workspace, size, &g->calls[0]->scratch, err));
    pippin_status status = g->calls[0]->def->run_calls(g->calls, g->count);
    pippin_buffers_release(g->calls[0]->scratch);
    return status;
}

static void run_frame(void *context, size_t task, int thread) {
    (void)thread;
    group *g = context;
    pippin_op_call *call = g->calls[task];
    const pippin_compute *compute = call->compute;
    pippin_error *err = call->err;
    call->compute = &g->frames[task]->program->engine->serial, call->err = NULL;
    if (pippin_host_compute(g->frames[task], g->at) != PIPPIN_OK) g->failed = true;
    call->compute = compute, call->err = err;
}

/* A task for each frame. Tasks cannot share the caller's message, so a failure is met again, in order. */
static pippin_status run_frames(group *g) {
    pippin_pool_run(g->calls[0]->compute->pool, run_frame, g, g->count);
    for (size_t i = 0; g->failed && i < g->count; i++) PIPPIN_TRY(pippin_host_compute(g->frames[i], g->at));
    return PIPPIN_OK;
}

static pippin_status run_group(group *g, pippin_error *err) {
    double started = pippin_host_clock(g->frames[0]);
    pippin_status status = PIPPIN_OK;
    for (size_t i = 0; i < g->count && status == PIPPIN_OK; i++)
        status = pippin_host_hold_results(g->frames[i], g->at, err);
    if (status == PIPPIN_OK) status = g->calls[0]->def->run_calls ? run_calls(g, err) : run_frames(g);
    if (status != PIPPIN_OK) return pippin_op_blame(err, status, g->calls[0]->node);
    double seconds = pippin_host_clock(g->frames[0]) - started;
    for (size_t i = 0; i < g->count; i++) PIPPIN_TRY(pippin_host_finish(g->frames[i], g->at, seconds));
    return PIPPIN_OK;
}

/* The elements of a call that could be one task among others; else 0. A large one keeps the threads busy alone. */
static size_t task_elements(const pippin_op_call *call) {
    size_t count = call->out_count ? pippin_count(call->out) : 0;
    bool plain = !call->scratch_size && !(call->def->flags & (PIPPIN_OP_VIEW | PIPPIN_OP_BLOCKS | PIPPIN_OP_VOLATILE));
    return plain && count < PIPPIN_PARALLEL_WORK ? count : 0;
}

static pippin_status run_step(pippin_frame *const *frames, size_t count, size_t at, pippin_error *err) {
    const pippin_step *step = &frames[0]->program->steps[at];
    if (step->batched) return pippin_host_run_batched(frames, count, at, err);
    if (count == 1) return pippin_host_run_step(frames[0], at, err);
    size_t elements = 0;
    for (size_t i = 0; i < count; i++) elements += task_elements(&frames[i]->calls[at]);
    group g = {.at = at};
    for (size_t i = 0; i < count; i++) {
        pippin_op_call *call = &frames[i]->calls[at];
        bool joins = step->def->run_calls || (elements >= PIPPIN_PARALLEL_WORK && task_elements(call));
        if (joins && pippin_step_is_wanted(frames[i], at))
            g.frames[g.count] = frames[i], g.calls[g.count++] = call;
        else
            PIPPIN_TRY(pippin_host_run_step(frames[i], at, err));
    }
    return g.count ? run_group(&g, err) : PIPPIN_OK;
}

static pippin_status run(pippin_frame *const *frames, size_t count, pippin_error *err) {
    const pippin_program *program = frames[0]->program;
    for (size_t at = 0; at < program->step_count; at++)
        if (!program->steps[at].early) PIPPIN_TRY(run_step(frames, count, at, err));
    return PIPPIN_OK;
}

static pippin_status load(const pippin_program *program, pippin_error *err) {
    return pippin_matrix_store_pack(program->engine->matrices, err);
}

const pippin_backend pippin_cpu_backend = {.name = "cpu", .load = load, .run = run, .pages = &pippin_host_pages};
