/* The back end that every machine has, and the reference for any other. */
#ifndef PIPPIN_BACKENDS_CPU_CPU_H
#define PIPPIN_BACKENDS_CPU_CPU_H

#include "runtime/runtime.h"

extern const pippin_backend pippin_cpu_backend;

#endif
