/* GPUs, through Vulkan. docs/internals/vulkan.md explains the design. */
#ifndef PIPPIN_BACKENDS_VULKAN_VULKAN_H
#define PIPPIN_BACKENDS_VULKAN_VULKAN_H

#include "base/json.h"
#include "runtime/backend.h"

/* A back end for one engine, on the device with that number. Its first use is checked against `cpu`. */
pippin_status pippin_vulkan_open(size_t index, const pippin_backend *cpu, const pippin_backend **out,
                                 pippin_error *err);
/* Adds an object to the open array for each device. */
pippin_status pippin_vulkan_list(pippin_json_writer *json, pippin_error *err);

#endif
