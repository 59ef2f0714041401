#include "backends/vulkan/device.h"

#include "base/bytes.h"

enum { LEAST_BYTES = 1 << 20 };

static VkResult create_device(pippin_vk_device *device) {
    const pippin_vk_traits *traits = &device->traits;
    VkPhysicalDeviceVulkan13Features v13 = {PIPPIN_VK_TYPE(PHYSICAL_DEVICE_VULKAN_1_3_FEATURES),
                                            .computeFullSubgroups = true, .shaderIntegerDotProduct = true};
    VkPhysicalDeviceVulkan12Features v12 = {PIPPIN_VK_TYPE(PHYSICAL_DEVICE_VULKAN_1_2_FEATURES), .pNext = &v13,
                                            .bufferDeviceAddress = true};
    const char *extensions[2];
    uint32_t count = 0;
    if (traits->portability) extensions[count++] = "VK_KHR_portability_subset";
#ifdef PIPPIN_VK_COOPERATIVE
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices = {
        PIPPIN_VK_TYPE(PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR), .cooperativeMatrix = true};
    if (traits->m) {
        v13.pNext = &matrices;
        v12.shaderInt8 = v12.vulkanMemoryModel = v12.vulkanMemoryModelDeviceScope = true;
        extensions[count++] = VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME;
    }
#endif
    VkDeviceQueueCreateInfo queue = {PIPPIN_VK_TYPE(DEVICE_QUEUE_CREATE_INFO), .queueFamilyIndex = traits->queue_family,
                                     .queueCount = 1, .pQueuePriorities = &(float){1}};
    VkDeviceCreateInfo info = {PIPPIN_VK_TYPE(DEVICE_CREATE_INFO), .pNext = &v12,
                               .queueCreateInfoCount = 1,          .pQueueCreateInfos = &queue,
                               .enabledExtensionCount = count,     .ppEnabledExtensionNames = extensions};
    return device->vk->CreateDevice(traits->handle, &info, NULL, &device->handle);
}

pippin_status pippin_vk_device_start(pippin_vk_device *device, pippin_error *err) {
    const pippin_vk_loader *vk = device->vk;
    PIPPIN_TRY(pippin_vk_check(create_device(device), "opening it", err));
    vk->GetDeviceQueue(device->handle, device->traits.queue_family, 0, &device->queue);
    VkCommandPoolCreateInfo pool = {PIPPIN_VK_TYPE(COMMAND_POOL_CREATE_INFO),
                                    .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                    .queueFamilyIndex = device->traits.queue_family};
    PIPPIN_TRY(pippin_vk_check(vk->CreateCommandPool(device->handle, &pool, NULL, &device->pool), "opening it", err));
    VkPushConstantRange range = {.stageFlags = VK_SHADER_STAGE_COMPUTE_BIT, .size = sizeof(pippin_vk_address)};
    VkPipelineLayoutCreateInfo layout = {PIPPIN_VK_TYPE(PIPELINE_LAYOUT_CREATE_INFO), .pushConstantRangeCount = 1,
                                         .pPushConstantRanges = &range};
    PIPPIN_TRY(
        pippin_vk_check(vk->CreatePipelineLayout(device->handle, &layout, NULL, &device->layout), "opening it", err));
    return pippin_vk_commands_create(device, &device->transfers, err);
}

void pippin_vk_device_stop(pippin_vk_device *device) {
    if (!device->handle) return;
    pippin_vk_buffer *buffers[] = {&device->staging, &device->inputs, &device->work, &device->outputs};
    for (size_t i = 0; i < PIPPIN_COUNT(buffers); i++) pippin_vk_buffer_destroy(device, buffers[i]);
    device->vk->DestroyPipelineLayout(device->handle, device->layout, NULL);
    device->vk->DestroyCommandPool(device->handle, device->pool, NULL);
    device->vk->DestroyDevice(device->handle, NULL);
}

/* The specification puts the plainest types first, and has one for every kind but a cached download. */
static uint32_t memory_type(const pippin_vk_device *device, uint32_t allowed, VkMemoryPropertyFlags flags) {
    const VkPhysicalDeviceMemoryProperties *memory = &device->traits.memory;
    for (uint32_t type = 0; type < memory->memoryTypeCount; type++)
        if (allowed >> type & 1 && (memory->memoryTypes[type].propertyFlags & flags) == flags) return type;
    return UINT32_MAX;
}

