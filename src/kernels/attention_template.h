/* The attention tiles, for any level: include its floats.h and define TILE_ROWS, TILE_VECTORS and load_int8 first.
 * A level may also define transpose_halves, and then TRANSPOSES_HALVES. A lane holds one sum from start to end, so the
 * shape of a tile never shows in a result. */
#include "kernels/attention_tiles.h"

enum {
    BLOCK = PIPPIN_KEY_BLOCK,
    BLOCK_VECTORS = BLOCK / LANES,
    /* A tile of so few rows takes twice the columns, or its multiply-adds would wait for each other. */
    FEW_ROWS = (TILE_ROWS + 1) / 3,
    WIDE_VECTORS = 2 * TILE_VECTORS,
    PREFETCH_LOCALITY = 2, /* 3 fetches into the first level of cache, 2 into the second. */
};

_Static_assert(TILE_ROWS <= MAX_CONSTANT_ROWS && BLOCK_VECTORS % TILE_VECTORS == 0,
               "the tile has no case, or does not fit a block");

/* Walks through upcoming memory in a known number of requests. Asking for a line twice is cheaper than a branch. */
typedef struct {
    const char *next;
    size_t step;
} prefetcher;

INLINE prefetcher prefetch_over(pippin_upcoming upcoming, size_t requests) {
    return (prefetcher){upcoming.data, pippin_divide_up(upcoming.size, pippin_max(requests, 1))};
}

INLINE void prefetch(prefetcher *ahead) {
    __builtin_prefetch(ahead->next, 0, PREFETCH_LOCALITY);
    ahead->next += ahead->step;
}

/* A register of elements from `first`, a multiple of LANES. Only `count` of them need exist. */
INLINE floats load_elements(const char *row, size_t first, size_t count, pippin_dtype dtype) {
    const char *from = row + pippin_key_offset(dtype, first);
    if (dtype == PIPPIN_INT8) return __builtin_convertvector(load_int8(from), floats) * pippin_key_scale(row, first);
    return dtype == PIPPIN_FP16 ? load_fp16_part(from, count) : load_part(from, count, 0);
}

/* Runs a statement with DTYPE a constant equal to `dtype`. */
#define DTYPE_CASE(constant, ...)                                                                                      \
    {                                                                                                                  \
        const pippin_dtype DTYPE = constant;                                                                           \
        __VA_ARGS__;                                                                                                   \
    }
#define WITH_CONSTANT_DTYPE(dtype, ...)                                                                                \
    do {                                                                                                               \
        if ((dtype) == PIPPIN_FP16) DTYPE_CASE(PIPPIN_FP16, __VA_ARGS__)                                               \
        if ((dtype) == PIPPIN_FP32) DTYPE_CASE(PIPPIN_FP32, __VA_ARGS__)                                               \
        if ((dtype) == PIPPIN_INT8) DTYPE_CASE(PIPPIN_INT8, __VA_ARGS__)                                               \
    } while (0)

/* Past the last key, it is the last again. */
INLINE void list_rows(const pippin_key_block *keys, size_t first, int count, const char **rows) {
    const size_t stride = keys->stride;
    if (first + count <= keys->count) {
        UNROLLED for (int key = 0; key < count; key++) rows[key] = keys->data + (first + key) * stride;
    } else {
        for (int key = 0; key < count; key++)
            rows[key] = keys->data + pippin_min(first + key, keys->count - 1) * stride;
    }
    __asm__ volatile("" : : "r"(rows) : "memory"); /* There are too few registers to keep them. */
}

static bool scan(const float *mask, size_t keys, float floor, uint32_t *visible) {
    uint32_t biased = 0;
    for (size_t start = 0; start < keys; start += BLOCK) {
        size_t span = pippin_min(BLOCK, keys - start);
        uint32_t word = 0;
        EACH_PART(span, {
            floats entries = load_part(mask + start + i, count, floor);
            uint32_t seen = lanes_at_most(entries, splat(floor)) ^ ALL_LANES;
            biased |= seen & ~lanes_equal(entries, splat(0));
            word |= seen << i;
        });
        visible[start / BLOCK] = word;
    }
    return biased != 0;
}

