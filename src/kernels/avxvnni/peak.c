#include "kernels/avx2/floats.h"
#include "kernels/vnni.h"

enum { CHAINS = 12 };

#include "kernels/peak_template.h"

const pippin_peak_kernels pippin_peak_avxvnni = PEAK_KERNELS;
