/* The tiles. One body serves every row count, so a row's arithmetic cannot depend on its neighbours.
 *
 * Up to HELD_ROWS rows, a packed tile keeps its float sums in registers over a run of blocks. With more, it gives all
 * its registers to the integer sums of one block, and the float sums cost a load and a store per eight dot products. */
#ifndef PIPPIN_KERNELS_MATRIX_PRODUCT_TEMPLATE_H
#define PIPPIN_KERNELS_MATRIX_PRODUCT_TEMPLATE_H

enum { RUN_BYTES = 1152 }; /* Of one panel, before it is the turn of the next that is read beside it. */
enum { WIDE_STEPS = 4 };   /* Of 16-bit weights, in a turn of their loop, whose counting would else slow the decoder. */
enum { LINE = 64, VECTOR_BYTES = LANES * 4, TILE_CHANNELS = TILE_VECTORS * LANES };
_Static_assert(TILE_CHANNELS == 16 || TILE_CHANNELS == 32, "a tile reads whole cache lines of a step");
_Static_assert(PIPPIN_MAX_TILE_ROWS % TILE_ROWS == 0 && FLOAT_ROWS <= MAX_CONSTANT_ROWS, "see WITH_CONSTANT_ROWS");

#define EACH_ROW UNROLLED for (int r = 0; r < rows; r++)
#define EACH_VECTOR UNROLLED for (int v = 0; v < channels_of(rows) / LANES; v++)
#define EACH_FLOAT_VECTOR UNROLLED for (int v = 0; v < TILE_VECTORS; v++)

/* One row leaves the registers for a whole panel of wide vectors, which is then read straight through. */
enum { MOST_VECTORS = LANES >= 8 ? PIPPIN_PANEL / LANES : TILE_VECTORS };
INLINE int channels_of(int rows) { return rows == 1 ? MOST_VECTORS * LANES : TILE_CHANNELS; }

/* A tile's channels of one block. Every pointer is already at the first of them. */
typedef struct {
    const uint8_t *scales, *steps, *palettes;
    const uint8_t *ahead; /* Mirrors `steps` for prefetching. */
    size_t columns;
    const uint8_t *x;
    float *sums;
} block_part;

INLINE size_t input_bytes(pippin_panel_format format) {
    return format == PIPPIN_PANEL_INT16 ? sizeof(pippin_int16_block) : sizeof(pippin_int8_block);
}

INLINE ints input_correction(const uint8_t *x, int row) {
    return all_ints(((const pippin_int8_block *)x)[row].correction);
}

INLINE floats input_scale(pippin_panel_format format, const uint8_t *x, int row) {
    return all_floats(format == PIPPIN_PANEL_INT16 ? ((const pippin_int16_block *)x)[row].scale
                                                   : ((const pippin_int8_block *)x)[row].scale);
}

/* Starting a sum here cancels the bias that makes weights unsigned. */
INLINE ints start_of_sum(pippin_panel_format format, const uint8_t *x, int row) {
    if (format == PIPPIN_PANEL_INT4) return NARROW_NIBBLE_SUMS ? all_ints(0) : input_correction(x, row);
    if (format == PIPPIN_PANEL_INT16 || !UNSIGNED_WEIGHTS) return all_ints(0);
    return (ints)((words)input_correction(x, row) << 4);
}

INLINE floats end_of_sum(pippin_panel_format format, ints sum, const uint8_t *x, int row) {
    if (format == PIPPIN_PANEL_INT4 && NARROW_NIBBLE_SUMS)
        sum = dot_shorts(input_correction(x, row), sum, all_ints(0x00010001));
    return to_floats(sum);
}

INLINE ints bias_bytes(ints bytes) { return UNSIGNED_WEIGHTS ? (ints)((words)bytes ^ 0x80808080) : bytes; }

