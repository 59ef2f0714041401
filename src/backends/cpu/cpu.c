/* A pass on the CPU. Products and attention are shared steps, which run once for all the frames. Between two of them,
 * a frame with small tensors runs its norms, RoPE, cache writes and adds as one task, without a barrier. */
#include "backends/cpu/cpu.h"

#include "base/cpu_count.h"
#include "base/memory.h"
#include "runtime/host.h"

/* The op shares out the calls' work itself, with the workers' scratch in one piece. */
static pippin_status run_calls(pippin_frame *const *frames, size_t count, size_t at, pippin_error *err) {
    pippin_op_call *calls[PIPPIN_MAX_BATCH];
    size_t wanted = 0, size = 0;
    for (size_t i = 0; i < count; i++) {
        if (!pippin_step_is_wanted(frames[i], at)) continue;
        PIPPIN_TRY(pippin_host_hold_results(frames[i], at, err));
        calls[wanted++] = &frames[i]->calls[at];
        size = pippin_max(size, frames[i]->calls[at].scratch_size);
    }
    if (!wanted) return PIPPIN_OK;
    PIPPIN_TRY(pippin_buffers_acquire(frames[0]->workspace, size, &calls[0]->scratch, err));
    pippin_status status = calls[0]->def->run_calls(calls, wanted);
    pippin_buffers_release(calls[0]->scratch);
    return status;
}

static pippin_status run_shared(pippin_frame *const *frames, size_t count, size_t at, pippin_error *err) {
    const pippin_step *step = &frames[0]->program->steps[at];
    if (step->batched) return pippin_host_run_batched(frames, count, at, err);
    double started = pippin_host_clock(frames[0]);
    pippin_status status = run_calls(frames, count, at, err);
    if (status != PIPPIN_OK) return pippin_op_blame(err, status, step->node);
    double seconds = pippin_host_clock(frames[0]) - started;
    for (size_t i = 0; i < count; i++) PIPPIN_TRY(pippin_host_finish(frames[i], at, seconds));
    return PIPPIN_OK;
}

/* The steps from `begin` up to a shared one, or to the last. */
typedef struct {
    size_t begin, end, count;
    pippin_frame *frames[PIPPIN_MAX_BATCH];
    pippin_status statuses[PIPPIN_MAX_BATCH];
} stretch;

static pippin_status run_stretch(const stretch *s, pippin_frame *frame, pippin_error *err) {
    const pippin_program *program = frame->program;
    for (size_t at = s->begin; at <= s->end && at < program->step_count; at++) pippin_host_prefetch(frame, at);
    for (size_t at = s->begin; at < s->end; at++)
        if (!program->steps[at].early) PIPPIN_TRY(pippin_host_run_step(frame, at, err));
    return PIPPIN_OK;
}

static void stretch_task(void *context, size_t task, int thread) {
    (void)thread;
    stretch *s = context;
    pippin_frame *frame = s->frames[task];
    frame->in_task = s->count > 1;
    s->statuses[task] = run_stretch(s, frame, &frame->error);
    frame->in_task = false;
}

static pippin_status run(pippin_frame *const *frames, size_t count, pippin_error *err) {
    const pippin_program *program = frames[0]->program;
    stretch s = {0};
    for (; s.begin < program->step_count; s.begin = ++s.end, s.count = 0) {
        while (s.end < program->step_count && !pippin_step_is_shared(&program->steps[s.end])) s.end++;
        /* Large steps keep the threads busy alone, and take memory from the workspace, which tasks cannot share. */
        for (size_t i = 0; i < count && s.begin < s.end; i++)
            if (frames[i]->large_steps)
                PIPPIN_TRY(run_stretch(&s, frames[i], err));
            else
                s.frames[s.count++] = frames[i];
        pippin_pool_run(program->engine->compute.pool, stretch_task, &s, s.count);
        for (size_t i = 0; i < s.count; i++)
            if (s.statuses[i] != PIPPIN_OK) return pippin_fail(err, s.statuses[i], "%s", s.frames[i]->error.message);
        if (s.end < program->step_count) PIPPIN_TRY(run_shared(frames, count, s.end, err));
    }
    return PIPPIN_OK;
}

static pippin_status load(pippin_program *program, pippin_error *err) {
    return pippin_matrix_store_pack(program->engine->matrices, err);
}

const pippin_backend pippin_cpu_backend = {.load = load, .run = run, .pages = &pippin_host_pages};

void pippin_cpu_put_device(pippin_json_writer *json) {
    pippin_json_begin_object(json, NULL);
    pippin_json_put_string(json, "device", "cpu");
    pippin_json_put_string(json, "kind", "cpu");
    pippin_json_put_int(json, "cores", pippin_core_count());
    pippin_json_put_int(json, "memory_bytes", (int64_t)pippin_min(pippin_memory_limit(), INT64_MAX));
    pippin_json_end_object(json);
}
