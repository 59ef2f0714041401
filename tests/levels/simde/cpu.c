/* Stands in for CPU detection, so that the tests run the levels which are emulated. */
#include "base/cpu.h"

bool pippin_cpu_supports(pippin_cpu_level level) {
    return level == PIPPIN_CPU_SCALAR || level == PIPPIN_CPU_AVXVNNI || level == PIPPIN_CPU_AVX512 ||
           level == PIPPIN_CPU_AMX;
}