static bool scale(const float *x, float factor, float *out, size_t n) {
    unsigned finite = ALL_LANES;
    EACH_PART(n, {
        floats scaled = load_part(x + i, count, 0) * factor + 0.0f;
        finite &= lanes_equal(scaled * 0.0f, splat(0));
        store_part(out + i, scaled, count);
    });
    return finite == ALL_LANES;
}

INLINE void transpose_as(const pippin_key_block *keys, pippin_dtype dtype, float *panel, pippin_upcoming upcoming) {
    size_t size = keys->size;
    prefetcher ahead = prefetch_over(upcoming, BLOCK * pippin_divide_up(size, LANES) / 2);
    for (size_t first = 0; first < BLOCK; first += LANES) {
        const char *rows[LANES];
        list_rows(keys, first, LANES, rows);
        EACH_PART(size, {
            floats square[LANES];
            UNROLLED for (int key = 0; key < LANES; key++) {
                square[key] = load_elements(rows[key], i, count, dtype);
                if (key % 2) prefetch(&ahead);
            }
            transpose_lanes(square);
            UNROLLED for (int lane = 0; lane < LANES; lane++)
                store_floats(panel + (i + lane) * BLOCK + first, square[lane]);
        });
    }
}

static void transpose(const pippin_key_block *keys, float *panel, pippin_upcoming upcoming) {
    WITH_CONSTANT_DTYPE(keys->dtype, transpose_as(keys, DTYPE, panel, upcoming));
}

typedef floats tile[TILE_ROWS][WIDE_VECTORS];

/* sums[row] += factors[row * BLOCK] * columns */
INLINE void add_products(tile sums, int rows, int vectors, const float *factors, const floats *columns) {
    UNROLLED for (int row = 0; row < rows; row++) {
        floats factor = splat(factors[row * BLOCK]);
        UNROLLED for (int v = 0; v < vectors; v++) sums[row][v] = fused(factor, columns[v], sums[row][v]);
    }
}

/* Hides the sum from the compiler, which would keep a pointer per row alive and spill the inner loop's registers. */
INLINE float *next_row(float *row, size_t stride) {
    row += stride;
    __asm__ volatile("" : "+r"(row));
    return row;
}

INLINE void load_tile(float *from, size_t stride, tile sums, int rows, int vectors) {
    UNROLLED for (int row = 0; row < rows; row++) {
        from = next_row(from, row ? stride : 0);
        UNROLLED for (int v = 0; v < vectors; v++) sums[row][v] = load_floats(from + v * LANES);
    }
}

INLINE void store_tile(float *to, size_t stride, tile sums, int rows, int vectors) {
    UNROLLED for (int row = 0; row < rows; row++) {
        to = next_row(to, row ? stride : 0);
        UNROLLED for (int v = 0; v < vectors; v++) store_floats(to + v * LANES, sums[row][v]);
    }
}

INLINE void score_rows(const float *queries, size_t slice_stride, int rows, const float *panel, size_t size,
                       float *scores, pippin_upcoming upcoming) {
    const int vectors = rows <= FEW_ROWS && WIDE_VECTORS <= BLOCK_VECTORS ? WIDE_VECTORS : TILE_VECTORS;
    prefetcher ahead = prefetch_over(upcoming, size * (BLOCK_VECTORS / vectors));
    for (int first = 0; first < BLOCK; first += vectors * LANES) {
        tile sums;
        UNROLLED for (int row = 0; row < rows; row++) {
            UNROLLED for (int v = 0; v < vectors; v++) sums[row][v] = splat(0);
        }
        const float *keys = panel + first;
        for (size_t start = 0; start < size; start += BLOCK) {
            const float *query = queries + start / BLOCK * slice_stride, *end = query + pippin_min(BLOCK, size - start);
            do {
                floats columns[WIDE_VECTORS];
                UNROLLED for (int v = 0; v < vectors; v++) columns[v] = load_floats(keys + v * LANES);
                prefetch(&ahead);
                add_products(sums, rows, vectors, query, columns);
                keys += BLOCK;
            } while (++query < end);
        }
        store_tile(scores + first, BLOCK, sums, rows, vectors);
    }
}

