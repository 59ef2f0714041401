/* An open Vulkan device: its memory, its queue and its pipelines. All models of a process share it, and it stays open
 * until the process ends, since a cache may keep its pages longer than any model. Its users hold `lock`. */
#ifndef PIPPIN_BACKENDS_VULKAN_DEVICE_H
#define PIPPIN_BACKENDS_VULKAN_DEVICE_H

#include <pthread.h>

#include "backends/vulkan/arguments.h"
#include "backends/vulkan/loader.h"
#include "base/buffer.h"
#include "cache/page.h"

typedef enum {
    PIPPIN_VK_LOCAL,
    PIPPIN_VK_UPLOAD,  /* Mapped, for the host to write. */
    PIPPIN_VK_DOWNLOAD /* Mapped, for the host to read. */
} pippin_vk_memory_kind;

/* A zeroed one is empty. */
typedef struct {
    VkBuffer handle;
    VkDeviceMemory memory;
    pippin_vk_address address;
    size_t size;
    uint8_t *mapped;
} pippin_vk_buffer;

typedef struct {
    pippin_page_memory pages; /* First, so that its functions can find the device. */
    const pippin_vk_loader *vk;
    pippin_vk_traits traits;
    pthread_mutex_t lock;
    VkDevice handle;
    VkQueue queue;
    VkCommandPool pool;
    VkResult failure; /* Once a submission has failed, what the device holds is unknown, so all later ones fail. */

    VkCommandBuffer transfers; /* Fills and copies, which go ahead of the next submission. */
    bool has_transfers;
    pippin_vk_address last_copy[2];
    struct pippin_vk_slab *slabs;

    VkPipelineLayout layout;
    VkPipelineCache pipeline_cache;
    pippin_buffer pipelines;
    uint32_t variants[PIPPIN_VK_FORMATS]; /* Of the product of many rows. */
    bool forced;                          /* For the trial: `forced_variant` serves any number of rows. */
    uint32_t forced_variant;

    /* What a pass needs: its inputs as written and as read, its intermediate results, and its outputs. */
    pippin_vk_buffer staging, inputs, work, outputs;
    uint64_t generation; /* Counts the times that one of those was replaced. */
} pippin_vk_device;

/* `*out` has its traits. Whatever the result, it can be closed. */
pippin_status pippin_vk_device_start(pippin_vk_device *device, pippin_error *err);
void pippin_vk_device_stop(pippin_vk_device *device);

pippin_status pippin_vk_buffer_create(pippin_vk_device *device, pippin_vk_memory_kind kind, size_t size,
                                      pippin_vk_buffer *out, pippin_error *err);
void pippin_vk_buffer_destroy(pippin_vk_device *device, pippin_vk_buffer *buffer);
/* For one of the device's own buffers. Its content is lost if it has to grow. */
pippin_status pippin_vk_buffer_reserve(pippin_vk_device *device, pippin_vk_memory_kind kind, size_t size,
                                       pippin_vk_buffer *buffer, pippin_error *err);

pippin_status pippin_vk_commands_create(pippin_vk_device *device, VkCommandBuffer *out, pippin_error *err);
VkResult pippin_vk_commands_begin(const pippin_vk_device *device, VkCommandBuffer commands);
/* What was written before is visible after, to the host too if `to_host`. */
void pippin_vk_barrier(const pippin_vk_device *device, VkCommandBuffer commands, bool to_host);
/* The transfers, ready for more. NULL once the device has failed. */
VkCommandBuffer pippin_vk_transfers(pippin_vk_device *device);
/* Runs the transfers and then `commands`, which may be NULL, and waits for them. */
pippin_status pippin_vk_submit(pippin_vk_device *device, VkCommandBuffer commands, pippin_error *err);

#endif
