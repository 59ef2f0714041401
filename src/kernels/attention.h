/* Masked grouped-query attention (GQA), reading keys and values where they lie in the KV cache. */
#ifndef PIPPIN_KERNELS_ATTENTION_H
#define PIPPIN_KERNELS_ATTENTION_H

#include "base/dtype.h"
#include "kernels/kernels.h"

/* A mask entry at or below this blocks its key. */
#define PIPPIN_MASK_BLOCKED (-1e4f)

/* What one scan found in a row of an additive mask. `visible` has a bit per key, the lowest first. */
typedef struct {
    uint32_t begin, end; /* No key outside these is visible. */
    uint32_t biased;     /* Some visible key has an entry other than zero. */
    uint32_t visible[];
} pippin_mask_row;

static inline size_t pippin_mask_row_size(size_t keys) { return sizeof(pippin_mask_row) + (keys + 31) / 32 * 4; }

/* Every key whose entry is above `floor` is visible. */
void pippin_mask_scan_above(const pippin_kernels *kernels, const float *mask, size_t keys, float floor,
                            pippin_mask_row *out);
/* A softmax feels only differences. So in a row with no entry above half of PIPPIN_MASK_BLOCKED, every key above minus
 * infinity is visible. */
void pippin_mask_scan(const pippin_kernels *kernels, const float *mask, size_t keys, pippin_mask_row *out);

/* Writes pippin_key_bytes(PIPPIN_INT8, size) bytes, the same at every level. A group with an element that is not finite
 * has no finite element afterwards. */
void pippin_key_quantize(const float *key, size_t size, void *out);

enum { PIPPIN_PAGE_TOKENS = 64, PIPPIN_MAX_ATTENTION_CALLS = 64 };

typedef struct {
    pippin_array array;             /* fp16, fp32, or int8 for rows of pippin_key_group. */
    size_t head_stride, key_stride; /* In elements, which for int8 are bytes. */
    /* Unless NULL, each holds PIPPIN_PAGE_TOKENS keys from `offset` bytes on, and the array has no data. */
    void *const *pages;
    size_t offset;
} pippin_key_rows;

typedef struct {
    size_t rows, keys, heads, kv_heads, head_size; /* Query head h reads head h / (heads / kv_heads). */
    float scale;
    const float *query;         /* [rows, heads, head_size] */
    float *out;                 /* The same, apart from `query`. A row that sees no key becomes zeros. */
    pippin_key_rows key, value; /* Of one type, and both in pages or neither. */
    const void *scanned;        /* A pippin_mask_row per row, pippin_mask_row_size apart; NULL shows every key. */
    const float *mask;          /* [rows, keys], read for biased rows only. */
    bool one_scanned_row, one_mask_row; /* It has one row, which serves all. */
    const uint8_t *wanted;              /* A flag per row, or NULL for all. Other rows are neither read nor written. */
} pippin_attention;

/* Depends on the sizes only, and does not fall as `keys` or `rows` grows. */
size_t pippin_attention_scratch(const pippin_compute *compute, const pippin_attention *attention);

/* Computes `count` calls together. A row's result depends on its visible keys and their order alone, not on
 * where they lie among blocked ones. A key that no wanted row sees may hold anything, NaN included. `scratch` is
 * aligned to 64, and as large as the largest that a call needs. */
void pippin_attend(const pippin_compute *compute, const pippin_attention *calls, size_t count, void *scratch);

#endif