static VkResult create_buffer(pippin_vk_device *device, pippin_vk_memory_kind kind, pippin_vk_buffer *out) {
    const pippin_vk_loader *vk = device->vk;
    if (out->size > device->traits.v11.maxMemoryAllocationSize) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    VkBufferCreateInfo info = {PIPPIN_VK_TYPE(BUFFER_CREATE_INFO), .size = out->size,
                               .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                        VK_BUFFER_USAGE_TRANSFER_DST_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT};
    VkResult result = vk->CreateBuffer(device->handle, &info, NULL, &out->handle);
    if (result) return result;
    VkMemoryRequirements needs;
    vk->GetBufferMemoryRequirements(device->handle, out->handle, &needs);
    VkMemoryPropertyFlags flags = kind == PIPPIN_VK_LOCAL
                                      ? VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
                                      : VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    uint32_t type = memory_type(device, needs.memoryTypeBits, flags | VK_MEMORY_PROPERTY_HOST_CACHED_BIT);
    if (kind != PIPPIN_VK_DOWNLOAD || type == UINT32_MAX) type = memory_type(device, needs.memoryTypeBits, flags);
    const VkPhysicalDeviceMemoryProperties *memory = &device->traits.memory;
    if (type == UINT32_MAX || needs.size > memory->memoryHeaps[memory->memoryTypes[type].heapIndex].size)
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    VkMemoryAllocateFlagsInfo addressed = {PIPPIN_VK_TYPE(MEMORY_ALLOCATE_FLAGS_INFO),
                                           .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    VkMemoryAllocateInfo allocation = {PIPPIN_VK_TYPE(MEMORY_ALLOCATE_INFO), .pNext = &addressed,
                                       .allocationSize = needs.size, .memoryTypeIndex = type};
    VkDeviceMemory allocated; /* It is undefined after a failure. */
    if ((result = vk->AllocateMemory(device->handle, &allocation, NULL, &allocated))) return result;
    if ((result = vk->BindBufferMemory(device->handle, out->handle, out->memory = allocated, 0))) return result;
    out->address = vk->GetBufferDeviceAddress(
        device->handle,
        &(VkBufferDeviceAddressInfo){PIPPIN_VK_TYPE(BUFFER_DEVICE_ADDRESS_INFO), .buffer = out->handle});
    if (kind == PIPPIN_VK_LOCAL) return VK_SUCCESS;
    return vk->MapMemory(device->handle, out->memory, 0, VK_WHOLE_SIZE, 0, (void **)&out->mapped);
}

pippin_status pippin_vk_buffer_create(pippin_vk_device *device, pippin_vk_memory_kind kind, size_t size,
                                      pippin_vk_buffer *out, pippin_error *err) {
    *out = (pippin_vk_buffer){.size = size};
    pippin_status status = pippin_vk_check(create_buffer(device, kind, out), "allocating", err);
    if (status == PIPPIN_OK) return PIPPIN_OK;
    pippin_vk_buffer_destroy(device, out);
    return pippin_error_prefix(err, status, "%zu bytes", size);
}

void pippin_vk_buffer_destroy(pippin_vk_device *device, pippin_vk_buffer *buffer) {
    if (buffer->handle && device->has_transfers) (void)pippin_vk_submit(device, NULL, NULL); /* They may name it. */
    device->vk->DestroyBuffer(device->handle, buffer->handle, NULL);
    device->vk->FreeMemory(device->handle, buffer->memory, NULL);
    *buffer = (pippin_vk_buffer){0};
}

pippin_status pippin_vk_buffer_reserve(pippin_vk_device *device, pippin_vk_memory_kind kind, size_t size,
                                       pippin_vk_buffer *buffer, pippin_error *err) {
    if (size <= buffer->size) return PIPPIN_OK;
    pippin_vk_buffer_destroy(device, buffer);
    device->generation++;
    return pippin_vk_buffer_create(device, kind, pippin_round_up(size + size / 2, LEAST_BYTES), buffer, err);
}

pippin_status pippin_vk_commands_create(pippin_vk_device *device, VkCommandBuffer *out, pippin_error *err) {
    VkCommandBufferAllocateInfo info = {PIPPIN_VK_TYPE(COMMAND_BUFFER_ALLOCATE_INFO), .commandPool = device->pool,
                                        .commandBufferCount = 1};
    return pippin_vk_check(device->vk->AllocateCommandBuffers(device->handle, &info, out), "making commands", err);
}

VkResult pippin_vk_commands_begin(const pippin_vk_device *device, VkCommandBuffer commands) {
    VkResult result = device->vk->BeginCommandBuffer(
        commands, &(VkCommandBufferBeginInfo){PIPPIN_VK_TYPE(COMMAND_BUFFER_BEGIN_INFO)});
    if (result == VK_SUCCESS) pippin_vk_barrier(device, commands, false); /* After those of earlier submissions. */
    return result;
}

void pippin_vk_barrier(const pippin_vk_device *device, VkCommandBuffer commands, bool to_host) {
    const VkPipelineStageFlags stages = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
    const VkAccessFlags writes = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
    const VkAccessFlags uses = writes | VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;
    VkMemoryBarrier barrier = {PIPPIN_VK_TYPE(MEMORY_BARRIER), .srcAccessMask = writes,
                               .dstAccessMask = to_host ? VK_ACCESS_HOST_READ_BIT : uses};
    device->vk->CmdPipelineBarrier(commands, stages, to_host ? VK_PIPELINE_STAGE_HOST_BIT : stages, 0, 1, &barrier, 0,
                                   NULL, 0, NULL);
}

VkCommandBuffer pippin_vk_transfers(pippin_vk_device *device) {
    if (!device->failure && !device->has_transfers)
        device->failure = pippin_vk_commands_begin(device, device->transfers);
    device->has_transfers = !device->failure;
    return device->has_transfers ? device->transfers : NULL;
}

pippin_status pippin_vk_submit(pippin_vk_device *device, VkCommandBuffer commands, pippin_error *err) {
    const pippin_vk_loader *vk = device->vk;
    VkCommandBuffer both[] = {device->transfers, commands};
    VkSubmitInfo info = {PIPPIN_VK_TYPE(SUBMIT_INFO), .commandBufferCount = device->has_transfers + (commands != NULL),
                         .pCommandBuffers = both + !device->has_transfers};
    if (!device->failure && device->has_transfers) device->failure = vk->EndCommandBuffer(device->transfers);
    device->has_transfers = false;
    if (!device->failure) device->failure = vk->QueueSubmit(device->queue, 1, &info, VK_NULL_HANDLE);
    if (!device->failure) device->failure = vk->QueueWaitIdle(device->queue);
    return pippin_vk_check(device->failure, "running", err);
}
