#include "kernels/avx512/floats.h"
#include "kernels/vnni.h"

enum { CHAINS = 16 };

#include "kernels/peak_template.h"

const pippin_peak_kernels pippin_peak_avx512 = PEAK_KERNELS;
