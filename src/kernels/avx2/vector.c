#include "kernels/avx2/floats.h"

#include "kernels/vector_template.h"
