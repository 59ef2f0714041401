#include <math.h>
#include <stdatomic.h>

#include "kernels/attention.h"
#include "kernels/fixture.h"

enum { MOST_THREADS = 64, MOST_KEYS = 2048, LARGEST_HEAD = 288 };

static const double TOLERANCE = 2e-6; /* Values lie within 1 of zero. */

static const int thread_counts[] = {2, 3, 5, 16, MOST_THREADS};
static pippin_pool *pools[MOST_THREADS + 1];
static uint64_t seed;

typedef struct {
    size_t rows, keys, heads, kv_heads, head_size;
    bool fp32, interleaved; /* Keys lie as [keys, kv_heads, head_size] when interleaved, otherwise as a cache does. */
} sizes;

/* A call, with its mask and keys writable. */
typedef struct {
    pippin_attention call;
    float *mask;
    char *keys, *values;
} problem;

static size_t element_size(const problem *p) { return pippin_dtype_bytes(p->call.key.array.dtype, 1); }
static size_t row_size(const problem *p) { return p->call.heads * p->call.head_size; }

static size_t key_at(const problem *p, size_t head, size_t key) {
    return head * p->call.key.head_stride + key * p->call.key.key_stride;
}

static char *random_elements(size_t count, bool fp32) {
    if (fp32) return (char *)fenced_random(count, 1, &seed);
    uint16_t *halves = fenced(count * sizeof *halves);
    for (size_t i = 0; i < count; i++) halves[i] = pippin_float_to_fp16(random_unit(&seed));
    return (char *)halves;
}

/* Causal, with the last row at the last key. */
static problem make(sizes s) {
    size_t elements = s.keys * s.kv_heads * s.head_size;
    problem p = {.mask = fenced(s.rows * s.keys * sizeof(float))};
    p.keys = random_elements(elements, s.fp32);
    p.values = random_elements(elements, s.fp32);
    for (size_t row = 0; row < s.rows; row++)
        for (size_t key = 0; key < s.keys; key++)
            p.mask[row * s.keys + key] = key + s.rows <= s.keys + row ? 0 : -INFINITY;
    pippin_key_rows layout = {.array.dtype = s.fp32 ? PIPPIN_FP32 : PIPPIN_FP16,
                              .head_stride = s.interleaved ? s.head_size : s.keys * s.head_size,
                              .key_stride = s.interleaved ? s.kv_heads * s.head_size : s.head_size};
    p.call = (pippin_attention){.rows = s.rows,
                                .keys = s.keys,
                                .heads = s.heads,
                                .kv_heads = s.kv_heads,
                                .head_size = s.head_size,
                                .scale = 1 / sqrtf((float)s.head_size),
                                .query = fenced_random(s.rows * s.heads * s.head_size, 4, &seed),
                                .key = layout,
                                .value = layout,
                                .mask = p.mask};
    p.call.key.array.data = p.keys;
    p.call.value.array.data = p.values;
    return p;
}

static void poison_key(problem *p, size_t key) {
    for (size_t head = 0; head < p->call.kv_heads; head++) {
        memset(p->keys + key_at(p, head, key) * element_size(p), 0xff, p->call.head_size * element_size(p));
        memset(p->values + key_at(p, head, key) * element_size(p), 0xff, p->call.head_size * element_size(p));
    }
}

/* The same keys or values in pages, last page first, with NaN in every other byte. */
static pippin_key_rows in_pages(const problem *p, const char *dense) {
    enum { OFFSET = 64 };
    const pippin_attention *a = &p->call;
    size_t count = pippin_divide_up(a->keys, PIPPIN_PAGE_TOKENS),
           bytes = pippin_key_bytes(a->key.array.dtype, a->head_size);
    size_t page_bytes = OFFSET + a->kv_heads * PIPPIN_PAGE_TOKENS * bytes;
    char *memory = memset(fenced(count * page_bytes), 0xff, count * page_bytes);
    void **pages = fenced(count * sizeof *pages);
    for (size_t i = 0; i < count; i++) pages[i] = memory + (count - 1 - i) * page_bytes;
    for (size_t head = 0; head < a->kv_heads; head++)
        for (size_t key = 0; key < a->keys; key++)
            memcpy((char *)pages[key / PIPPIN_PAGE_TOKENS] + OFFSET +
                       (head * PIPPIN_PAGE_TOKENS + key % PIPPIN_PAGE_TOKENS) * bytes,
                   dense + key_at(p, head, key) * element_size(p), bytes);
    return (pippin_key_rows){.array.dtype = a->key.array.dtype,
                             .head_stride = PIPPIN_PAGE_TOKENS * bytes / element_size(p),
                             .key_stride = bytes / element_size(p),
                             .pages = pages,
                             .offset = OFFSET};
}

