#include "kernels/neon/floats.h"

#include "kernels/vector_template.h"
