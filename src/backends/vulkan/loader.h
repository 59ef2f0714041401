/* Vulkan's loader, opened at run time so that one binary runs with it or without, and the devices that it finds. */
#ifndef PIPPIN_BACKENDS_VULKAN_LOADER_H
#define PIPPIN_BACKENDS_VULKAN_LOADER_H

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include "base/status.h"

/* clang-format off */
#define PIPPIN_VK_FUNCTIONS(F)                                                                                         \
    F(EnumeratePhysicalDevices) F(EnumerateDeviceExtensionProperties) F(GetPhysicalDeviceProperties)                   \
    F(GetPhysicalDeviceProperties2) F(GetPhysicalDeviceFeatures2) F(GetPhysicalDeviceMemoryProperties)                 \
    F(GetPhysicalDeviceQueueFamilyProperties) F(CreateDevice) F(DestroyDevice) F(GetDeviceQueue) F(CreateBuffer)       \
    F(DestroyBuffer) F(GetBufferMemoryRequirements) F(AllocateMemory) F(FreeMemory) F(BindBufferMemory) F(MapMemory)   \
    F(GetBufferDeviceAddress) F(CreateShaderModule) F(DestroyShaderModule) F(CreatePipelineLayout)                     \
    F(DestroyPipelineLayout) F(CreatePipelineCache) F(DestroyPipelineCache) F(GetPipelineCacheData)                    \
    F(CreateComputePipelines) F(DestroyPipeline) F(CreateCommandPool) F(DestroyCommandPool) F(AllocateCommandBuffers)  \
    F(FreeCommandBuffers) F(BeginCommandBuffer) F(EndCommandBuffer) F(CmdBindPipeline) F(CmdPushConstants)             \
    F(CmdDispatch) F(CmdPipelineBarrier) F(CmdCopyBuffer) F(CmdFillBuffer) F(QueueSubmit) F(QueueWaitIdle)
/* clang-format on */

#define PIPPIN_VK_TYPE(name) .sType = VK_STRUCTURE_TYPE_##name

enum { PIPPIN_VK_MAX_DEVICES = 32 };

typedef struct {
#define PIPPIN_VK_MEMBER(name) PFN_vk##name name;
    PIPPIN_VK_FUNCTIONS(PIPPIN_VK_MEMBER)
#undef PIPPIN_VK_MEMBER
    PFN_vkGetInstanceProcAddr GetInstanceProcAddr;
    VkInstance instance;
    VkPhysicalDevice devices[PIPPIN_VK_MAX_DEVICES]; /* Discrete GPUs come first, and software last. */
    uint32_t device_count;
} pippin_vk_loader;

/* It stays open until the process ends. Fails where there is no loader, or no device. */
pippin_status pippin_vk_load(const pippin_vk_loader **out, pippin_error *err);

/* What pippin has to know of a device. */
typedef struct {
    VkPhysicalDevice handle;
    VkPhysicalDeviceProperties properties;
    VkPhysicalDeviceVulkan11Properties v11;
    VkPhysicalDeviceVulkan12Properties v12;
    VkPhysicalDeviceMemoryProperties memory;
    uint32_t queue_family;
    bool portability;
    uint32_t m, n, k;  /* The cooperative matrix of int8 that products can use; 0 without one. */
    const char *lacks; /* Why it cannot be used, or NULL. */
} pippin_vk_traits;

pippin_status pippin_vk_inspect(const pippin_vk_loader *vk, uint32_t index, pippin_vk_traits *out, pippin_error *err);

/* "<doing>: <the cause>" for a result that is an error. */
pippin_status pippin_vk_check(VkResult result, const char *doing, pippin_error *err);

#endif
