#include "backends/vulkan/pass.h"

enum { LEAST_COPY = 1 << 16 };

/* Outputs are written straight to memory that the host reads. */
static pippin_status place_values(pippin_vk_pass *pass) {
    pippin_vk_plan *plan = pass->plan;
    pippin_vk_device *device = pass->device;
    size_t work = 0, outputs = 0;
    memset(plan->areas, 0, plan->area_count * sizeof *plan->areas);
    for (pippin_vk_value *value = plan->values; value; value = value->next) {
        if (value->origin != PIPPIN_VK_COMPUTED) continue;
        size_t bytes = pippin_vk_float_bytes(pass, value);
        if (bytes > INT32_MAX)
            return pippin_fail(pass->err, PIPPIN_ERR_LIMIT, "a tensor of %zu bytes is past Vulkan's 2 GiB", bytes);
        plan->areas[value->area] = pippin_max(plan->areas[value->area], pippin_vk_area_bytes(pass, value));
        value->address = outputs;
        if (value->is_output) outputs += bytes;
    }
    for (size_t i = 0; i < plan->area_count; i++) {
        size_t bytes = plan->areas[i];
        plan->areas[i] = work;
        work += bytes;
    }
    PIPPIN_TRY(pippin_vk_buffer_reserve(device, PIPPIN_VK_LOCAL, work + 1, &device->work, pass->err));
    PIPPIN_TRY(pippin_vk_buffer_reserve(device, PIPPIN_VK_DOWNLOAD, outputs + 1, &device->outputs, pass->err));
    for (pippin_vk_value *value = plan->values; value; value = value->next)
        if (value->origin == PIPPIN_VK_COMPUTED)
            value->address = value->is_output ? device->outputs.address + value->address
                                              : device->work.address + plan->areas[value->area];
    return PIPPIN_OK;
}

/* A power of two, so that a mask that grows by a key seldom changes it. */
static size_t copied_bytes(const pippin_vk_pass *pass) {
    size_t size = LEAST_COPY;
    while (size < pass->inputs.size) size *= 2;
    return size;
}

static pippin_status stage_inputs(pippin_vk_pass *pass) {
    pippin_vk_device *device = pass->device;
    PIPPIN_TRY(pippin_vk_buffer_reserve(device, PIPPIN_VK_LOCAL, LEAST_COPY, &device->inputs, pass->err));
    PIPPIN_TRY(pippin_vk_write_inputs(pass));
    size_t size = copied_bytes(pass);
    if (size > device->inputs.size) { /* They hold their own addresses, so they are written again. */
        PIPPIN_TRY(pippin_vk_buffer_reserve(device, PIPPIN_VK_LOCAL, size, &device->inputs, pass->err));
        PIPPIN_TRY(pippin_vk_write_inputs(pass));
    }
    PIPPIN_TRY(pippin_vk_buffer_reserve(device, PIPPIN_VK_UPLOAD, size, &device->staging, pass->err));
    memcpy(device->staging.mapped, pass->inputs.data, pass->inputs.size);
    pippin_buffer_add(&pass->launches, &size, sizeof size);
    return pippin_buffer_status(&pass->launches, pass->err);
}

static pippin_status record(pippin_vk_pass *pass) {
    pippin_vk_plan *plan = pass->plan;
    pippin_vk_device *device = pass->device;
    const pippin_vk_loader *vk = device->vk;
    pippin_buffer_free(&plan->recorded);
    PIPPIN_TRY(pippin_vk_check(pippin_vk_commands_begin(device, plan->commands), "recording", pass->err));
    vk->CmdCopyBuffer(plan->commands, device->staging.handle, device->inputs.handle, 1,
                      &(VkBufferCopy){.size = copied_bytes(pass)});
    const pippin_vk_launch *launch = (const void *)pass->launches.data;
    for (size_t left = pass->launches.size / sizeof *launch; left; left--, launch++) {
        pippin_vk_barrier(device, plan->commands, false);
        vk->CmdBindPipeline(plan->commands, VK_PIPELINE_BIND_POINT_COMPUTE, launch->pipeline);
        vk->CmdPushConstants(plan->commands, device->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof launch->arguments,
                             &launch->arguments);
        vk->CmdDispatch(plan->commands, launch->groups[0], launch->groups[1], launch->groups[2]);
    }
    pippin_vk_barrier(device, plan->commands, true);
    PIPPIN_TRY(pippin_vk_check(vk->EndCommandBuffer(plan->commands), "recording", pass->err));
    pippin_buffer_add(&plan->recorded, pass->launches.data, pass->launches.size); /* Without it, this is repeated. */
    plan->generation = device->generation;
    return PIPPIN_OK;
}

