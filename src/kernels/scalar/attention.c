/* The definitions of the attention tiles. */
#include <math.h>

#include "kernels/attention_tiles.h"

enum { BLOCK = PIPPIN_KEY_BLOCK, TILE_ROWS = 8 };

static bool scan(const float *mask, size_t keys, float floor, uint32_t *visible) {
    bool biased = false;
    for (size_t key = 0; key < keys; key++) {
        if (key % BLOCK == 0) visible[key / BLOCK] = 0;
        if (mask[key] <= floor) continue;
        visible[key / BLOCK] |= 1u << key % BLOCK;
        biased |= mask[key] != 0;
    }
    return biased;
}

static bool scale(const float *x, float factor, float *out, size_t n) {
    bool finite = true;
    for (size_t i = 0; i < n; i++) {
        out[i] = x[i] * factor + 0.0f;
        if (!isfinite(out[i])) finite = false;
    }
    return finite;
}

static inline float element(const pippin_key_block *block, size_t key, size_t i) {
    const char *row = block->data + key * block->stride, *at = row + pippin_key_offset(block->dtype, block->first + i);
    uint16_t half;
    float single;
    if (block->dtype == PIPPIN_INT8) return (float)*(const int8_t *)at * pippin_key_scale(row, block->first + i);
    if (block->dtype == PIPPIN_FP16) {
        memcpy(&half, at, sizeof half);
        return pippin_fp16_to_float(half);
    }
    memcpy(&single, at, sizeof single);
    return single;
}

static void transpose(const pippin_key_block *keys, float *panel, pippin_upcoming upcoming) {
    (void)upcoming;
    for (size_t key = 0; key < BLOCK; key++)
        for (size_t i = 0; i < keys->size; i++)
            panel[i * BLOCK + key] = element(keys, pippin_min(key, keys->count - 1), i);
}

static void score(const float *queries, size_t slice_stride, size_t rows, const float *panel, size_t size,
                  float *scores, pippin_upcoming upcoming) {
    (void)upcoming;
    for (size_t row = 0; row < rows; row++) {
        float sums[BLOCK] = {0};
        for (size_t i = 0; i < size; i++) {
            float query = queries[i / BLOCK * slice_stride + row * BLOCK + i % BLOCK];
            for (size_t key = 0; key < BLOCK; key++) sums[key] += query * panel[i * BLOCK + key];
        }
        memcpy(scores + row * BLOCK, sums, sizeof sums);
    }
}

static void mask(float *scores, const uint32_t *visible, size_t rows, pippin_softmax_lanes *softmax) {
    for (size_t row = 0; row < rows; row++, scores += BLOCK)
        for (size_t key = 0; key < BLOCK; key++) {
            if (!(visible[row] >> key & 1)) scores[key] = -INFINITY;
            if (scores[key] > softmax[row].peak[0]) softmax[row].peak[0] = scores[key];
        }
}

static void weigh(const float *scores, size_t rows, pippin_softmax_lanes *softmax, float *weights) {
    for (size_t row = 0; row < rows; row++, scores += BLOCK, weights += BLOCK)
        for (size_t key = 0; key < BLOCK; key++) {
            weights[key] = expf(scores[key] - softmax[row].peak[0]);
            softmax[row].total[0] += (uint64_t)lrintf(weights[key] * PIPPIN_WEIGHT_ONE);
        }
}

static void mix(const float *weights, size_t rows, const pippin_key_block *values, float *sums,
                pippin_upcoming upcoming) {
    (void)upcoming;
    size_t stride = pippin_round_up(values->size, PIPPIN_MAX_LANES);
    for (size_t key = 0; key < values->count; key++)
        for (size_t i = 0; i < values->size; i++) {
            float value = element(values, key, i);
            for (size_t row = 0; row < rows; row++) sums[row * stride + i] += weights[row * BLOCK + key] * value;
        }
}

const pippin_attention_tiles pippin_attention_tiles_scalar = {
    .tile_rows = TILE_ROWS,
    .scan = scan,
    .scale = scale,
    .transpose = transpose,
    .score = score,
    .mask = mask,
    .weigh = weigh,
    .mix = mix,
};
