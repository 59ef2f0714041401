#include "support/matrices.h"

#include <sys/mman.h>
#include <unistd.h>

struct bench_mapping {
    struct bench_mapping *next;
    size_t size;
};

bench *bench_open(pippin_cpu_level level, pippin_math math, int threads, uint64_t seed) {
    bench *b = calloc(1, sizeof *b);
    require(b);
    *b = (bench){.seed = seed, .compute = {.kernels = pippin_kernels_select(level), .math = math}};
    pippin_error err;
    if (threads > 1) assert_ok(pippin_pool_acquire(threads, &b->compute.pool, &err), &err);
    assert_ok(pippin_matrix_store_create(&b->compute, &b->store, &err), &err);
    return b;
}

void bench_close(bench *b) {
    pippin_matrix_store_destroy(b->store);
    pippin_pool_release(b->compute.pool);
    for (struct bench_mapping *each = b->mappings, *next; each; each = next) {
        next = each->next;
        munmap(each, each->size);
    }
    free(b);
}

void *bench_alloc(bench *b, size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), usable = pippin_round_up(size + sizeof(struct bench_mapping), page);
    struct bench_mapping *mapping = mmap(NULL, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    require(mapping != MAP_FAILED && mprotect((char *)mapping + usable, page, PROT_NONE) == 0);
    *mapping = (struct bench_mapping){b->mappings, usable + page};
    b->mappings = mapping;
    return (char *)mapping + usable - size;
}

float *bench_random(bench *b, size_t count) {
    float *x = bench_alloc(b, count * sizeof *x);
    for (size_t i = 0; i < count; i++) x[i] = random_unit(&b->seed);
    return x;
}

float **bench_rows(bench *b, float *data, size_t rows, size_t columns) {
    float **pointers = bench_alloc(b, rows * sizeof *pointers);
    for (size_t row = 0; row < rows; row++) pointers[row] = data + row * columns;
    return pointers;
}

const pippin_matrix *bench_pack(bench *b, const pippin_matrix_source *source) {
    const pippin_matrix *matrix;
    pippin_error err;
    assert_ok(pippin_matrix_store_add(b->store, source, "w", true, &matrix, &err), &err);
    assert_ok(pippin_matrix_store_pack(b->store, &err), &err);
    return matrix;
}

float *bench_multiply(bench *b, const pippin_matrix *matrix, const float *bias, float *x, size_t rows) {
    const pippin_matrix_source *source = pippin_matrix_describe(matrix);
    float *out = bench_alloc(b, rows * source->rows * sizeof *out);
    pippin_projection projection = {matrix, bias, bench_rows(b, out, rows, source->rows)};
    pippin_multiply(&b->compute, (const float *const *)bench_rows(b, x, rows, source->columns), rows, &projection, 1,
                    bench_alloc(b, pippin_multiply_scratch(&b->compute, rows, &projection, 1)));
    return out;
}

static void put(pippin_array array, size_t index, float value) {
    uint32_t bits = pippin_float_bits(value), width = pippin_dtype_bits(array.dtype);
    if (array.dtype == PIPPIN_FP16) bits = pippin_float_to_fp16(value);
    if (array.dtype == PIPPIN_BF16) bits >>= 16;
    if (pippin_dtype_is_int(array.dtype)) bits = (uint32_t)(int32_t)value;
    uint8_t *data = (uint8_t *)array.data;
    for (size_t i = 0, at = index * width; i < width; i++, at++) data[at / 8] |= (uint8_t)((bits >> i & 1) << at % 8);
}

static pippin_array new_array(bench *b, pippin_dtype dtype, size_t count) {
    return (pippin_array){dtype, bench_alloc(b, pippin_dtype_bytes(dtype, count))};
}

static pippin_array random_array(bench *b, pippin_dtype dtype, size_t count, float centre, float spread) {
    pippin_array array = new_array(b, dtype, count);
    for (size_t i = 0; i < count; i++)
        put(array, i,
            pippin_dtype_is_int(dtype) ? (float)(random_next(&b->seed) % 256)
                                       : centre + spread * random_unit(&b->seed));
    return array;
}

static pippin_blocks blocks_of(const pippin_matrix_source *source, pippin_array array, size_t rows, size_t columns) {
    return source->transposed ? (pippin_blocks){array, columns, rows} : (pippin_blocks){array, rows, columns};
}

static void add_palettes(bench *b, const matrix_form *form, pippin_matrix_source *source) {
    size_t sharing = form->palette_rows ? form->palette_rows : source->rows;
    size_t entries = (size_t)1 << pippin_dtype_bits(form->data), count = source->rows / sharing * entries;
    pippin_array array = new_array(b, PIPPIN_FP16, count);
    for (size_t i = 0; i < count; i++) put(array, i, form->outlier && i % entries == 3 ? 40 : random_unit(&b->seed));
    source->palette = blocks_of(source, array, sharing, source->columns);
}

static void add_scales(bench *b, const matrix_form *form, pippin_matrix_source *source) {
    size_t width = form->scale_columns ? form->scale_columns : source->columns;
    size_t count = source->rows * source->columns / width;
    source->scale = blocks_of(source, random_array(b, form->scale, count, 0.02f, 0.01f), 1, width);
    if (form->offsets == NO_OFFSET) return;
    pippin_array offsets = new_array(b, form->data, count);
    /* One offset that differs, near the end, is the hardest to notice. */
    for (size_t i = 0; i < count; i++)
        put(offsets, i, (float)(form->offset + (form->offsets == MANY_OFFSETS && i + 9 == count)));
    source->offset = blocks_of(source, offsets, 1, width);
}

static size_t block_at(const pippin_blocks *blocks, size_t width, size_t element) {
    return element / width / blocks->rows * (width / blocks->columns) + element % width / blocks->columns;
}

static float stored_value(const pippin_matrix_source *source, size_t element) {
    size_t width = source->transposed ? source->rows : source->columns;
    double value = pippin_array_float(source->data, element);
    if (source->palette.array.data) {
        size_t first = block_at(&source->palette, width, element) << pippin_dtype_bits(source->data.dtype);
        value = pippin_array_float(source->palette.array, first + (size_t)value);
    }
    if (source->offset.array.data)
        value -= pippin_array_float(source->offset.array, block_at(&source->offset, width, element));
    if (!source->scale.array.data) return (float)value;
    value *= pippin_array_float(source->scale.array, block_at(&source->scale, width, element));
    return source->scale.array.dtype == PIPPIN_FP16 ? pippin_round_to_fp16((float)value) : (float)value;
}

random_matrix bench_matrix(bench *b, const matrix_form *form, size_t rows, size_t columns) {
    pippin_matrix_source source = {rows, columns, random_array(b, form->data, rows * columns, 0, 0.2f),
                                   .transposed = form->transposed};
    if (form->palette) add_palettes(b, form, &source);
    if (form->scale) add_scales(b, form, &source);
    float *values = bench_alloc(b, rows * columns * sizeof *values);
    for (size_t i = 0; i < rows * columns; i++)
        values[i] = stored_value(&source, form->transposed ? i % columns * rows + i / columns : i);
    return (random_matrix){source, values};
}
