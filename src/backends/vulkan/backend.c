#include "backends/vulkan/backend.h"

#include <assert.h>
#include <stdlib.h>

#include "backends/vulkan/pass.h"
#include "runtime/host.h"

typedef struct loaded {
    pippin_vk_plan plan;
    struct loaded *next;
} loaded;

typedef struct {
    pippin_backend backend;
    pippin_vk_weights weights; /* Plans live in its arena too. */
    pippin_vk_pass pass;
    loaded *plans;
} vulkan;

static vulkan *vulkan_of(const pippin_program *program) { return (vulkan *)program->engine->backend; }

static pippin_status upload(vulkan *self, const pippin_program *program, pippin_vk_plan *plan, pippin_error *err) {
    for (pippin_vk_dispatch *each = plan->dispatches; each < plan->dispatches + plan->dispatch_count; each++)
        for (pippin_vk_part *part = each->parts; part < each->parts + PIPPIN_VK_PARTS && part->matrix; part++)
            PIPPIN_TRY(pippin_vk_add_matrix(&self->weights, part->matrix, &part->copy, err));
    for (pippin_vk_value *value = plan->values; value; value = value->next)
        if (value->origin == PIPPIN_VK_CONSTANT)
            PIPPIN_TRY(pippin_vk_add_floats(&self->weights, program->tensors[value->slot].data, value->width,
                                            &value->address, err));
    return pippin_vk_commands_create(self->weights.device, &plan->commands, err);
}

/* All of the head runs first, whatever the order of the steps, so it must not free what the others read. */
static void keep_operands(pippin_program *program, const pippin_vk_plan *plan) {
    for (size_t at = 0; at < program->step_count; at++)
        for (size_t i = 0; plan->steps[at].place != PIPPIN_VK_HEAD && i < program->steps[at].operand_count; i++) {
            pippin_slot *root = &program->slots[program->slots[program->steps[at].operands[i].slot].root];
            if (root->last_reader >= 0) root->last_reader = INT32_MAX;
        }
}

static pippin_status load(pippin_program *program, pippin_error *err) {
    vulkan *self = vulkan_of(program);
    PIPPIN_TRY(pippin_matrix_store_pack(program->engine->matrices, err));
    self->weights.compute = &program->engine->compute;
    loaded *added = pippin_arena_new(&self->weights.arena, loaded, 1);
    if (!added) return pippin_fail_nomem(err);
    PIPPIN_TRY(pippin_vk_plan_program(program, &self->weights.arena, &added->plan, err));
    pthread_mutex_lock(&self->weights.device->lock);
    pippin_status status = upload(self, program, &added->plan, err);
    pthread_mutex_unlock(&self->weights.device->lock);
    PIPPIN_TRY(status);
    keep_operands(program, &added->plan);
    program->plan = &added->plan;
    added->next = self->plans;
    self->plans = added;
    return PIPPIN_OK;
}

static pippin_status run_on_host(pippin_frame *const *frames, size_t count, int place, pippin_error *err) {
    const pippin_program *program = frames[0]->program;
    const pippin_vk_plan *plan = program->plan;
    for (size_t at = 0; at < program->step_count; at++)
        for (size_t i = 0; i < count && !program->steps[at].early && (int)plan->steps[at].place == place; i++)
            PIPPIN_TRY(pippin_host_run_step(frames[i], at, err));
    return PIPPIN_OK;
}

static pippin_status run(pippin_frame *const *frames, size_t count, pippin_error *err) {
    const pippin_program *program = frames[0]->program;
    pippin_vk_plan *plan = program->plan;
    assert(plan); /* Programs with blocks are refused. */
    PIPPIN_TRY(run_on_host(frames, count, PIPPIN_VK_HEAD, err));
    pippin_vk_pass *pass = &vulkan_of(program)->pass;
    pthread_mutex_lock(&pass->device->lock);
    pass->plan = plan, pass->frames = frames, pass->count = count, pass->err = err;
    pippin_status status = plan->dispatch_count ? pippin_vk_run_pass(pass) : PIPPIN_OK;
    pthread_mutex_unlock(&pass->device->lock);
    return status == PIPPIN_OK ? run_on_host(frames, count, PIPPIN_VK_TAIL, err) : status;
}

static void close_backend(const pippin_backend *backend) {
    vulkan *self = (vulkan *)backend;
    pippin_vk_device *device = self->weights.device;
    pthread_mutex_lock(&device->lock);
    for (loaded *each = self->plans; each; each = each->next) {
        device->vk->FreeCommandBuffers(device->handle, device->pool, 1, &each->plan.commands);
        pippin_buffer_free(&each->plan.recorded);
    }
    pippin_vk_weights_free(&self->weights);
    pthread_mutex_unlock(&device->lock);
    pippin_vk_pass_free(&self->pass);
    free(self);
}

pippin_status pippin_vk_backend_create(pippin_vk_device *device, const pippin_backend **out, pippin_error *err) {
    vulkan *self = malloc(sizeof *self);
    if (!self) return pippin_fail_nomem(err);
    *self = (vulkan){.backend = {.check = pippin_vk_check_program,
                                 .load = load,
                                 .run = run,
                                 .pages = &device->pages,
                                 .close = close_backend},
                     .weights = {.device = device},
                     .pass = {.device = device}};
    *out = &self->backend;
    return PIPPIN_OK;
}