INLINE ints unpack(pippin_panel_format format, ints stored, int half, const uint8_t *palettes) {
    if (format == PIPPIN_PANEL_INT16) return stored;
    if (format == PIPPIN_PANEL_INT8) return bias_bytes(stored);
    ints nibbles = (ints)((words)stored >> (half * 4)) & 0x0f0f0f0f;
    return format == PIPPIN_PANEL_INT4 ? nibbles : look_up(bias_bytes(load_ints(palettes)), nibbles);
}

INLINE ints dot(pippin_panel_format format, ints sum, ints weights, ints x) {
    if (format == PIPPIN_PANEL_INT4) return dot_nibbles(sum, weights, x);
    return format == PIPPIN_PANEL_INT16 ? dot_shorts(sum, weights, x) : dot_bytes(sum, weights, x);
}

INLINE void add_step(int rows, pippin_panel_format format, bool streaming, block_part part, size_t step,
                     ints dots[TILE_ROWS][MOST_VECTORS]) {
    const int halves = format == PIPPIN_PANEL_INT4 || format == PIPPIN_PANEL_PALETTE4 ? 2 : 1;
    const size_t at = step * PIPPIN_PANEL_STEP_BYTES;
    if (streaming)
        UNROLLED for (int line = 0; line < channels_of(rows) * 4; line += LINE)
            __builtin_prefetch(part.ahead + at + line);
    UNROLLED for (int half = 0; half < halves; half++) {
        ints weights[MOST_VECTORS];
        EACH_VECTOR weights[v] =
            unpack(format, load_ints(part.steps + at + v * VECTOR_BYTES), half, part.palettes + v * VECTOR_BYTES);
        EACH_ROW {
            ints inputs = broadcast_word(part.x + (step * halves + half) * 4 + r * input_bytes(format));
            EACH_VECTOR dots[r][v] = dot(format, dots[r][v], weights[v], inputs);
        }
    }
}

/* A short block is straight code: around a loop, GCC shuffles the sums between registers. */
INLINE void add_block_part(int rows, pippin_panel_format format, bool scaled, bool streaming, block_part part,
                           floats held[TILE_ROWS][MOST_VECTORS]) {
    const bool wide = format == PIPPIN_PANEL_INT16;
    /* Hiding where these come from keeps each access one register plus a constant. */
    __asm__("" : "+r"(part.steps), "+r"(part.ahead));
    ints dots[TILE_ROWS][MOST_VECTORS];
    EACH_ROW EACH_VECTOR dots[r][v] = start_of_sum(format, part.x, r);
    if (wide) {
        for (size_t first = 0; first < part.columns / 2; first += WIDE_STEPS)
            UNROLLED for (size_t i = 0; i < WIDE_STEPS; i++) add_step(rows, format, streaming, part, first + i, dots);
    } else {
        const size_t steps = PIPPIN_INT8_BLOCK / (format == PIPPIN_PANEL_INT8 ? 4 : 8);
        UNROLLED for (size_t step = 0; step < steps; step++) add_step(rows, format, streaming, part, step, dots);
    }

    floats scales[MOST_VECTORS];
    EACH_VECTOR scales[v] = !scaled ? all_floats(1)
                            : wide  ? load_floats(part.scales + v * VECTOR_BYTES)
                                    : load_fp16(part.scales + v * LANES * 2);
    EACH_ROW {
        floats scale = input_scale(format, part.x, r);
        EACH_VECTOR {
            float *sum = part.sums + r * PIPPIN_PANEL + v * LANES;
            floats value = end_of_sum(format, dots[r][v], part.x, r);
            floats total = multiply_add(value, scaled ? scales[v] * scale : scale,
                                        rows <= HELD_ROWS ? held[r][v] : load_floats(sum));
            if (rows <= HELD_ROWS)
                held[r][v] = total;
            else
                store_floats(sum, total);
        }
    }
}

/* Blocks `first` up to `end` of some channels of one panel. A `streaming` tile prefetches as much as it reads; others
 * share that work with the many tiles that pass over the same panel, and ask for their share once a block. */
