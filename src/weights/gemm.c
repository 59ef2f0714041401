#include "weights/gemm.h"

#include "weights/decode.h"

enum { TASK_ROWS = 96, PRODUCTS_PER_OPERATION = 4 }; /* A vector unit does several at once. */

typedef struct {
    const pippin_matrix_tiles *tiles;
    const pippin_gemm *gemm;
    pippin_matrix_source b;
    size_t panels;
} product;

static void product_task(void *context, size_t task, int thread) {
    (void)thread;
    const product *job = context;
    const pippin_gemm *gemm = job->gemm;
    size_t first = task / job->panels * TASK_ROWS, rows = pippin_min(gemm->rows - first, TASK_ROWS);
    size_t column = task % job->panels * PIPPIN_PANEL, columns = pippin_min(gemm->columns - column, PIPPIN_PANEL);
    const float *x[TASK_ROWS] = {0};
    for (size_t i = 0; i < rows; i++) x[i] = gemm->a + (first + i) * (gemm->transpose_a ? 1 : gemm->depth);
    _Alignas(64) float sums[TASK_ROWS * PIPPIN_PANEL];
    pippin_multiply_decoded(job->tiles, &job->b, column, x, rows, gemm->transpose_a ? gemm->rows : 1, sums);
    for (size_t i = 0; i < rows; i++)
        memcpy(gemm->out + (first + i) * gemm->columns + column, sums + i * PIPPIN_PANEL, columns * sizeof *sums);
}

void pippin_gemm_run(const pippin_compute *compute, const pippin_gemm *gemm) {
    size_t outputs = gemm->rows * gemm->columns;
    if (!outputs) return;
    if (!gemm->depth) {
        memset(gemm->out, 0, outputs * sizeof *gemm->out);
        return;
    }
    product job = {.tiles = &compute->kernels.matrix,
                   .gemm = gemm,
                   .b = {gemm->columns, gemm->depth, {PIPPIN_FP32, gemm->b}, .transposed = !gemm->transpose_b},
                   .panels = pippin_divide_up(gemm->columns, PIPPIN_PANEL)};
    bool small = outputs < (size_t)PIPPIN_PARALLEL_WORK * PRODUCTS_PER_OPERATION / gemm->depth;
    pippin_pool_run(small ? NULL : compute->pool, product_task, &job,
                    job.panels * pippin_divide_up(gemm->rows, TASK_ROWS));
}

void pippin_gemm_integers(const pippin_gemm *gemm) {
    const uint32_t *a = (const uint32_t *)gemm->a, *b = (const uint32_t *)gemm->b;
    for (size_t row = 0; row < gemm->rows; row++) {
        for (size_t column = 0; column < gemm->columns; column++) {
            uint32_t total = 0;
            for (size_t k = 0; k < gemm->depth; k++)
                total += a[gemm->transpose_a ? k * gemm->rows + row : row * gemm->depth + k] *
                         b[gemm->transpose_b ? column * gemm->depth + k : k * gemm->columns + column];
            ((uint32_t *)gemm->out)[row * gemm->columns + column] = total;
        }
    }
}
