#include "weights/levels.h"

#include <assert.h>
#include <math.h>

#include "weights/palette.h"

enum {
    LANES = PIPPIN_PANEL,
    BLOCK = PIPPIN_INT8_BLOCK,
    BINS = PIPPIN_HISTOGRAM_BINS,
    WEIGHTS_PER_BIN = 32,
    FEEDBACK_DEPTH = 128 /* Errors that stay in the cache while a block's columns pass over them. */
};

/* The scales that are tried, as shares of the largest weight. Rows that share a palette differ in their outliers. */
static const float BLOCK_SHARES[] = {0.8f, 0.85f, 0.9f, 0.95f, 1, 1.05f, 1.1f, 1.15f};
static const float ROW_SHARES[] = {0.6f,  0.64f, 0.68f, 0.72f, 0.76f, 0.8f,  0.85f, 0.9f,
                                   0.95f, 1,     1.07f, 1.14f, 1.21f, 1.28f, 1.36f, 1.44f};

/* Between the best for blocks of normal weights and for Student's t with 6 degrees of freedom, by Lloyd's iteration.
 * They are symmetric so that scales can be positive, and 128ths so that fast math looks them up exactly. */
const float pippin_uneven_levels[16] = {
    -127 / 128.0f, -96 / 128.0f, -74 / 128.0f, -57 / 128.0f, -42 / 128.0f, -29 / 128.0f, -17 / 128.0f, -6 / 128.0f,
    6 / 128.0f,    17 / 128.0f,  29 / 128.0f,  42 / 128.0f,  57 / 128.0f,  74 / 128.0f,  96 / 128.0f,  127 / 128.0f};

static float cost_of(const pippin_rounded_panel *panel, size_t column) {
    return panel->importance ? panel->importance->costs[column] : 1;
}

static float as_scale(float value) { return fmaxf(pippin_round_to_fp16(fminf(value, PIPPIN_FP16_MAX)), 0x1p-24f); }

static void find_largest(const float *weights, size_t columns, float *restrict out) {
    for (size_t i = 0; i < LANES; i++) out[i] = 0x1p-24f;
    for (const float *restrict w = weights; w < weights + columns * LANES; w += LANES)
        for (size_t i = 0; i < LANES; i++) out[i] = fabsf(w[i]) > out[i] ? fabsf(w[i]) : out[i];
}

/* Of a column, in bins from -1 to 1; the outer ones take all beyond. */
static void find_bins(const float *restrict weights, const float *restrict inverse_scales, int32_t *restrict out) {
    for (size_t i = 0; i < LANES; i++) {
        int32_t bin = (int32_t)((weights[i] * inverse_scales[i] + 1) * (0.5f * BINS));
        out[i] = bin < 0 ? 0 : bin < BINS ? bin : BINS - 1;
    }
}

/* With few weights most bins are empty, and many centres would stay where chance put the others. */
static void smooth(pippin_histogram *histogram, size_t weights) {
    size_t radius = WEIGHTS_PER_BIN * BINS / 2 / weights;
    const pippin_histogram rough = *histogram;
    for (size_t bin = 0; bin < BINS; bin++)
        for (size_t near = bin - pippin_min(bin, radius); near <= bin + radius && near < BINS; near++)
            if (near != bin) histogram->mass[bin] += rough.mass[near];
}

static void fit_entries(pippin_histogram *histogram, size_t weights, unsigned bits, float *entries) {
    if (1 << bits == PIPPIN_PALETTE_SIZE) {
        pippin_palette palette = pippin_palette_fit(histogram);
        for (size_t i = 0; i < PIPPIN_PALETTE_SIZE; i++) entries[i] = palette.step * (float)palette.multiples[i];
    } else {
        double centres[PIPPIN_MAX_PALETTE];
        smooth(histogram, weights);
        pippin_palette_centres(histogram, 1 << bits, centres);
        for (int i = 0; i < 1 << bits; i++) entries[i] = pippin_round_to_fp16((float)centres[i]);
    }
}

void pippin_panel_fit_palettes(const pippin_rounded_panel *panel, pippin_panel_palettes *palettes) {
    pippin_histogram histograms[PIPPIN_MAX_PANEL_PALETTES] = {0};
    float largest[LANES], inverses[LANES], *masses[LANES];
    find_largest(panel->weights, panel->columns, largest);
    for (size_t i = 0; i < LANES; i++) inverses[i] = 1 / largest[i], masses[i] = histograms[i / palettes->group].mass;
    for (size_t column = 0; column < panel->columns; column++) {
        int32_t bins[LANES];
        float cost = cost_of(panel, column);
        find_bins(panel->weights + column * LANES, inverses, bins);
        for (size_t i = 0; i < panel->rows; i++) masses[i][bins[i]] += cost * largest[i] * largest[i];
    }
    for (size_t i = 0; i * palettes->group < panel->rows; i++) {
        histograms[i].range = 1;
        fit_entries(&histograms[i], pippin_min(palettes->group, panel->rows) * panel->columns, palettes->bits,
                    palettes->entries[i]);
    }
}