static void score(const float *queries, size_t slice_stride, size_t rows, const float *panel, size_t size,
                  float *scores, pippin_upcoming upcoming) {
    WITH_CONSTANT_ROWS(rows, TILE_ROWS, score_rows(queries, slice_stride, ROWS, panel, size, scores, upcoming));
}

/* Two squares of keys take turns, so that one's multiply-adds wait while the other is transposed. */
INLINE void score_direct_rows(const float *queries, size_t slice_stride, int rows, const pippin_key_block *keys,
                              pippin_dtype dtype, float *scores, pippin_upcoming upcoming) {
    enum { SQUARES = 2, PREFETCH_EVERY = LANES > 8 ? 2 : 4 }; /* That many loads of fp16 are at most a cache line. */
    const size_t size = keys->size;
    prefetcher ahead =
        prefetch_over(upcoming, pippin_round_up(keys->count, SQUARES * LANES) * (size / LANES) / PREFETCH_EVERY);
    for (size_t first = 0; first < keys->count; first += SQUARES * LANES) {
        const char *key_rows[SQUARES * LANES];
        list_rows(keys, first, SQUARES * LANES, key_rows);
        floats sums[FEW_ROWS][SQUARES] = {0};
        for (size_t i = 0; i < size; i += LANES) {
            const float *query = queries + i / BLOCK * slice_stride + i % BLOCK;
            UNROLLED for (int s = 0; s < SQUARES; s++) {
                floats square[LANES];
                UNROLLED for (int key = 0; key < LANES; key++) {
                    square[key] = load_elements(key_rows[s * LANES + key], i, LANES, dtype);
                    if (key % PREFETCH_EVERY == 0) prefetch(&ahead);
                }
                transpose_lanes(square);
                UNROLLED for (int lane = 0; lane < LANES; lane++) {
                    UNROLLED for (int row = 0; row < rows; row++) sums[row][s] =
                        fused(splat(query[row * BLOCK + lane]), square[lane], sums[row][s]);
                }
                __asm__ volatile("" ::: "memory"); /* Or the queries are kept for the next square, on the stack. */
            }
        }
        UNROLLED for (int row = 0; row < rows; row++) {
            UNROLLED for (int s = 0; s < SQUARES; s++)
                store_floats(scores + row * BLOCK + first + s * LANES, sums[row][s]);
        }
    }
}

/* Keys of fp16 are transposed as they are stored, a slice at a time, and widened only on their way into the sums. Those
 * then cover the whole block, so that their multiply-adds do not wait for each other. */
INLINE void score_halves(const float *queries, size_t slice_stride, int rows, const pippin_key_block *keys,
                         float *scores, pippin_upcoming upcoming) {
#ifdef TRANSPOSES_HALVES
    const char *key_rows[BLOCK];
    list_rows(keys, 0, BLOCK, key_rows);
    prefetcher ahead = prefetch_over(upcoming, keys->size);
    tile sums = {0};
    for (size_t start = 0; start < keys->size; start += BLOCK, queries += slice_stride) {
        _Alignas(PIPPIN_CACHE_LINE) uint16_t panel[BLOCK][BLOCK];
        size_t count = pippin_min(keys->size - start, BLOCK);
        for (size_t i = 0; i < count; i += LANES)
            for (size_t key = 0; key < BLOCK; key += 2 * LANES) {
                prefetch(&ahead), prefetch(&ahead);
                transpose_halves(key_rows + key, (start + i) * sizeof **panel, &panel[i][key], BLOCK);
            }
        for (size_t pair = 0; pair < count; pair += 2) {
            prefetch(&ahead);
            UNROLLED for (size_t i = 0; i < 2; i++) {
                floats columns[BLOCK_VECTORS];
                UNROLLED for (int v = 0; v < BLOCK_VECTORS; v++) columns[v] = load_fp16(&panel[pair + i][v * LANES]);
                add_products(sums, rows, BLOCK_VECTORS, queries + pair + i, columns);
            }
        }
    }
    store_tile(scores, BLOCK, sums, rows, BLOCK_VECTORS);
#else
    score_direct_rows(queries, slice_stride, rows, keys, PIPPIN_FP16, scores, upcoming);
#endif
}

