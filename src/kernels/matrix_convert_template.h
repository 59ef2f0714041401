/* Rounding, decoding, reordering and quantising. Nothing here fuses a multiply with an add or sums floats across
 * lanes, so every level gives the same bits. */
#ifndef PIPPIN_KERNELS_MATRIX_CONVERT_TEMPLATE_H
#define PIPPIN_KERNELS_MATRIX_CONVERT_TEMPLATE_H

#include <math.h>

/* Blocks below this count as zero, since the inverse of their scale could overflow. */
#define SMALLEST_MAGNITUDE 0x1p-114f

/* The int4 search stretches a block by each of these factors, where 1 just fits its extremes into -8 to 7. */
enum { INT4_STRETCHES = 16 };
#define INT4_FIRST_STRETCH 0.85f
#define INT4_STRETCH_STEP 0.025f
/* Without an importance, an error counts by the square of its weight, in steps, plus this: models suffer most when
 * large weights are clipped. With one, other columns make up for that. */
#define INT4_EVEN_WEIGHT 8.0f

INLINE float largest_in_vectors(const float *x, size_t n) {
    ints top = all_ints(0);
    for (size_t i = 0; i < n; i += LANES) top = max_ints(top, magnitude_bits(load_floats(x + i)));
    return pippin_float_from_bits((uint32_t)max_of_lanes(top));
}

static float largest(const float *x, size_t n) {
    size_t whole = n / LANES * LANES, top = pippin_float_bits(largest_in_vectors(x, whole));
    for (size_t i = whole; i < n; i++) top = pippin_max(top, pippin_float_bits(x[i]) & INT32_MAX);
    return pippin_float_from_bits((uint32_t)top);
}

/* Returns the factor that takes `top` to `limit`, or 0 when the block's values must be zeros. */
INLINE float choose_scale(float top, float limit, float *scale) {
    *scale = top < INFINITY ? top * (1 / limit) : NAN;
    return top < INFINITY && top >= SMALLEST_MAGNITUDE ? limit / top : 0;
}

static void round_int8(const float *x, size_t n, pippin_int8_block *out, size_t stride) {
    for (size_t block = 0; block < n / PIPPIN_INT8_BLOCK; block++, x += PIPPIN_INT8_BLOCK) {
        pippin_int8_block *to = out + block * stride;
        float factor = choose_scale(largest_in_vectors(x, PIPPIN_INT8_BLOCK), INT8_MAX, &to->scale);
        ints sum = all_ints(0);
        UNROLLED for (int i = 0; i < PIPPIN_INT8_BLOCK; i += LANES) {
            ints rounded = factor > 0 ? to_nearest(load_floats(x + i) * factor) : all_ints(0);
            store_int8(to->values + i, rounded);
            sum += rounded;
        }
        to->correction = -8 * sum_of_lanes(sum);
    }
}

static void round_int16(const float *x, size_t n, pippin_int16_block *out, size_t stride) {
    for (size_t first = 0; first < n; first += PIPPIN_INT16_BLOCK) {
        pippin_int16_block *to = out + first / PIPPIN_INT16_BLOCK * stride;
        size_t count = pippin_min(n - first, PIPPIN_INT16_BLOCK);
        float factor = choose_scale(largest_in_vectors(x + first, count), PIPPIN_INT16_LIMIT, &to->scale);
        for (size_t i = 0; i < count; i += LANES)
            store_int16(to->values + i, factor > 0 ? to_nearest(load_floats(x + first + i) * factor) : all_ints(0));
    }
}

INLINE void transpose(ints square[LANES]) {
    UNROLLED for (int round = 0; round < __builtin_ctz(LANES); round++) {
        ints zipped[LANES];
        UNROLLED for (int i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = zip_low(square[i], square[i + LANES / 2]);
            zipped[2 * i + 1] = zip_high(square[i], square[i + LANES / 2]);
        }
        UNROLLED for (int i = 0; i < LANES; i++) square[i] = zipped[i];
    }
}

INLINE words swap_bits(words x, uint32_t mask, int distance) {
    words differing = (x ^ (x >> distance)) & mask;
    return x ^ differing ^ (differing << distance);
}

INLINE void store_step(const pippin_interleaving *job, size_t step, size_t channel, ints loaded) {
    words x = (words)loaded ^ job->flip;
    if (job->nibbles) x = swap_bits(swap_bits(x, 0x0000ff00, 8), 0x00f000f0, 4);
    size_t at = step * PIPPIN_PANEL_STEP_BYTES + (step >> job->gap_shift) * job->gap + channel * 4;
    store_ints((uint8_t *)job->steps + at, (ints)x);
}

static void interleave(const pippin_interleaving *given) {
    const pippin_interleaving job = *given; /* A copy, which the stores cannot alias. */
    for (size_t channel = 0; channel < PIPPIN_PANEL; channel += LANES) {
        const uint8_t *rows = (const uint8_t *)job.rows + channel * job.row_bytes;
        size_t word = 0;
        for (; word + LANES <= job.words; word += LANES) {
            ints square[LANES];
            UNROLLED for (int i = 0; i < LANES; i++) square[i] = load_ints(rows + i * job.row_bytes + word * 4);
            transpose(square);
            UNROLLED for (int i = 0; i < LANES; i++) store_step(&job, word + i, channel, square[i]);
        }
        for (; word < job.words; word++) {
            uint32_t column[LANES];
            for (int i = 0; i < LANES; i++) memcpy(&column[i], rows + i * job.row_bytes + word * 4, 4);
            store_step(&job, word, channel, load_ints(column));
        }
    }
}