/* A smaller scale clips the row's largest weights, and any may happen to suit its most important ones. */
void pippin_panel_fit_scales(const pippin_rounded_panel *panel, pippin_panel_palettes *palettes) {
    float nearest[PIPPIN_MAX_PANEL_PALETTES][BINS], largest[LANES], least[LANES];
    const float *tables[LANES];
    for (size_t group = 0; group * palettes->group < LANES; group++) {
        const float *entry = palettes->entries[group], *last = entry + (1 << palettes->bits) - 1;
        for (int bin = 0; bin < BINS; bin++) {
            while (entry < last && entry[0] + entry[1] < ((float)bin + 0.5f) * (4.0f / BINS) - 2) entry++;
            nearest[group][bin] = *entry;
        }
    }
    for (size_t i = 0; i < LANES; i++) tables[i] = nearest[i / palettes->group], least[i] = INFINITY;
    find_largest(panel->weights, panel->columns, largest);
    for (size_t attempt = 0; attempt < PIPPIN_COUNT(ROW_SHARES); attempt++) {
        float scales[LANES], inverses[LANES], sums[LANES] = {0};
        for (size_t i = 0; i < LANES; i++) {
            scales[i] = as_scale(largest[i] * ROW_SHARES[attempt]);
            inverses[i] = 1 / scales[i];
        }
        for (size_t column = 0; column < panel->columns; column++) {
            const float *weights = panel->weights + column * LANES;
            float cost = cost_of(panel, column), errors[LANES];
            int32_t bins[LANES];
            find_bins(weights, inverses, bins);
            for (size_t i = 0; i < LANES; i++) errors[i] = tables[i][bins[i]];
            for (size_t i = 0; i < LANES; i++) {
                float error = errors[i] * scales[i] - weights[i];
                sums[i] += cost * error * error;
            }
        }
        for (size_t i = 0; i < LANES; i++)
            if (!attempt || sums[i] < least[i]) least[i] = sums[i], palettes->scales[i] = scales[i];
    }
}

/* The levels of the columns that are being rounded: palettes of so many bits, or with 0 the integers from -8 to 7. */
typedef struct {
    unsigned bits;
    const float *entries[LANES];
    float scales[LANES];
} levels;

static void nearest_entries(const levels *l, const float *restrict targets, uint8_t *restrict codes,
                            float *restrict values) {
    float doubled[LANES];
    uint32_t indices[LANES] = {0};
    for (size_t i = 0; i < LANES; i++) doubled[i] = 2 * targets[i] / l->scales[i];
    for (uint32_t step = 1u << (l->bits - 1); step; step /= 2)
        for (size_t i = 0; i < LANES; i++) {
            const float *above = l->entries[i] + indices[i] + step;
            indices[i] += step * (doubled[i] > above[-1] + above[0]);
        }
    for (size_t i = 0; i < LANES; i++) codes[i] = (uint8_t)indices[i], values[i] = l->entries[i][indices[i]];
}

static void nearest_integers(const levels *l, const float *restrict targets, uint8_t *restrict codes,
                             float *restrict values) {
    for (size_t i = 0; i < LANES; i++) {
        float steps = targets[i] / l->scales[i];
        steps = steps > -8 ? steps : -8;
        values[i] = steps < 7 ? steps : 7;
    }
    for (size_t i = 0; i < LANES; i++) {
        values[i] = values[i] + 0x1.8p23f - 0x1.8p23f;
        codes[i] = (uint8_t)((int32_t)values[i] & 15);
    }
}

/* Adds to the targets of `count` columns, from `column` in the span's order, what the errors from `first` to `end` ask
 * of them. */
static void feed_back(const pippin_rounded_panel *panel, const pippin_span *span, size_t column, size_t count,
                      size_t first, size_t end, float *targets) {
    const float *factors[BLOCK];
    for (size_t j = 0; j < count; j++)
        factors[j] = pippin_span_panel(span, column / BLOCK * BLOCK) + column % BLOCK + j;
    for (; first < end; first += FEEDBACK_DEPTH)
        panel->tiles->float_tile(&(pippin_float_tile){factors, count, first, BLOCK,
                                                      pippin_min(end - first, FEEDBACK_DEPTH),
                                                      panel->errors + first * LANES, targets});
}