static void score_direct(const float *queries, size_t slice_stride, size_t rows, const pippin_key_block *keys,
                         float *scores, pippin_upcoming upcoming) {
    if (keys->dtype == PIPPIN_FP16)
        WITH_CONSTANT_ROWS(rows, FEW_ROWS, score_halves(queries, slice_stride, ROWS, keys, scores, upcoming));
    else
        WITH_CONSTANT_ROWS(rows, FEW_ROWS,
                           score_direct_rows(queries, slice_stride, ROWS, keys, PIPPIN_INT8, scores, upcoming));
}

static void mask(float *scores, const uint32_t *visible, size_t rows, pippin_softmax_lanes *softmax) {
    for (size_t row = 0; row < rows; row++, scores += BLOCK) {
        floats peak = load_floats(softmax[row].peak);
        uint32_t seen = visible[row];
        if (seen != UINT32_MAX) {
            UNROLLED for (int i = 0; i < BLOCK; i += LANES) {
                store_floats(scores + i, pick(seen >> i, load_floats(scores + i), splat(-INFINITY)));
            }
        }
        UNROLLED for (int i = 0; i < BLOCK; i += LANES) peak = larger(peak, load_floats(scores + i));
        store_floats(softmax[row].peak, peak);
    }
}

static void weigh(const float *scores, size_t rows, pippin_softmax_lanes *softmax, float *out) {
    for (size_t row = 0; row < rows; row++, scores += BLOCK, out += BLOCK) {
        floats peak = splat(softmax[row].peak[0]);
        word_pairs total = (word_pairs)load_floats(softmax[row].total);
        UNROLLED for (int i = 0; i < BLOCK; i += 2 * LANES) {
            words units = {0}; /* Has room for two weights. */
            UNROLLED for (int j = i; j < i + 2 * LANES; j += LANES) {
                /* At -88 the exponent's bits are all clear, which makes the weight exactly zero. */
                words exponent;
                floats fraction = exp_fraction(larger(splat(-88), load_floats(scores + j) - peak), &exponent);
                floats weights = fraction * (floats)(exponent << 23);
                store_floats(out + j, weights);
                units += nearest_integers(weights * PIPPIN_WEIGHT_ONE);
            }
            total += ((word_pairs)units & UINT32_MAX) + ((word_pairs)units >> 32);
        }
        store_floats(softmax[row].total, (floats)total);
    }
}

/* What stays the same over the columns of one call to `mix`. */
typedef struct {
    pippin_key_block values;
    size_t sum_stride;
    const char *sliced; /* The upcoming values, if only these columns of them are wanted. */
    prefetcher ahead;
} mixer;

INLINE int lines_of(int vectors, pippin_dtype dtype) {
    return (int)pippin_divide_up(pippin_key_bytes(dtype, vectors * LANES), PIPPIN_CACHE_LINE);
}

