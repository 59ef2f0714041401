#include "kernels/amx/registers.h"
#include "kernels/avx512/floats.h"
#include "kernels/tall_tiles.h"
#include "kernels/vnni.h"

enum { CHAINS = 16, ROWS = 16, WORDS = ROWS * TILE_ROW_BYTES / 4, SUM_TILES = 4 };

#include "kernels/peak_template.h"

static uint32_t peak_tiles(size_t rounds) {
    tile_shapes shapes = {0};
    for (int i = 0; i < SUM_TILES + 2; i++) shapes.row_bytes[i] = TILE_ROW_BYTES, shapes.rows[i] = ROWS;
    configure_tiles(shapes); /* This also zeroes them. */
    uint32_t memory[SUM_TILES][WORDS], total = 0;
    memset(memory, 1, sizeof memory);
    LOAD_TILE(4, memory, TILE_ROW_BYTES);
    LOAD_TILE(5, memory, TILE_ROW_BYTES);
    for (size_t round = 0; round < rounds; round++) {
        _tile_dpbssd(0, 4, 5);
        _tile_dpbssd(1, 4, 5);
        _tile_dpbssd(2, 4, 5);
        _tile_dpbssd(3, 4, 5);
    }
    _tile_stored(0, memory[0], TILE_ROW_BYTES);
    _tile_stored(1, memory[1], TILE_ROW_BYTES);
    _tile_stored(2, memory[2], TILE_ROW_BYTES);
    _tile_stored(3, memory[3], TILE_ROW_BYTES);
    _tile_release();
    for (int i = 0; i < SUM_TILES * WORDS; i++) total += memory[i / WORDS][i % WORDS];
    return total;
}

const pippin_peak_kernels pippin_peak_amx =
    PEAK_KERNELS_WITH(peak_tiles, (size_t)SUM_TILES * WORDS * TILE_ROW_BYTES * 2);
