/* A block of 32 inputs is one tile product for each half of a panel: half a step is just the row of weights that the
 * instruction wants, four bytes of each of 16 channels. The float sums stay in vector registers. */
#include "kernels/amx/registers.h"

#define LANES 16
#define BELOW pippin_matrix_tiles_avx512
#include "kernels/tall_template.h"

/* The intrinsics take a register's number as text. */
#define LEFT_DOTS 0
#define RIGHT_DOTS 1
#define LEFT_WEIGHTS 2
#define RIGHT_WEIGHTS 3
#define INPUTS 4

enum { HALVES = PIPPIN_PANEL / LANES, BYTE_STEPS = PIPPIN_INT8_BLOCK / 4 };

#define EACH_HALF UNROLLED for (int half = 0; half < HALVES; half++)
/* A bound that is constant keeps the sums in registers. */
#define EACH_ROW UNROLLED for (size_t r = 0; r < TALL_ROWS; r++) if (r < rows)

INLINE void configure(uint8_t rows) {
    configure_tiles((tile_shapes){.row_bytes = {[LEFT_DOTS] = TILE_ROW_BYTES,
                                                [RIGHT_DOTS] = TILE_ROW_BYTES,
                                                [LEFT_WEIGHTS] = TILE_ROW_BYTES,
                                                [RIGHT_WEIGHTS] = TILE_ROW_BYTES,
                                                [INPUTS] = PIPPIN_INT8_BLOCK},
                                  .rows = {[LEFT_DOTS] = rows,
                                           [RIGHT_DOTS] = rows,
                                           [LEFT_WEIGHTS] = BYTE_STEPS,
                                           [RIGHT_WEIGHTS] = BYTE_STEPS,
                                           [INPUTS] = rows}});
}

INLINE const uint8_t *steps_at(const pippin_packed_tile *tile, size_t block) {
    return block_at(tile, block) + tile->layout->scale_bytes;
}

/* Nibbles become the steps of an int8 block. */
INLINE void unpack(pippin_panel_format format, const pippin_packed_tile *tile, size_t block,
                   ints out[BYTE_STEPS][HALVES]) {
    typedef int8_t bytes __attribute__((vector_size(sizeof(ints))));
    const uint8_t *steps = steps_at(tile, block);
    const uint8_t *palettes = header_of(tile) + offsetof(pippin_panel_header, palettes);
    UNROLLED for (int step = 0; step < BYTE_STEPS; step++) EACH_HALF {
        words stored = (words)load_ints(steps + step / 2 * PIPPIN_PANEL_STEP_BYTES + half * sizeof(ints));
        words nibbles = stored >> (step % 2 * 4) & 0x0f0f0f0f;
        out[step][half] =
            format == PIPPIN_PANEL_INT4
                ? (ints)((bytes)nibbles - 8)
                : (ints)_mm512_shuffle_epi8((__m512i)load_ints(palettes + half * sizeof(ints)), (__m512i)nibbles);
    }
}

INLINE void start_dots(const pippin_int8_block *x, const uint8_t *steps) {
    LOAD_TILE(INPUTS, x, sizeof *x);
    LOAD_TILE(LEFT_WEIGHTS, steps, PIPPIN_PANEL_STEP_BYTES);
    LOAD_TILE(RIGHT_WEIGHTS, steps + TILE_ROW_BYTES, PIPPIN_PANEL_STEP_BYTES);
    _tile_zero(LEFT_DOTS);
    _tile_dpbssd(LEFT_DOTS, INPUTS, LEFT_WEIGHTS);
    _tile_zero(RIGHT_DOTS);
    _tile_dpbssd(RIGHT_DOTS, INPUTS, RIGHT_WEIGHTS);
}

INLINE void store_dots(ints dots[TALL_ROWS][HALVES]) {
    _tile_stored(LEFT_DOTS, &dots[0][0], sizeof *dots);
    _tile_stored(RIGHT_DOTS, &dots[0][1], sizeof *dots);
}

INLINE void add_dots(const pippin_packed_tile *tile, size_t rows, size_t block, ints dots[TALL_ROWS][HALVES],
                     floats sums[TALL_ROWS][HALVES]) {
    const pippin_int8_block *x = inputs_at(tile, block);
    const void *stored = block_at(tile, block);
    floats scales[HALVES];
    EACH_HALF scales[half] = tile->layout->scale_bytes
                                 ? (floats)_mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)stored + half))
                                 : 1 - (floats){0};
    EACH_ROW EACH_HALF sums[r][half] =
        _mm512_fmadd_ps(__builtin_convertvector(dots[r][half], floats), scales[half] * x[r].scale, sums[r][half]);
}

/* Tiles and vectors meet only through memory, and each waits long for the other's stores. So a turn of the loop does
 * one stage for each of four blocks: unpacking, multiplying, storing and adding. */
INLINE void multiply_panel(pippin_panel_format format, const pippin_packed_tile *tile) {
    const size_t rows = tile->rows, blocks = tile->layout->columns / PIPPIN_INT8_BLOCK;
    const bool nibbles = format != PIPPIN_PANEL_INT8;
    ints unpacked[2][BYTE_STEPS][HALVES], dots[2][TALL_ROWS][HALVES];
    floats sums[TALL_ROWS][HALVES];
    UNROLLED for (int r = 0; r < TALL_ROWS; r++) EACH_HALF sums[r][half] = (floats){0};
    configure((uint8_t)rows);
    for (size_t turn = 0; turn < blocks + 3; turn++) {
        if (turn >= 2 && turn - 2 < blocks) store_dots(dots[(turn - 2) % 2]);
        if (turn >= 1 && turn - 1 < blocks)
            start_dots(inputs_at(tile, turn - 1),
                       nibbles ? (const uint8_t *)unpacked[(turn - 1) % 2] : steps_at(tile, turn - 1));
        if (turn < blocks) prefetch_share(tile, turn);
        if (turn < blocks && nibbles) unpack(format, tile, turn, unpacked[turn % 2]);
        if (turn >= 3) add_dots(tile, rows, turn - 3, dots[(turn - 3) % 2], sums);
    }
    _tile_release();
    EACH_ROW EACH_HALF store_floats(tile->sums + r * PIPPIN_PANEL + half * LANES, sums[r][half]);
}

void pippin_use_tall_tiles_amx(pippin_matrix_tiles *tiles) { use_tall_tiles(tiles); }