static float *attend(const problem *p, int threads) {
    pippin_compute compute = {.kernels = pippin_kernels_select(level), .pool = pools[threads]};
    pippin_attention call = p->call;
    if (call.mask) {
        size_t size = pippin_mask_row_size(call.keys), rows = call.one_mask_row ? 1 : call.rows;
        char *scanned = fenced(rows * size);
        for (size_t row = 0; row < rows; row++)
            pippin_mask_scan(&compute.kernels, call.mask + row * call.keys, call.keys, (void *)(scanned + row * size));
        call.scanned = scanned;
        call.one_scanned_row = call.one_mask_row;
    }
    call.out = fenced(call.rows * row_size(p) * sizeof(float));
    pippin_attend(&compute, &call, 1, fenced(pippin_attention_scratch(&compute, &call)));

    /* Every case also runs twice in one loop, once from pages, and must give the same bits. */
    pippin_attention pair[] = {call, call};
    pair[1].key = in_pages(p, p->keys);
    pair[1].value = in_pages(p, p->values);
    size_t bytes = call.rows * row_size(p) * sizeof(float);
    for (size_t i = 0; i < PIPPIN_COUNT(pair); i++) pair[i].out = fenced(bytes);
    pippin_attend(&compute, pair, PIPPIN_COUNT(pair), fenced(pippin_attention_scratch(&compute, &call)));
    for (size_t i = 0; i < PIPPIN_COUNT(pair); i++) assert_memory_equal(pair[i].out, call.out, bytes);
    return call.out;
}

/* The textbook formula in double precision, but for entries of minus infinity, whose keys are not read. */
static void check_query(const problem *p, size_t row, size_t head, const float *got, double tolerance) {
    const pippin_attention *a = &p->call;
    const float *query = a->query + (row * a->heads + head) * a->head_size;
    const float *mask = a->mask ? a->mask + (a->one_mask_row ? 0 : row * a->keys) : NULL;
    size_t kv_head = head / (a->heads / a->kv_heads);
    static double scores[MOST_KEYS];
    double peak = -INFINITY, total = 0, want[LARGEST_HEAD] = {0};
    for (size_t key = 0; key < a->keys; key++) {
        scores[key] = mask ? mask[key] : 0;
        for (size_t i = 0; i < a->head_size && scores[key] != -INFINITY; i++)
            scores[key] += pippin_array_float(a->key.array, key_at(p, kv_head, key) + i) * query[i] * a->scale;
        peak = fmax(peak, scores[key]);
    }
    for (size_t key = 0; key < a->keys; key++) {
        if (scores[key] == -INFINITY) continue;
        double weight = exp(scores[key] - peak);
        total += weight;
        for (size_t i = 0; i < a->head_size; i++)
            want[i] += weight * pippin_array_float(a->value.array, key_at(p, kv_head, key) + i);
    }
    for (size_t i = 0; i < a->head_size; i++) {
        double expected = total > 0 ? want[i] / total : 0;
        if (!(fabs(got[i] - expected) <= tolerance))
            fail_msg("%zu rows, %zu keys, head size %zu: [%zu, %zu, %zu] is %.9g, want %.9g", a->rows, a->keys,
                     a->head_size, row, head, i, got[i], expected);
    }
}

static void check_row(const problem *p, size_t row, const float *out, double tolerance) {
    for (size_t head = 0; head < p->call.heads; head++)
        check_query(p, row, head, out + row * row_size(p) + head * p->call.head_size, tolerance);
}

static void check_all_rows(const problem *p) {
    const float *out = attend(p, 2);
    for (size_t row = 0; row < p->call.rows; row++) check_row(p, row, out, TOLERANCE);
    release_fenced();
}

