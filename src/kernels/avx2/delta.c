#include "kernels/avx2/floats.h"

#include "kernels/delta_template.h"