INLINE void add_run(int rows, pippin_panel_format format, bool scaled, bool streaming, const pippin_packed_tile *tile,
                    size_t stream, size_t channel, size_t first, size_t end) {
    const pippin_panel_layout *layout = tile->layout;
    const bool wide = format == PIPPIN_PANEL_INT16;
    const size_t scale_size = scaled * (wide ? sizeof(float) : sizeof(uint16_t)),
                 scale_bytes = PIPPIN_PANEL * scale_size;
    const size_t block_bytes = layout->block_bytes, prefetch_step = tile->prefetch_step;
    const size_t x_bytes = (rows + tile->other_rows) * input_bytes(format);
    const uint8_t *panel = tile->panel + stream * tile->stream_bytes;
    const uint8_t *block = panel + layout->header_bytes + first * block_bytes;
    const uint8_t *ahead = panel + layout->header_bytes + tile->ahead + first * prefetch_step;
    block_part part = {.palettes = panel + tile->header * sizeof(pippin_panel_header) +
                                   offsetof(pippin_panel_header, palettes) + channel * 4,
                       .x = (const uint8_t *)tile->x + first * x_bytes,
                       .sums = tile->sums + stream * rows * PIPPIN_PANEL + channel};
    floats held[TILE_ROWS][MOST_VECTORS];
    if (rows <= HELD_ROWS) EACH_ROW EACH_VECTOR held[r][v] = load_floats(part.sums + r * PIPPIN_PANEL + v * LANES);
    for (size_t at = first; at < end; at++, block += block_bytes, ahead += prefetch_step, part.x += x_bytes) {
        if (scaled || !streaming) __builtin_prefetch(ahead);
        if (streaming && scale_bytes > LINE) __builtin_prefetch(ahead + LINE);
        for (size_t line = LINE; wide && !streaming && line < prefetch_step; line += LINE)
            __builtin_prefetch(ahead + line);
        part.scales = block + channel * scale_size;
        part.steps = block + scale_bytes + channel * 4;
        part.ahead = ahead + scale_bytes + channel * 4;
        if (wide) part.columns = pippin_min(layout->columns - at * PIPPIN_INT16_BLOCK, PIPPIN_INT16_BLOCK);
        add_block_part(rows, format, scaled, streaming, part, held);
    }
    if (rows <= HELD_ROWS) EACH_ROW EACH_VECTOR store_floats(part.sums + r * PIPPIN_PANEL + v * LANES, held[r][v]);
}

INLINE void add_blocks(int rows, pippin_panel_format format, bool scaled, const pippin_packed_tile *tile) {
    const pippin_panel_layout *layout = tile->layout;
    const size_t blocks =
        pippin_divide_up(layout->columns, format == PIPPIN_PANEL_INT16 ? PIPPIN_INT16_BLOCK : PIPPIN_INT8_BLOCK);
    const bool alone = tile->streams == 1 && channels_of(rows) == PIPPIN_PANEL;
    const size_t run = alone ? blocks : pippin_divide_up(RUN_BYTES, layout->block_bytes);
    const size_t most_at_once = format == PIPPIN_PANEL_INT16 ? 12 * LINE : LINE; /* Its blocks are as much longer. */
    for (size_t first = 0; first < blocks; first += run)
        for (size_t stream = 0; stream < tile->streams; stream++)
            for (size_t channel = 0, end = pippin_min(first + run, blocks); channel < PIPPIN_PANEL;
                 channel += channels_of(rows))
                if (rows == TILE_ROWS && tile->prefetch_step <= most_at_once)
                    add_run(rows, format, scaled, false, tile, stream, channel, first, end);
                else
                    add_run(rows, format, scaled, true, tile, stream, channel, first, end);
}

static void begin_tile(const pippin_packed_tile *tile) {
    for (size_t stream = 0; stream < tile->streams; stream++)
        for (size_t at = 0; at < tile->layout->header_bytes; at += LINE)
            __builtin_prefetch(tile->panel + stream * tile->stream_bytes + tile->ahead + at);
    memset(tile->sums, 0, tile->streams * tile->rows * PIPPIN_PANEL * sizeof(float));
}

