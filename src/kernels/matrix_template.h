/* A level's matrix kernels, over the primitives of matrix_lanes.h. MATRIX_TILES initialises its table, and takes
 * the optional members. */
#ifndef PIPPIN_KERNELS_MATRIX_TEMPLATE_H
#define PIPPIN_KERNELS_MATRIX_TEMPLATE_H

#include "kernels/matrix_convert_template.h"
#include "kernels/matrix_product_template.h"

#define MATRIX_TILES(...)                                                                                              \
    {.tile_rows = TILE_ROWS,                                                                                           \
     .streams = STREAMS,                                                                                               \
     .prefetch_bytes = PREFETCH_BYTES,                                                                                 \
     .packed_tile = {[PIPPIN_PANEL_INT4] = int4_tile,                                                                  \
                     [PIPPIN_PANEL_PALETTE4] = palette4_tile,                                                          \
                     [PIPPIN_PANEL_INT8] = int8_tile,                                                                  \
                     [PIPPIN_PANEL_INT16] = int16_tile},                                                               \
     .float_tile = float_tile,                                                                                         \
     .store_sums = store_sums,                                                                                         \
     .round_int8 = round_int8,                                                                                         \
     .round_int16 = round_int16,                                                                                       \
     .interleave = interleave,                                                                                         \
     .widen = widen,                                                                                                   \
     .rescale = rescale,                                                                                               \
     .largest = largest,                                                                                               \
     .quantize_int8 = quantize_int8,                                                                                   \
     .quantize_int4 = quantize_int4,                                                                                   \
     __VA_ARGS__}

#endif
