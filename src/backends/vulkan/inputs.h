/* What the host writes for a pass: the arguments of each dispatch, and the tensors and tables that they point to. One
 * copy takes it all to the device, so the commands stay the same while positions, masks and pages change. */
#ifndef PIPPIN_BACKENDS_VULKAN_INPUTS_H
#define PIPPIN_BACKENDS_VULKAN_INPUTS_H

#include "backends/vulkan/rows.h"

/* A dispatch as it is recorded. */
typedef struct {
    VkPipeline pipeline;
    pippin_vk_address arguments;
    uint32_t groups[3], unused;
} pippin_vk_launch;

/* The memory in it serves pass after pass. */
typedef struct {
    pippin_vk_device *device;
    pippin_vk_plan *plan;
    pippin_frame *const *frames;
    size_t count;
    pippin_vk_rows rows[PIPPIN_VK_ROW_KINDS];
    pippin_buffer inputs, launches;
    pippin_error *err;
} pippin_vk_pass;

/* Where a computed value's floats and codes lie in its area, and how large that has to be. */
size_t pippin_vk_float_bytes(const pippin_vk_pass *pass, const pippin_vk_value *value);
size_t pippin_vk_area_bytes(const pippin_vk_pass *pass, const pippin_vk_value *value);

/* Fills `inputs` and `launches`, for the device's buffers and the plan's `areas` as they are now. */
pippin_status pippin_vk_write_inputs(pippin_vk_pass *pass);

#endif
