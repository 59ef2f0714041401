/* The kinds of device that this build can compute on. A device is named by its kind and perhaps a number, as in
 * "vulkan:1"; NULL is "cpu". */
#ifndef PIPPIN_BACKENDS_BACKENDS_H
#define PIPPIN_BACKENDS_BACKENDS_H

#include "base/json.h"
#include "runtime/runtime.h"

/* For one engine. */
pippin_status pippin_backend_open(const char *device, pippin_math math, const pippin_backend **out, pippin_error *err);
bool pippin_device_is_cpu(const char *device);

/* Adds "devices", and "missing": why a kind has none. */
void pippin_backends_list(pippin_json_writer *json);

#endif