static bool is_recorded(const pippin_vk_pass *pass) {
    const pippin_buffer *recorded = &pass->plan->recorded;
    return pass->plan->generation == pass->device->generation && recorded->size == pass->launches.size &&
           !memcmp(recorded->data, pass->launches.data, recorded->size);
}

/* Copies `count` rows of a frame, those in `wanted` or else all, to new memory. */
static pippin_status fetch(pippin_vk_pass *pass, size_t index, const pippin_vk_value *value, const int32_t *wanted,
                           size_t count, void **out) {
    const pippin_vk_rows *rows = &pass->rows[value->kind];
    size_t bytes = value->width * sizeof(float);
    PIPPIN_TRY(pippin_buffers_acquire(&pass->frames[index]->buffers, count * bytes, out, pass->err));
    const uint8_t *from = pass->device->outputs.mapped + (value->address - pass->device->outputs.address);
    for (size_t i = 0, computed = pippin_vk_rows_at(rows, value->step); i < count; i++) {
        size_t place = rows->places[rows->starts[index] + (wanted ? (size_t)wanted[i] : i)];
        if (place < computed) memcpy((char *)*out + i * bytes, from + place * bytes, bytes);
    }
    return PIPPIN_OK;
}

static pippin_status fetch_for_tail(pippin_vk_pass *pass, size_t index, const pippin_vk_value *value) {
    pippin_frame *frame = pass->frames[index];
    void *data;
    PIPPIN_TRY(fetch(pass, index, value, NULL, pippin_vk_rows_of(&pass->rows[value->kind], index), &data));
    for (size_t slot = 0; slot < frame->program->slot_count; slot++)
        if (frame->program->slots[slot].root == value->slot) frame->tensors[slot].data = data;
    return PIPPIN_OK;
}

/* Only the wanted rows get memory, side by side, where the caller counts rows as the device does. */
static pippin_status fetch_output(pippin_vk_pass *pass, size_t index, size_t output) {
    pippin_frame *frame = pass->frames[index];
    const pippin_program *program = frame->program;
    const pippin_vk_value *value = pass->plan->outputs[output];
    pippin_frame_result *result = &frame->results[output];
    pippin_tensor *tensor = &frame->tensors[program->outputs[output]];
    size_t count = pippin_vk_rows_of(&pass->rows[value->kind], index);
    bool direct = result->rows && (size_t)tensor->shape.dims[result->axis] == count && !value->for_tail;
    for (size_t other = 0; other < program->function->outputs.count; other++)
        direct &= other == output || program->outputs[other] != program->outputs[output];
    PIPPIN_TRY(fetch(pass, index, value, direct ? result->rows : NULL, direct ? result->count : count, &tensor->data));
    if (direct) result->tensor.data = tensor->data;
    return PIPPIN_OK;
}

static pippin_status run(pippin_vk_pass *pass) {
    for (pippin_vk_row_kind kind = 0; kind < PIPPIN_VK_ROW_KINDS; kind++)
        PIPPIN_TRY(pippin_vk_order_rows(pass->plan, kind, pass->frames, pass->count, &pass->rows[kind], pass->err));
    PIPPIN_TRY(place_values(pass));
    PIPPIN_TRY(stage_inputs(pass));
    if (!is_recorded(pass)) PIPPIN_TRY(record(pass));
    PIPPIN_TRY(pippin_vk_submit(pass->device, pass->plan->commands, pass->err));
    for (const pippin_vk_value *value = pass->plan->values; value; value = value->next)
        for (size_t i = 0; value->for_tail && i < pass->count; i++) PIPPIN_TRY(fetch_for_tail(pass, i, value));
    for (size_t output = 0; output < pass->frames[0]->program->function->outputs.count; output++)
        for (size_t i = 0; pass->plan->outputs[output] && i < pass->count; i++)
            PIPPIN_TRY(fetch_output(pass, i, output));
    return PIPPIN_OK;
}

pippin_status pippin_vk_run_pass(pippin_vk_pass *pass) {
    pippin_status status = run(pass);
    if (status != PIPPIN_OK) pippin_vk_pass_free(pass); /* A buffer that has failed would fail again. */
    return status;
}

void pippin_vk_pass_free(pippin_vk_pass *pass) {
    for (pippin_vk_row_kind kind = 0; kind < PIPPIN_VK_ROW_KINDS; kind++) pippin_buffer_free(&pass->rows[kind].memory);
    pippin_buffer_free(&pass->inputs);
    pippin_buffer_free(&pass->launches);
}
