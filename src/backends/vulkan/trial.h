/* The first use of a device and driver: each kernel runs against the CPU, and the tiles are timed. */
#ifndef PIPPIN_BACKENDS_VULKAN_TRIAL_H
#define PIPPIN_BACKENDS_VULKAN_TRIAL_H

#include "backends/vulkan/device.h"
#include "runtime/backend.h"

/* Sets the device's `variants`. Fails if a kernel differs from `cpu`, or a variant from another by one bit. */
pippin_status pippin_vk_trial(pippin_vk_device *device, const pippin_backend *cpu, pippin_error *err);

#endif
