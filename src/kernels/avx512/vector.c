#include "kernels/avx512/floats.h"

#include "kernels/vector_template.h"
