#include "kernels/neon/floats.h"

#include "kernels/delta_template.h"
