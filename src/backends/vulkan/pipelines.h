/* The kernels and their variants. A pipeline is compiled at its first use. */
#ifndef PIPPIN_BACKENDS_VULKAN_PIPELINES_H
#define PIPPIN_BACKENDS_VULKAN_PIPELINES_H

#include "backends/vulkan/device.h"
#include "base/bytes.h"

typedef enum {
    PIPPIN_VK_MAP,
    PIPPIN_VK_GROUPS,
    PIPPIN_VK_ATTENTION,
    PIPPIN_VK_PRODUCT,
    PIPPIN_VK_COOPERATIVE_PRODUCT
} pippin_vk_shader;

typedef struct {
    pippin_vk_shader shader;
    uint32_t rows;         /* That a workgroup takes. */
    uint32_t constants[7]; /* The shader's, by number. */
} pippin_vk_kernel;

/* The first variants of the product are for few rows. */
enum { PIPPIN_VK_FEW_ROW_VARIANTS = 3, PIPPIN_VK_VARIANTS = 7 };

/* Its `rows` is 0 if the device cannot run it. */
pippin_vk_kernel pippin_vk_product_variant(const pippin_vk_device *device, uint32_t format, uint32_t variant);
pippin_vk_kernel pippin_vk_product_for(const pippin_vk_device *device, uint32_t format, size_t rows);
pippin_vk_kernel pippin_vk_attention_for(const pippin_vk_device *device, size_t head_size, size_t rows,
                                         size_t sequences);

/* `saved` is what pippin_vk_pipelines_save gave in an earlier process, or empty. */
pippin_status pippin_vk_pipelines_open(pippin_vk_device *device, pippin_bytes saved, pippin_error *err);
void pippin_vk_pipelines_save(const pippin_vk_device *device, pippin_buffer *out);
void pippin_vk_pipelines_close(pippin_vk_device *device);
uint64_t pippin_vk_hash_shaders(void);

pippin_status pippin_vk_pipeline(pippin_vk_device *device, const pippin_vk_kernel *kernel, VkPipeline *out,
                                 pippin_error *err);

#endif
