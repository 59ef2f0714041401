/* Levels whose instructions multiply whole matrices of bytes. They replace the packed tiles of the level below with
 * tiles of PIPPIN_MAX_TILE_ROWS rows, which read the same panels and give the same bits. */
#ifndef PIPPIN_KERNELS_TALL_TILES_H
#define PIPPIN_KERNELS_TALL_TILES_H

#include "kernels/matrix_tiles.h"
#include "kernels/peak.h"

void pippin_use_tall_tiles_amx(pippin_matrix_tiles *tiles);
void pippin_use_tall_tiles_i8mm(pippin_matrix_tiles *tiles);
extern const pippin_peak_kernels pippin_peak_amx, pippin_peak_i8mm;

#endif