/* A call of this row alone, with only the keys that it sees, side by side, must give the same bits. */
static void check_row_alone(const problem *p, size_t row, const float *out) {
    size_t held = fenced_count, seen = 0, bytes = p->call.head_size * element_size(p);
    const float *mask = p->mask + row * p->call.keys;
    for (size_t key = 0; key < p->call.keys; key++) seen += mask[key] > PIPPIN_MASK_BLOCKED;
    problem alone = make((sizes){1, seen, p->call.heads, p->call.kv_heads, p->call.head_size, element_size(p) == 4});
    alone.call.query = p->call.query + row * row_size(p);
    for (size_t key = 0, next = 0; key < p->call.keys; key++) {
        if (mask[key] <= PIPPIN_MASK_BLOCKED) continue;
        for (size_t head = 0; head < p->call.kv_heads; head++) {
            size_t from = key_at(p, head, key) * element_size(p), to = key_at(&alone, head, next) * element_size(p);
            memcpy(alone.keys + to, p->keys + from, bytes);
            memcpy(alone.values + to, p->values + from, bytes);
        }
        alone.mask[next++] = mask[key];
    }
    assert_memory_equal(attend(&alone, 1), out + row * row_size(p), row_size(p) * sizeof *out);
    release_fenced_after(held);
}

static void every_head_size_matches_the_formula(void **state) {
    (void)state;
    static const size_t head_sizes[] = {1, 2, 7, 16, 24, 33, 48, 64, 80, 96, 128, 256, LARGEST_HEAD};
    for (size_t i = 0; i < PIPPIN_COUNT(head_sizes); i++)
        for (int fp32 = 0; fp32 < 2; fp32++) {
            problem one = make((sizes){1, 37, 4, 2, head_sizes[i], fp32, i % 2});
            check_all_rows(&one);
            problem several = make((sizes){7, 35, 1, 1, head_sizes[i], fp32});
            check_all_rows(&several);
        }
}

static void every_count_of_rows_and_keys_matches_the_formula(void **state) {
    (void)state;
    for (size_t keys = 0; keys <= 66; keys++) {
        problem p = make((sizes){1 + keys % 14, keys, 1, 1, 36, keys / 14 % 2});
        if (keys % 3 == 0) p.call.mask = NULL;
        p.call.one_mask_row = keys % 3 == 1;
        check_all_rows(&p);
    }
    problem deep = make((sizes){1, 1900, 2, 1, 64});
    check_all_rows(&deep);
}

static void scores_far_apart_do_not_overflow(void **state) {
    (void)state;
    problem p = make((sizes){3, 70, 2, 1, 16});
    p.call.scale = 4096;
    check_all_rows(&p);
}

static void a_row_is_the_same_alone_or_among_511(void **state) {
    (void)state;
    problem p = make((sizes){512, 515, 1, 1, 8});
    const float *out = attend(&p, 3);
    for (size_t row = 0; row < 512; row += 73) {
        check_row(&p, row, out, TOLERANCE);
        check_row_alone(&p, row, out);
    }
}

static void chunks_of_any_size_give_the_same_bits(void **state) {
    (void)state;
    problem whole = make((sizes){36, 40, 3, 1, 64});
    const float *want = attend(&whole, 1);
    for (size_t first = 0, rows = 1; first < 36; first += rows++) {
        problem chunk = whole;
        chunk.call.rows = rows;
        chunk.call.query += first * row_size(&whole);
        chunk.call.mask += first * whole.call.keys;
        assert_memory_equal(attend(&chunk, 2), want + first * row_size(&whole), rows * row_size(&whole) * sizeof *want);
    }
    release_fenced();
}

static void check_thread_counts(const problem *p, const float *want) {
    for (size_t i = 0, held = fenced_count; thread_counts[i] < MOST_THREADS; i++, release_fenced_after(held))
        assert_memory_equal(attend(p, thread_counts[i]), want, p->call.rows * row_size(p) * sizeof *want);
}

