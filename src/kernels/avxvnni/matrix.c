#include "kernels/avx2/matrix_primitives.h"
#include "kernels/vnni.h"

enum { AVXVNNI_TILE };

#include "kernels/matrix_template.h"

const pippin_matrix_tiles pippin_matrix_tiles_avxvnni = MATRIX_TILES();
