#include "backends/backends.h"

#include "backends/cpu/cpu.h"

const pippin_backend *const pippin_backends[] = {&pippin_cpu_backend, NULL};