static void any_thread_count_gives_the_same_bits(void **state) {
    (void)state;
    static const sizes cases[] = {
        {1, 70, 9, 3, 32}, {1, 40, 15, 5, 32}, {1, 80, 7, 7, 32},  {1, 80, 8, 1, 32},  {8, 40, 6, 3, 16},
        {35, 35, 6, 2, 8}, {1, 200, 9, 3, 48}, {1, 130, 4, 4, 64}, {4, 100, 4, 2, 40}, {1, 520, 2, 1, 33, true, true}};
    for (size_t i = 0; i < PIPPIN_COUNT(cases); i++, release_fenced()) {
        problem p = make(cases[i]);
        const float *want = attend(&p, 1);
        check_row(&p, p.call.rows - 1, want, TOLERANCE);
        check_thread_counts(&p, want);
    }
}

/* Rows with windows, holes and biases of their own. Of two keys that are NaN, only the last row sees one. */
static void split_keys_keep_rows_apart(void **state) {
    (void)state;
    enum { ROWS = 7, KEYS = 520 };
    problem p = make((sizes){ROWS, KEYS, 2, 1, 32});
    for (size_t row = 0; row < ROWS; row++)
        for (size_t key = 0; key + ROWS <= KEYS + row; key++) {
            bool visible = key + ROWS >= KEYS || (key >= 70 + 60 * row && key % 200 < 150);
            p.mask[row * KEYS + key] = !visible ? -INFINITY : row % 2 ? 3 * random_unit(&seed) : 0;
        }
    poison_key(&p, 170);
    poison_key(&p, KEYS - 1);
    const float *want = attend(&p, 1);
    for (size_t row = 0; row + 1 < ROWS; row++) check_row(&p, row, want, TOLERANCE);
    assert_true(isnan(want[(ROWS - 1) * row_size(&p)]));
    check_thread_counts(&p, want);
    release_fenced();
}

static void a_long_call_among_short_ones_gives_the_same_bits(void **state) {
    (void)state;
    problem problems[] = {make((sizes){1, 40, 6, 3, 32}), make((sizes){1, 500, 6, 3, 32}),
                          make((sizes){1, 3, 6, 3, 32}), make((sizes){2, 300, 6, 3, 32})};
    enum { COUNT = PIPPIN_COUNT(problems) };
    pippin_compute compute = {.kernels = pippin_kernels_select(level), .pool = pools[16]};
    pippin_attention calls[COUNT];
    size_t scratch = 0;
    for (size_t i = 0; i < COUNT; i++) {
        problems[i].call.mask = NULL;
        calls[i] = problems[i].call;
        calls[i].out = fenced(calls[i].rows * row_size(problems) * sizeof(float));
        scratch = pippin_max(scratch, pippin_attention_scratch(&compute, &calls[i]));
    }
    pippin_attend(&compute, calls, COUNT, fenced(scratch));
    for (size_t i = 0; i < COUNT; i++)
        assert_memory_equal(calls[i].out, attend(&problems[i], 1), calls[i].rows * row_size(problems) * sizeof(float));
    release_fenced();
}

/* Tiles that count. A task scales each of its queries before it scores, and each of its results after it mixes. */
static struct {
    pippin_attention_tiles tiles;
    const float *query, *out;
    atomic_size_t keys, value_elements, score_tasks, mix_tasks;
} counted;
enum { COUNTED_SIZE = 128, COUNTED_KV_HEADS = 8, COUNTED_GROUP = 2, COUNTED_KEYS = 250 };

static bool counting_scale(const float *x, float factor, float *out, size_t n) {
    enum { UNIT = COUNTED_GROUP * COUNTED_SIZE, ALL = COUNTED_KV_HEADS * UNIT };
    size_t from = ((uintptr_t)x - (uintptr_t)counted.query) / sizeof *x;
    size_t to = ((uintptr_t)out - (uintptr_t)counted.out) / sizeof *out;
    counted.score_tasks += from < ALL && from % UNIT == 0;
    counted.mix_tasks += to < ALL && to % UNIT < COUNTED_SIZE;
    return counted.tiles.scale(x, factor, out, n);
}

static void counting_transpose(const pippin_key_block *keys, float *panel, pippin_upcoming upcoming) {
    counted.keys += keys->count;
    counted.tiles.transpose(keys, panel, upcoming);
}

static void counting_mix(const float *weights, size_t rows, const pippin_key_block *values, float *sums,
                         pippin_upcoming upcoming) {
    counted.value_elements += values->count * values->size;
    counted.tiles.mix(weights, rows, values, sums, upcoming);
}

