#include "kernels/avx512/floats.h"

#include "kernels/delta_template.h"