/* Of a few stretches of the levels over a block, each with its least-squares scale, the one that costs least. */
static void fit_uneven_scales(const float *targets, const float *costs, float *scales) {
    const float *positive = pippin_uneven_levels + 8;
    float largest[LANES], most[LANES] = {0};
    find_largest(targets, BLOCK, largest);
    memcpy(scales, largest, sizeof largest);
    for (size_t attempt = 0; attempt < PIPPIN_COUNT(BLOCK_SHARES); attempt++) {
        float inverses[LANES], products[LANES] = {0}, squares[LANES] = {0};
        for (size_t i = 0; i < LANES; i++) inverses[i] = 1 / (largest[i] * BLOCK_SHARES[attempt]);
        for (size_t j = 0; j < BLOCK; j++)
            for (size_t i = 0; i < LANES; i++) {
                float size = fabsf(targets[j * LANES + i]), level = positive[0];
#pragma GCC unroll 8
                for (size_t k = 1; k < 8; k++)
                    level +=
                        size * inverses[i] > (positive[k - 1] + positive[k]) / 2 ? positive[k] - positive[k - 1] : 0;
                products[i] += costs[j] * level * size, squares[i] += costs[j] * level * level;
            }
        for (size_t i = 0; i < LANES; i++) {
            float scale = products[i] / squares[i];
            if (scale * products[i] > most[i]) most[i] = scale * products[i], scales[i] = scale;
        }
    }
    for (size_t i = 0; i < LANES; i++) scales[i] = as_scale(scales[i]);
}

/* `columns` may be NULL without an importance. */
static void choose_block_scales(const pippin_rounded_panel *panel, const uint32_t *columns, const float *targets,
                                levels *l) {
    float costs[BLOCK];
    uint32_t unused[BLOCK / 8 * LANES];
    for (size_t j = 0; j < BLOCK; j++) costs[j] = columns ? cost_of(panel, columns[j]) : 1;
    float top = panel->tiles->largest(costs, BLOCK);
    for (size_t j = 0; j < BLOCK; j++) costs[j] /= top;
    if (l->bits)
        fit_uneven_scales(targets, costs, l->scales);
    else
        panel->tiles->quantize_int4(targets, costs, l->scales, unused);
}

/* A block's scales are chosen when its turn comes, for its weights as the earlier errors have moved them. */
static void round_span(const pippin_rounded_panel *panel, const pippin_span *span, levels *l, float *block_scales) {
    for (size_t first = 0; first < span->width; first += BLOCK) {
        const uint32_t *columns = span->order + first;
        _Alignas(64) float targets[BLOCK][LANES];
        for (size_t j = 0; j < BLOCK; j++) memcpy(targets[j], panel->weights + columns[j] * LANES, sizeof targets[j]);
        feed_back(panel, span, first, BLOCK, 0, first, *targets);
        if (block_scales) {
            choose_block_scales(panel, columns, *targets, l);
            memcpy(block_scales + *columns / BLOCK * LANES, l->scales, sizeof l->scales);
        }
        for (size_t j = 0; j < BLOCK; j++) {
            float values[LANES];
            const float *weights = panel->weights + columns[j] * LANES;
            feed_back(panel, span, first + j, 1, first, first + j, targets[j]);
            (l->bits ? nearest_entries : nearest_integers)(l, targets[j], panel->codes + columns[j] * LANES, values);
            for (size_t i = 0; i < LANES; i++) values[i] = weights[i] - values[i] * l->scales[i];
            memcpy(panel->errors + (first + j) * LANES, values, sizeof values);
        }
    }
}

static void round_panel(const pippin_rounded_panel *panel, levels *l, float *block_scales) {
    for (size_t i = 0; panel->importance && i < panel->importance->span_count; i++)
        round_span(panel, &panel->importance->spans[i], l, block_scales);
    for (size_t column = 0; !panel->importance && column < panel->columns; column++) {
        const float *weights = panel->weights + column * LANES;
        if (block_scales && column % BLOCK == 0) {
            choose_block_scales(panel, NULL, weights, l);
            memcpy(block_scales + column / BLOCK * LANES, l->scales, sizeof l->scales);
        }
        float values[LANES];
        (l->bits ? nearest_entries : nearest_integers)(l, weights, panel->codes + column * LANES, values);
    }
}

void pippin_panel_round_to_palettes(const pippin_rounded_panel *panel, const pippin_panel_palettes *palettes) {
    levels l = {.bits = palettes->bits};
    for (size_t i = 0; i < LANES; i++)
        l.scales[i] = palettes->scales[i], l.entries[i] = palettes->entries[i / palettes->group];
    round_panel(panel, &l, NULL);
}

void pippin_panel_round_blocks(const pippin_rounded_panel *panel, bool uneven, float *scales) {
    assert(!panel->importance || !panel->importance->any_order);
    levels l = {.bits = uneven ? 4 : 0};
    for (size_t i = 0; i < LANES; i++) l.entries[i] = pippin_uneven_levels;
    round_panel(panel, &l, scales);
}