static void decoding_gives_every_thread_a_task_and_reads_the_cache_once(void **state) {
    (void)state;
    problem p = make((sizes){1, COUNTED_KEYS, COUNTED_GROUP * COUNTED_KV_HEADS, COUNTED_KV_HEADS, COUNTED_SIZE});
    p.call.mask = NULL;
    const float *want = attend(&p, 1);
    counted.query = p.call.query;
    counted.out = p.call.out = fenced(row_size(&p) * sizeof(float));
    for (size_t i = 0; i < PIPPIN_COUNT(thread_counts); i++) {
        pippin_compute compute = {.kernels = pippin_kernels_select(level), .pool = pools[thread_counts[i]]};
        pippin_attention_tiles *tiles = &compute.kernels.attention;
        counted.tiles = *tiles;
        tiles->direct_rows = 0;
        tiles->scale = counting_scale;
        tiles->transpose = counting_transpose;
        tiles->mix = counting_mix;
        memset(p.call.out, 0, row_size(&p) * sizeof *want);
        counted.keys = counted.value_elements = counted.score_tasks = counted.mix_tasks = 0;
        pippin_attend(&compute, &p.call, 1, fenced(pippin_attention_scratch(&compute, &p.call)));
        assert_memory_equal(p.call.out, want, row_size(&p) * sizeof *want);
        assert_int_equal(counted.keys, COUNTED_KV_HEADS * COUNTED_KEYS);
        assert_int_equal(counted.value_elements, COUNTED_KV_HEADS * COUNTED_KEYS * COUNTED_SIZE);
        assert_true(counted.score_tasks >= (size_t)thread_counts[i] && counted.mix_tasks >= (size_t)thread_counts[i]);
    }
    release_fenced();
}

/* Returns rows of 8 bits, and leaves what they stand for in place of the floats, each within half a step. */
static char *quantized(float *rows, size_t count, size_t size) {
    size_t bytes = pippin_key_bytes(PIPPIN_INT8, size);
    char *out = fenced(count * bytes);
    for (size_t row = 0; row < count; row++, rows += size) {
        for (size_t i = 0; i < size; i++) rows[i] /= (float)(1 + (row + i / PIPPIN_KEY_GROUP) % 5);
        pippin_key_quantize(rows, size, out + row * bytes);
        for (size_t first = 0; first < size; first += PIPPIN_KEY_GROUP) {
            pippin_key_group group;
            memcpy(&group, out + row * bytes + first / PIPPIN_KEY_GROUP * sizeof group, sizeof group);
            float peak = 0, *x = rows + first;
            size_t used = pippin_min(PIPPIN_KEY_GROUP, size - first);
            for (size_t i = 0; i < used; i++) peak = fmaxf(peak, fabsf(x[i]));
            for (size_t i = 0; i < used; i++) {
                float rounded = (float)group.codes[i] * group.scale;
                assert_true(fabsf(rounded - x[i]) <= 0.5001f * peak / 127);
                x[i] = rounded;
            }
        }
    }
    return out;
}

static void eight_bit_rows_give_the_bits_of_the_floats_that_they_stand_for(void **state) {
    (void)state;
    static const sizes cases[] = {{1, 37, 4, 2, 7},    {1, 70, 1, 1, 16}, {1, 100, 4, 2, 64}, {1, 140, 4, 1, 80},
                                  {1, 133, 3, 1, 128}, {7, 65, 1, 1, 96}, {14, 35, 3, 1, 50}, {1, 65, 2, 1, 256}};
    for (size_t i = 0; i < PIPPIN_COUNT(cases); i++, release_fenced()) {
        sizes s = cases[i];
        s.fp32 = true;
        problem floats = make(s), codes = floats;
        size_t bytes = pippin_key_bytes(PIPPIN_INT8, s.head_size);
        codes.keys = quantized((float *)floats.keys, s.kv_heads * s.keys, s.head_size);
        codes.values = quantized((float *)floats.values, s.kv_heads * s.keys, s.head_size);
        codes.call.key =
            (pippin_key_rows){.array = {PIPPIN_INT8, codes.keys}, .head_stride = s.keys * bytes, .key_stride = bytes};
        codes.call.value =
            (pippin_key_rows){.array = {PIPPIN_INT8, codes.values}, .head_stride = s.keys * bytes, .key_stride = bytes};
        const float *want = attend(&floats, 1);
        check_row(&floats, s.rows - 1, want, TOLERANCE);
        check_thread_counts(&codes, want);
    }
}

