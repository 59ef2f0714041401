/* The back end of one engine, on a device that is open. */
#ifndef PIPPIN_BACKENDS_VULKAN_BACKEND_H
#define PIPPIN_BACKENDS_VULKAN_BACKEND_H

#include "backends/vulkan/device.h"
#include "runtime/backend.h"

/* The engine that is given it closes it. */
pippin_status pippin_vk_backend_create(pippin_vk_device *device, const pippin_backend **out, pippin_error *err);

#endif
