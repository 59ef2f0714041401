#include "weights/wide_palette.h"

#include <math.h>

#include "weights/decode.h"
#include "weights/palette.h"
#include "weights/quantize.h"

enum { MAX_ENTRIES = 256, WEIGHTS_PER_BIN = 32 };
enum { RUN = 32 }; /* RUN divides the width, and its indices fill whole bytes. */

/* Some rows, as one list of weights. */
typedef struct {
    const pippin_matrix_tiles *tiles;
    const pippin_matrix_source *source;
    size_t begin, end;
} group;

static void read_run(const group *g, size_t at, float *out) {
    pippin_decode_row(g->tiles, g->source, at / g->source->columns, at % g->source->columns, RUN, out);
}

/* With few weights most bins are empty, and the centres would stay where chance put the others. */
static void smooth(pippin_histogram *histogram, size_t weights) {
    size_t radius = WEIGHTS_PER_BIN * PIPPIN_HISTOGRAM_BINS / 2 / pippin_max(weights, 1);
    const pippin_histogram rough = *histogram;
    for (size_t bin = 0; bin < PIPPIN_HISTOGRAM_BINS; bin++)
        for (size_t near = bin - pippin_min(bin, radius); near <= bin + radius && near < PIPPIN_HISTOGRAM_BINS; near++)
            if (near != bin) histogram->mass[bin] += rough.mass[near];
}

static bool fit(const group *g, int size, float *entries) {
    pippin_histogram histogram = {.range = 0x1p-24f};
    float x[RUN];
    for (size_t at = g->begin; at < g->end; at += RUN) {
        read_run(g, at, x);
        float top = g->tiles->largest(x, RUN);
        if (!(top <= PIPPIN_FP16_MAX)) return false;
        histogram.range = fmaxf(histogram.range, top);
    }
    for (size_t at = g->begin; at < g->end; at += RUN) {
        read_run(g, at, x);
        for (size_t i = 0; i < RUN; i++)
            histogram.mass[pippin_min((size_t)((x[i] / histogram.range + 1) * (0.5f * PIPPIN_HISTOGRAM_BINS)),
                                      PIPPIN_HISTOGRAM_BINS - 1)]++;
    }
    smooth(&histogram, g->end - g->begin);
    double centres[MAX_ENTRIES];
    pippin_palette_centres(&histogram, size, centres);
    for (int i = 0; i < size; i++) entries[i] = pippin_round_to_fp16((float)centres[i]);
    return true;
}

static void encode(const group *g, unsigned bits, const float *entries, uint8_t *out) {
    uint32_t waiting = 0, waiting_bits = 0;
    for (size_t at = g->begin; at < g->end; at += RUN) {
        float x[RUN];
        read_run(g, at, x);
        for (size_t i = 0; i < RUN; i++) {
            uint32_t index = 0;
            for (uint32_t step = 1u << (bits - 1); step; step /= 2)
                index += 2 * x[i] > entries[index + step - 1] + entries[index + step] ? step : 0;
            waiting |= index << waiting_bits;
            for (waiting_bits += bits; waiting_bits >= 8; waiting_bits -= 8, waiting >>= 8) *out++ = (uint8_t)waiting;
        }
    }
}

pippin_status pippin_palettize_wide(const pippin_compute *compute, const pippin_matrix_source *source, const char *name,
                                    unsigned bits, uint8_t *data, void *table, pippin_error *err) {
    size_t size = pippin_quantized_source(source, NULL, NULL).palette.rows * source->columns;
    uint16_t *next = table;
    for (size_t begin = 0; begin < source->rows * source->columns; begin += size) {
        group g = {.tiles = &compute->kernels.matrix, .source = source, .begin = begin, .end = begin + size};
        float entries[MAX_ENTRIES] = {0};
        if (!fit(&g, 1 << bits, entries))
            return pippin_fail(err, PIPPIN_ERR_NUMERIC, "%s: a weight is not finite, or too large for fp16", name);
        for (int i = 0; i < 1 << bits; i++) *next++ = pippin_float_to_fp16(entries[i]);
        encode(&g, bits, entries, data + begin * bits / 8);
    }
    return PIPPIN_OK;
}