/* Adds to `vectors` registers of columns from `first`, reading `lanes` elements into each. */
INLINE void mix_columns(mixer *mix, const float *weights, int rows, size_t first, int vectors, size_t lanes,
                        pippin_dtype dtype, float *out) {
    size_t column = mix->values.first + first, stride = mix->values.stride;
    /* A tile is aligned to its width, so only one that is narrower than a group begins inside it. */
    size_t inner = dtype == PIPPIN_INT8 && vectors * LANES < PIPPIN_KEY_GROUP ? column % PIPPIN_KEY_GROUP : 0;
    size_t offset = pippin_key_offset(dtype, column - inner);
    if (mix->sliced) mix->ahead = (prefetcher){mix->sliced + offset, stride};
    tile sums;
    load_tile(out + first, mix->sum_stride, sums, rows, vectors);
    const char *value = mix->values.data + offset;
    const float *end = weights + mix->values.count;
    do {
        floats columns[WIDE_VECTORS];
        UNROLLED for (int v = 0; v < vectors; v++) {
            columns[v] = load_elements(value, inner + v * LANES, lanes, dtype);
        }
        UNROLLED for (int line = 1; line < lines_of(vectors, dtype); line++) {
            __builtin_prefetch(mix->ahead.next + line * PIPPIN_CACHE_LINE, 0, PREFETCH_LOCALITY);
        }
        prefetch(&mix->ahead);
        add_products(sums, rows, vectors, weights, columns);
        value += stride;
    } while (++weights < end);
    store_tile(out + first, mix->sum_stride, sums, rows, vectors);
}

/* Covers the columns that fill whole tiles. */
INLINE void mix_rows(mixer *mix, const float *weights, int rows, pippin_dtype dtype, float *sums,
                     pippin_upcoming upcoming) {
    const int vectors = rows <= FEW_ROWS ? WIDE_VECTORS : TILE_VECTORS;
    size_t first = 0, size = mix->values.size;
    mix->ahead = prefetch_over(upcoming, mix->values.count * pippin_divide_up(size, vectors * LANES));
    for (; first + vectors * LANES <= size; first += vectors * LANES)
        mix_columns(mix, weights, rows, first, vectors, LANES, dtype, sums);
    if (vectors > TILE_VECTORS && first + TILE_VECTORS * LANES <= size)
        mix_columns(mix, weights, rows, first, TILE_VECTORS, LANES, dtype, sums);
}

/* The other columns, a row at a time. Out of line, so that it costs the usual head sizes no registers. */
static __attribute__((noinline)) void mix_rest(mixer mix, const float *weights, size_t rows, float *sums) {
    size_t rest = mix.values.size % (TILE_VECTORS * LANES), first = mix.values.size - rest;
    for (size_t row = 0; row < rows; row++, weights += BLOCK, sums += mix.sum_stride)
        WITH_CONSTANT_DTYPE(mix.values.dtype,
                            EACH_PART(rest, mix_columns(&mix, weights, 1, first + i, 1, count, DTYPE, sums)));
}

static void mix(const float *weights, size_t rows, const pippin_key_block *values, float *sums,
                pippin_upcoming upcoming) {
    mixer mix = {.values = *values,
                 .sum_stride = pippin_round_up(values->size, PIPPIN_MAX_LANES),
                 .sliced = upcoming.sliced ? upcoming.data : NULL,
                 .ahead = {upcoming.data, 0}};
    if (values->size % (TILE_VECTORS * LANES)) mix_rest(mix, weights, rows, sums);
    WITH_CONSTANT_DTYPE(values->dtype,
                        WITH_CONSTANT_ROWS(rows, TILE_ROWS, mix_rows(&mix, weights, ROWS, DTYPE, sums, upcoming)));
}

const pippin_attention_tiles AT_LEVEL(pippin_attention_tiles) = {
    .tile_rows = TILE_ROWS,
    .scan = scan,
    .scale = scale,
    .transpose = transpose,
    .score = score,
    .direct_rows = FEW_ROWS,
    .score_direct = score_direct,
    .mask = mask,
    .weigh = weigh,
    .mix = mix,
};
