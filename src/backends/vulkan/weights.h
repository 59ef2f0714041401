/* A model's weights and constants in the device's memory. Matrices stay compressed; arguments.h has their layout. */
#ifndef PIPPIN_BACKENDS_VULKAN_WEIGHTS_H
#define PIPPIN_BACKENDS_VULKAN_WEIGHTS_H

#include "backends/vulkan/device.h"
#include "base/arena.h"
#include "base/map.h"
#include "weights/matrix.h"

typedef struct {
    const pippin_matrix *source;
    pippin_vk_address panels;
    uint32_t format, panel_chunks, scale_chunks;
} pippin_vk_matrix;

/* Zeroed but for the first two, it is empty. */
typedef struct {
    pippin_vk_device *device;
    const pippin_compute *compute;
    pippin_arena arena;
    pippin_map matrices;
    struct pippin_vk_heap *heaps;
    size_t bytes;
} pippin_vk_weights;

/* One of PIPPIN_VK_FORMATS, for a matrix that is packed. */
uint32_t pippin_vk_format_of(const pippin_matrix *matrix);
/* Each matrix is copied once, however many functions multiply by it. */
pippin_status pippin_vk_add_matrix(pippin_vk_weights *weights, const pippin_matrix *source,
                                   const pippin_vk_matrix **out, pippin_error *err);
pippin_status pippin_vk_add_floats(pippin_vk_weights *weights, const float *floats, size_t count,
                                   pippin_vk_address *out, pippin_error *err);
void pippin_vk_weights_free(pippin_vk_weights *weights);

#endif