static void quantizing_keeps_zeros_and_hides_no_nan(void **state) {
    (void)state;
    static const float entries[] = {0, 1e-42f, -3e38f, INFINITY, NAN};
    for (size_t i = 0; i < PIPPIN_COUNT(entries); i++) {
        pippin_key_group group;
        pippin_key_quantize((float[]){0, entries[i]}, 2, &group);
        float zero = (float)group.codes[0] * group.scale, entry = (float)group.codes[1] * group.scale;
        if (isfinite(entries[i]))
            assert_true(zero == 0 && fabsf(entry - entries[i]) <= 1e-6f * fabsf(entries[i]) + 1e-30f);
        else
            assert_false(isfinite(entry));
    }
}

/* Segments of five rows see a shared prefix and themselves, far apart in a cache that is otherwise NaN. */
static void packed_rows_equal_the_same_rows_alone(void **state) {
    (void)state;
    enum { ROWS = 20, KEYS = 2000, PREFIX = 45, SEGMENT = 5, SPACING = 477 };
    static const float blocked[] = {-INFINITY, -65504, -1e4f};
    problem p = make((sizes){ROWS, KEYS, 2, 1, 32});
    bool seen[KEYS] = {0};
    for (size_t row = 0; row < ROWS; row++)
        for (size_t key = 0, start = 91 + row / SEGMENT * SPACING; key < KEYS; key++) {
            bool visible = key < PREFIX || (key >= start && key <= start + row % SEGMENT);
            p.mask[row * KEYS + key] = visible ? 0 : blocked[key % 3];
            seen[key] |= visible;
        }
    for (size_t key = 0; key < KEYS; key++)
        if (!seen[key]) poison_key(&p, key);
    const float *out = attend(&p, 2);
    for (size_t row = 0; row < ROWS; row++) check_row_alone(&p, row, out);
    for (size_t i = 0; i < ROWS * row_size(&p); i++) assert_true(isfinite(out[i]));
    release_fenced();
}

static void scattered_and_biased_masks_work(void **state) {
    (void)state;
    enum { ROWS = 15, KEYS = 150 };
    problem p = make((sizes){ROWS, KEYS, 2, 2, 20, true, true});
    for (size_t row = 0; row < ROWS; row++)
        for (size_t key = 0; key < KEYS; key++) {
            bool visible = key % 50 < 45 && key >= 4 * row && random_next(&seed) % 3;
            p.mask[row * KEYS + key] = !visible ? -INFINITY : row % 2 ? 3 * random_unit(&seed) : 0;
        }
    const float *out = attend(&p, 3);
    for (size_t row = 0; row < ROWS; row++) {
        check_row(&p, row, out, TOLERANCE);
        check_row_alone(&p, row, out);
    }
    release_fenced();
}

/* The padding row sees every key unless its entries are minus infinity, and the last key is NaN. */
static void a_fully_masked_row_leaves_the_others_alone(void **state) {
    (void)state;
    static const float entries[] = {-1e4f, -65504, -INFINITY};
    enum { ROWS = 4, KEYS = 39, PADDING = ROWS - 1 };
    for (size_t i = 0; i < PIPPIN_COUNT(entries); i++, release_fenced()) {
        problem p = make((sizes){ROWS, KEYS, 2, 1, 32});
        for (size_t key = 0; key < KEYS; key++) p.mask[PADDING * KEYS + key] = entries[i];
        /* Floats near 65504 are 2^-7 apart at most, and so are the padding's scores. */
        check_row(&p, PADDING, attend(&p, 1), isinf(entries[i]) ? 0 : 0x1p-8);
        poison_key(&p, KEYS - 1);
        const float *out = attend(&p, 1);
        assert_true(isinf(entries[i]) ? out[PADDING * row_size(&p)] == 0 : isnan(out[PADDING * row_size(&p)]));
        for (size_t row = 0; row < PADDING; row++) {
            check_row(&p, row, out, TOLERANCE);
            check_row_alone(&p, row, out);
        }
    }
}