static void apply_channel_scales(const pippin_packed_tile *tile) {
    float *sums = tile->sums;
    for (size_t stream = 0; stream < tile->streams; stream++) {
        const uint8_t *scales = tile->panel + stream * tile->stream_bytes + tile->header * sizeof(pippin_panel_header);
        for (size_t row = 0; row < tile->rows; row++, sums += PIPPIN_PANEL)
            UNROLLED for (int c = 0; c < PIPPIN_PANEL; c += LANES)
                store_floats(sums + c, load_floats(sums + c) * load_floats(scales + c * sizeof(float)));
    }
}

INLINE void packed_tile(pippin_panel_format format, const pippin_packed_tile *tile) {
    begin_tile(tile);
    if (format == PIPPIN_PANEL_INT16 || tile->layout->scale_bytes)
        WITH_CONSTANT_ROWS(tile->rows, TILE_ROWS, add_blocks(ROWS, format, true, tile));
    else
        WITH_CONSTANT_ROWS(tile->rows, TILE_ROWS, add_blocks(ROWS, format, false, tile));
    if (tile->layout->header_bytes) apply_channel_scales(tile);
}

static void int4_tile(const pippin_packed_tile *tile) { packed_tile(PIPPIN_PANEL_INT4, tile); }
static void palette4_tile(const pippin_packed_tile *tile) { packed_tile(PIPPIN_PANEL_PALETTE4, tile); }
static void int8_tile(const pippin_packed_tile *tile) { packed_tile(PIPPIN_PANEL_INT8, tile); }
static void int16_tile(const pippin_packed_tile *tile) { packed_tile(PIPPIN_PANEL_INT16, tile); }

INLINE void add_float_part(int rows, const pippin_float_tile *tile, size_t first_row, size_t channel) {
    float *out = tile->sums + first_row * PIPPIN_PANEL + channel;
    floats sums[FLOAT_ROWS][TILE_VECTORS];
    const float *x[FLOAT_ROWS];
    EACH_ROW x[r] = tile->x[first_row + r];
    EACH_ROW EACH_FLOAT_VECTOR sums[r][v] = load_floats(out + r * PIPPIN_PANEL + v * LANES);
    const float *panel = tile->panel + channel;
    for (size_t left = tile->depth, at = tile->first * tile->step; left; left--, at += tile->step) {
        floats weights[TILE_VECTORS];
        EACH_FLOAT_VECTOR weights[v] = load_floats(panel + v * LANES);
        panel += PIPPIN_PANEL;
        EACH_ROW {
            floats input = all_floats(x[r][at]);
            EACH_FLOAT_VECTOR sums[r][v] = multiply_add(weights[v], input, sums[r][v]);
        }
    }
    EACH_ROW EACH_FLOAT_VECTOR store_floats(out + r * PIPPIN_PANEL + v * LANES, sums[r][v]);
}

static void float_tile(const pippin_float_tile *tile) {
    for (size_t row = 0; row < tile->rows; row += FLOAT_ROWS)
        for (size_t channel = 0; channel < PIPPIN_PANEL; channel += TILE_CHANNELS)
            WITH_CONSTANT_ROWS(pippin_min(tile->rows - row, FLOAT_ROWS), FLOAT_ROWS,
                               add_float_part(ROWS, tile, row, channel));
}

static void store_sums(const float *sums, size_t rows, const float *bias, float *const *out, size_t column) {
    for (size_t row = 0; row < rows; row++, sums += PIPPIN_PANEL) {
        float *to = out[row] + column;
        UNROLLED for (int c = 0; c < PIPPIN_PANEL; c += LANES)
            store_floats(to + c, bias ? load_floats(sums + c) + load_floats(bias + c) : load_floats(sums + c));
    }
}

#endif
