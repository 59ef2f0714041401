/* Random matrices in every form, with their values worked out here, apart from the library's decoder. */
#ifndef PIPPIN_TEST_MATRICES_H
#define PIPPIN_TEST_MATRICES_H

#include "support/check.h"
#include "weights/multiply.h"

/* Owns all that a test makes. Each buffer ends at an unreadable page. */
typedef struct {
    uint64_t seed;
    pippin_compute compute;
    pippin_matrix_store *store;
    struct bench_mapping *mappings;
} bench;

bench *bench_open(pippin_cpu_level level, pippin_math math, int threads, uint64_t seed);
void bench_close(bench *b);
void *bench_alloc(bench *b, size_t size); /* Zeroed. */
float *bench_random(bench *b, size_t count);
float **bench_rows(bench *b, float *data, size_t rows, size_t columns);
const pippin_matrix *bench_pack(bench *b, const pippin_matrix_source *source);
float *bench_multiply(bench *b, const pippin_matrix *matrix, const float *bias, float *x, size_t rows);

/* Block sizes are of the matrix, however it is stored; 0 means all of that axis. */
typedef struct {
    const char *name;
    pippin_dtype data, scale;
    size_t scale_columns;
    enum { NO_OFFSET, ONE_OFFSET, MANY_OFFSETS } offsets;
    int offset;
    bool palette, outlier, transposed; /* An outlier in a palette leaves its other entries few int8 steps. */
    size_t palette_rows;
} matrix_form;

typedef struct {
    pippin_matrix_source source;
    float *values; /* [rows, columns] */
} random_matrix;

random_matrix bench_matrix(bench *b, const matrix_form *form, size_t rows, size_t columns);

#define EACH_LEVEL(level)                                                                                              \
    for (int level = 0; (level) < PIPPIN_CPU_LEVEL_COUNT; (level)++) /* NOLINT(bugprone-macro-parentheses): a name */  \
        if (pippin_cpu_supports(level))

#endif