static void unwanted_rows_are_left_alone(void **state) {
    (void)state;
    static const uint8_t wanted[] = {0, 1, 0, 0, 1, 1, 0};
    problem p = make((sizes){sizeof wanted, 50, 4, 2, 16});
    p.call.wanted = wanted;
    poison_key(&p, 49);
    const float *out = attend(&p, 2);
    for (size_t row = 0; row < sizeof wanted; row++) {
        if (wanted[row]) check_row(&p, row, out, TOLERANCE);
        for (size_t i = 0; !wanted[row] && i < row_size(&p); i++)
            assert_true(pippin_float_bits(out[row * row_size(&p) + i]) == UINT32_MAX);
    }
    release_fenced();
}

static void the_scan_finds_range_and_bias(void **state) {
    (void)state;
    pippin_kernels kernels = pippin_kernels_select(level);
    for (size_t keys = 1; keys <= 70; keys++, release_fenced()) {
        float *mask = fenced(keys * sizeof *mask);
        pippin_mask_row *row = fenced(pippin_mask_row_size(keys));
        size_t begin = keys / 2, end = keys - keys / 8;
        for (size_t key = 0; key < keys; key++) mask[key] = key >= begin && key < end ? -0.0f : PIPPIN_MASK_BLOCKED;
        for (unsigned biased = 0; biased < 2; biased++) {
            pippin_mask_scan(&kernels, mask, keys, row);
            assert_true(row->begin == begin && row->end == end && row->biased == biased);
            for (size_t key = 0; key < pippin_round_up(keys, 32); key++)
                assert_int_equal(row->visible[key / 32] >> key % 32 & 1, key >= begin && key < end);
            mask[end - 1] = keys % 2 ? NAN : end - begin > 1 ? -9999 : -4999;
        }
    }
}

static void entries_on_both_sides_of_the_threshold_block_nothing(void **state) {
    (void)state;
    pippin_kernels kernels = pippin_kernels_select(level);
    const float mask[] = {-10001, -9999, -10000, -INFINITY};
    pippin_mask_row *row = fenced(pippin_mask_row_size(PIPPIN_COUNT(mask)));
    pippin_mask_scan(&kernels, mask, PIPPIN_COUNT(mask), row);
    assert_true(row->begin == 0 && row->end == 3 && row->biased && row->visible[0] == 7);
    release_fenced();
}

static int run(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_head_size_matches_the_formula),
        cmocka_unit_test(every_count_of_rows_and_keys_matches_the_formula),
        cmocka_unit_test(scores_far_apart_do_not_overflow),
        cmocka_unit_test(a_row_is_the_same_alone_or_among_511),
        cmocka_unit_test(chunks_of_any_size_give_the_same_bits),
        cmocka_unit_test(any_thread_count_gives_the_same_bits),
        cmocka_unit_test(split_keys_keep_rows_apart),
        cmocka_unit_test(a_long_call_among_short_ones_gives_the_same_bits),
        cmocka_unit_test(decoding_gives_every_thread_a_task_and_reads_the_cache_once),
        cmocka_unit_test(eight_bit_rows_give_the_bits_of_the_floats_that_they_stand_for),
        cmocka_unit_test(quantizing_keeps_zeros_and_hides_no_nan),
        cmocka_unit_test(packed_rows_equal_the_same_rows_alone),
        cmocka_unit_test(scattered_and_biased_masks_work),
        cmocka_unit_test(a_fully_masked_row_leaves_the_others_alone),
        cmocka_unit_test(unwanted_rows_are_left_alone),
        cmocka_unit_test(the_scan_finds_range_and_bias),
        cmocka_unit_test(entries_on_both_sides_of_the_threshold_block_nothing),
    };
    seed = 1;
    return cmocka_run_group_tests(tests, NULL, NULL);
}

int main(void) {
    for (size_t i = 0; i < PIPPIN_COUNT(thread_counts); i++)
        if (pippin_pool_acquire(thread_counts[i], &pools[thread_counts[i]], NULL) != PIPPIN_OK) return 1;
    int failures = run_at_each_level(run);
    for (int threads = 2; threads <= MOST_THREADS; threads++) pippin_pool_release(pools[threads]);
    return failures;
}
