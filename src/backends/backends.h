/* The back ends of this build, the preferred one first. The last is the CPU, which every machine has. */
#ifndef PIPPIN_BACKENDS_BACKENDS_H
#define PIPPIN_BACKENDS_BACKENDS_H

#include "runtime/runtime.h"

extern const pippin_backend *const pippin_backends[]; /* Ends with NULL. */

#endif
