/* The inner steps of attention, each over one block of keys and one tile of queries. */
#ifndef PIPPIN_KERNELS_ATTENTION_TILES_H
#define PIPPIN_KERNELS_ATTENTION_TILES_H

#include "base/cpu.h"
#include "base/dtype.h"

enum {
    PIPPIN_KEY_BLOCK = 32, /* Keys in a block: a bit each in a word. */
    PIPPIN_MAX_LANES = 16,
    PIPPIN_CACHE_LINE = 64,
};

/* Weights are added up as integer multiples of 1 / PIPPIN_WEIGHT_ONE, so their total has no order. */
#define PIPPIN_WEIGHT_ONE 0x1p30f

/* A query's softmax so far. A level uses as many lanes of each member as it likes. */
typedef struct {
    float peak[PIPPIN_MAX_LANES];
    uint64_t total[PIPPIN_MAX_LANES / 2];
} pippin_softmax_lanes;

/* An 8-bit key or value is a row of these, the last one padded with zeros. An element is its code times the scale. */
enum { PIPPIN_KEY_GROUP = 32 };
typedef struct {
    int8_t codes[PIPPIN_KEY_GROUP];
    float scale;
} pippin_key_group;

/* Where an element lies in a key or value of fp16, fp32 or int8. */
static inline size_t pippin_key_offset(pippin_dtype dtype, size_t element) {
    if (dtype != PIPPIN_INT8) return element * (dtype == PIPPIN_FP16 ? sizeof(uint16_t) : sizeof(float));
    return element / PIPPIN_KEY_GROUP * sizeof(pippin_key_group) + element % PIPPIN_KEY_GROUP;
}

static inline size_t pippin_key_bytes(pippin_dtype dtype, size_t size) {
    return pippin_key_offset(dtype, dtype == PIPPIN_INT8 ? pippin_round_up(size, PIPPIN_KEY_GROUP) : size);
}

static inline float pippin_key_scale(const char *key, size_t element) {
    float scale;
    memcpy(&scale, key + element / PIPPIN_KEY_GROUP * sizeof(pippin_key_group) + PIPPIN_KEY_GROUP, sizeof scale);
    return scale;
}

/* Memory that a later step will read; this step spreads requests for it over its own work. */
typedef struct {
    const char *data;
    size_t size;
    bool sliced; /* For `mix`: it lies as this step's values do, and only the same columns are wanted. */
} pippin_upcoming;

/* From 1 to PIPPIN_KEY_BLOCK keys or values of one head, `stride` bytes apart. */
typedef struct {
    const char *data;
    size_t count, stride;
    /* The elements to read. `first` is 0 for keys; for values, 0 or a multiple of a power of two of at least `size`. */
    size_t first, size;
    pippin_dtype dtype;
} pippin_key_block;

/* Scores and weights are [rows, PIPPIN_KEY_BLOCK], and `rows` is at most `tile_rows`. */
typedef struct {
    size_t tile_rows;
    /* Sets a bit for each entry that is not at or below `floor`. Returns whether any of those is other than zero. */
    bool (*scan)(const float *mask, size_t keys, float floor, uint32_t *visible);
    /* x * factor, with no negative zero. Returns whether every result is finite. */
    bool (*scale)(const float *x, float factor, float *out, size_t n);
    /* Writes [size, PIPPIN_KEY_BLOCK], in a panel with room for a multiple of PIPPIN_MAX_LANES. The last key fills the
     * block up. */
    void (*transpose)(const pippin_key_block *keys, float *panel, pippin_upcoming upcoming);
    /* Each score is summed from its first element to its last. Queries come in slices of PIPPIN_KEY_BLOCK elements,
     * each [rows, PIPPIN_KEY_BLOCK], `slice_stride` apart. */
    void (*score)(const float *queries, size_t slice_stride, size_t rows, const float *panel, size_t size,
                  float *scores, pippin_upcoming upcoming);
    /* The same scores without a panel, for so few rows that none would share it: up to `direct_rows`, which may be 0.
     * The keys are not fp32, and their size is a multiple of PIPPIN_MAX_LANES. Scores past the last key may be left
     * unwritten. */
    size_t direct_rows;
    void (*score_direct)(const float *queries, size_t slice_stride, size_t rows, const pippin_key_block *keys,
                         float *scores, pippin_upcoming upcoming);
    /* Sets the scores whose bit is clear to minus infinity, and raises each row's peak to its other scores. */
    void (*mask)(float *scores, const uint32_t *visible, size_t rows, pippin_softmax_lanes *softmax);
    /* Writes exp(score - peak[0]), and adds those weights to each row's total. */
    void (*weigh)(const float *scores, size_t rows, pippin_softmax_lanes *softmax, float *weights);
    /* Adds the weighted values, in order, to `sums`: [rows, size rounded up to PIPPIN_MAX_LANES]. */
    void (*mix)(const float *weights, size_t rows, const pippin_key_block *values, float *sums,
                pippin_upcoming upcoming);
} pippin_attention_tiles;

/* Each exists only on its own family of processors. */
extern const pippin_attention_tiles pippin_attention_tiles_scalar, pippin_attention_tiles_avx2,
    pippin_attention_tiles_avx512, pippin_attention_tiles_neon;

#endif