/* `sign` is the value of the sign bit, or 0 for an unsigned type. */
INLINE floats code_values(ints codes, int32_t sign) { return to_floats((codes ^ sign) - sign); }

static size_t widen(pippin_array array, size_t n, float *out) {
    const uint8_t *data = array.data;
    const int32_t sign = array.dtype == PIPPIN_INT8 ? 128 : array.dtype == PIPPIN_INT4 ? 8 : 0;
    size_t i = 0;
    switch (array.dtype) {
    case PIPPIN_FP32: memcpy(out, data, n * sizeof *out); return n;
    case PIPPIN_FP16:
        for (; i + LANES <= n; i += LANES) store_floats(out + i, load_fp16(data + i * 2));
        return i;
    case PIPPIN_BF16:
        for (; i + LANES <= n; i += LANES) store_ints(out + i, (ints)((words)load_uint16(data + i * 2) << 16));
        return i;
    case PIPPIN_INT8:
    case PIPPIN_UINT8:
        for (; i + LANES <= n; i += LANES) store_floats(out + i, code_values(load_uint8(data + i), sign));
        return i;
    case PIPPIN_INT4:
    case PIPPIN_UINT4:
        for (; i + 2 * LANES <= n; i += 2 * LANES) {
            ints pairs = load_uint8(data + i / 2);
            store_floats(out + i, code_values(zip_low(pairs & 15, pairs >> 4), sign));
            store_floats(out + i + LANES, code_values(zip_high(pairs & 15, pairs >> 4), sign));
        }
        return i;
    default: return 0;
    }
}

static void rescale(float *x, size_t n, float offset, float scale, bool to_fp16) {
    size_t i = 0;
    for (; i + LANES <= n; i += LANES) {
        floats value = (load_floats(x + i) - offset) * scale;
        store_floats(x + i, to_fp16 ? through_fp16(value) : value);
    }
    for (; i < n; i++) x[i] = to_fp16 ? pippin_round_to_fp16((x[i] - offset) * scale) : (x[i] - offset) * scale;
}

static void quantize_int8(const float *x, size_t n, float inverse_scale, int8_t *out) {
    size_t i = 0;
    for (; i + LANES <= n; i += LANES) store_int8(out + i, to_nearest(load_floats(x + i) * inverse_scale));
    for (; i < n; i++) out[i] = (int8_t)to_nearest(all_floats(x[i] * inverse_scale))[0];
}

INLINE ints nearest_int4(floats x) { return min_ints(max_ints(to_nearest(x), all_ints(-8)), all_ints(7)); }
INLINE floats inverse_or_zero(floats x) { return choose(x > SMALLEST_MAGNITUDE, 1 / x, all_floats(0)); }

/* A lane is a block. Each stretch gives a set of integers; the set whose least-squares scale leaves the smallest
 * weighted error wins. */
INLINE floats search_int4_scale(const float *panel, const float *importance) {
    ints fit = all_ints(0);
    for (int k = 0; k < PIPPIN_INT8_BLOCK; k++) {
        floats x = load_floats(panel + k * PIPPIN_PANEL);
        fit = max_ints(fit, magnitude_bits(x * choose(x < 0, all_floats(1.0f / 8), all_floats(1.0f / 7))));
    }
    floats inverse = inverse_or_zero((floats)fit);
    floats x[PIPPIN_INT8_BLOCK], weight[PIPPIN_INT8_BLOCK];
    for (int k = 0; k < PIPPIN_INT8_BLOCK; k++) {
        x[k] = load_floats(panel + k * PIPPIN_PANEL) * inverse;
        weight[k] = importance ? all_floats(importance[k]) : x[k] * x[k] + INT4_EVEN_WEIGHT;
    }
    floats best_gain = all_floats(0), best_scale = all_floats(1);
    for (int stretch = 0; stretch < INT4_STRETCHES; stretch++) {
        floats cross = all_floats(0), square = all_floats(0);
        for (int k = 0; k < PIPPIN_INT8_BLOCK; k++) {
            floats code = to_floats(nearest_int4(x[k] * (INT4_FIRST_STRETCH + INT4_STRETCH_STEP * (float)stretch)));
            floats weighted = code * weight[k];
            cross += weighted * x[k], square += weighted * code;
        }
        floats scale = cross * inverse_or_zero(square), gain = scale * cross;
        best_scale = choose(gain > best_gain, scale, best_scale);
        best_gain = choose(gain > best_gain, gain, best_gain);
    }
    return best_scale * (floats)fit;
}

static void quantize_int4(const float *panel, const float *importance, float *scales, uint32_t *out) {
    for (int channel = 0; channel < PIPPIN_PANEL; channel += LANES) {
        floats scale = through_fp16(search_int4_scale(panel + channel, importance));
        scale = choose(scale == 0, all_floats(0x1p-24f), scale); /* The smallest fp16: scales are positive. */
        store_floats(scales + channel, scale);
        floats inverse = 1 / scale;
        for (int word = 0; word < PIPPIN_INT8_BLOCK / 8; word++) {
            words packed = {0};
            for (int i = 0; i < 8; i++) {
                ints code = nearest_int4(load_floats(panel + (word * 8 + i) * PIPPIN_PANEL + channel) * inverse);
                packed |= (words)(code & 15) << (i * 4);
            }
            store_ints(out + word * PIPPIN_PANEL + channel, (ints)packed);
        }
    }
}

#endif
