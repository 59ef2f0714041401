/* The back end that every machine has, and the reference for any other. */
#ifndef PIPPIN_BACKENDS_CPU_CPU_H
#define PIPPIN_BACKENDS_CPU_CPU_H

#include "base/json.h"
#include "runtime/runtime.h"

extern const pippin_backend pippin_cpu_backend;

/* Adds its object to an open array of devices. */
void pippin_cpu_put_device(pippin_json_writer *json);

#endif
