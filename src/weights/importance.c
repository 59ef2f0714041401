#include "weights/importance.h"

#include <math.h>
#include <stdlib.h>

#include "weights/decode.h"
#include "weights/gemm.h"

enum { RANK = PIPPIN_IMPORTANCE_RANK, LANES = 8 };
typedef float direction_row[RANK];

/* A probe is dropped when the earlier ones explain all but this much of it. */
static const double LEAST_PIVOT = 1e-4;
/* Other text will differ from this: the directions count a little less than measured, and every input counts for some
 * share of the mean. The second also protects a tied table's other use, as the embedding. */
static const float TRUST = 0.9f, FLOOR = 0.05f;

bool pippin_moments_init(pippin_moments *moments, pippin_arena *arena, size_t width) {
    pippin_importance sums = {.squares = pippin_arena_new(arena, float, width),
                              .own = pippin_arena_new(arena, float, width),
                              .directions = pippin_arena_new(arena, direction_row, width)};
    *moments = (pippin_moments){width, .importance = sums, .probes = pippin_arena_new(arena, direction_row, width)};
    if (!sums.squares || !sums.own || !sums.directions || !moments->probes) return false;
    uint64_t state = width;
    for (size_t j = 0; j < width; j++)
        for (size_t k = 0; k < RANK; k++) {
            state = state * 6364136223846793005u + 1442695040888963407u;
            moments->probes[j][k] = state >> 63 ? 1 : -1;
        }
    return true;
}

pippin_status pippin_moments_add(const pippin_compute *compute, pippin_moments *moments, const float *x, size_t rows,
                                 pippin_buffer *scratch, pippin_error *err) {
    size_t width = moments->width;
    pippin_buffer_truncate(scratch, 0);
    float *along = pippin_buffer_extend(scratch, (rows + width) * RANK * sizeof(float));
    if (!along) return pippin_fail_nomem(err);
    float *product = along + rows * RANK, *sketch = *moments->importance.directions;
    for (size_t row = 0; row < rows; row++)
        for (size_t j = 0; j < width; j++) {
            float square = x[row * width + j] * x[row * width + j];
            moments->importance.squares[j] += square;
            moments->importance.own[j] += square;
        }
    if (!(compute->kernels.matrix.largest(moments->importance.squares, width) < INFINITY))
        return pippin_fail(err, PIPPIN_ERR_NUMERIC, "an activation is not finite on the calibration text");
    pippin_gemm_run(compute, &(pippin_gemm){rows, RANK, width, x, *moments->probes, .out = along});
    pippin_gemm_run(compute, &(pippin_gemm){width, RANK, rows, x, along, .transpose_a = true, .out = product});
    compute->kernels.vector.add(sketch, product, sketch, width * RANK);
    moments->rows += rows;
    moments->sketched_rows += rows;
    return PIPPIN_OK;
}

/* With LL' = A'B, Cholesky's factors, replaces B by B / L'. */
static void whiten(direction_row *a, direction_row *b, size_t width) {
    double lower[RANK][RANK] = {{0}}, inverse[RANK];
    for (size_t j = 0; j < width; j++)
        for (size_t i = 0; i < RANK; i++)
            for (size_t k = 0; k < RANK; k++) lower[i][k] += (double)a[j][i] * b[j][k];
    for (size_t i = 0; i < RANK; i++) {
        double pivot = lower[i][i];
        for (size_t k = 0; k < i; k++) {
            for (size_t m = 0; m < k; m++) lower[i][k] -= lower[i][m] * lower[k][m];
            lower[i][k] *= inverse[k];
            pivot -= lower[i][k] * lower[i][k];
        }
        inverse[i] = pivot > 0 && pivot > LEAST_PIVOT * lower[i][i] ? 1 / sqrt(pivot) : 0;
    }
    for (size_t j = 0; j < width; j++)
        for (size_t i = 0; i < RANK; i++) {
            double rest = b[j][i];
            for (size_t k = 0; k < i; k++) rest -= lower[i][k] * b[j][k];
            b[j][i] = (float)(rest * inverse[i]);
        }
}

void pippin_moments_turn(pippin_moments *moments) {
    pippin_importance *sums = &moments->importance;
    size_t width = moments->width;
    /* In units of each input's own size, or a few large inputs would each take up a direction. */
    for (int pass = 0; pass < 2; pass++) {
        for (size_t j = 0; j < width; j++)
            for (size_t k = 0; k < RANK; k++)
                moments->probes[j][k] = sums->squares[j] > 1e-20f ? sums->directions[j][k] / sums->squares[j] : 0;
        if (!pass) whiten(moments->probes, sums->directions, width);
    }
    memset(sums->directions, 0, width * sizeof *sums->directions);
    memset(sums->own, 0, width * sizeof *sums->own);
    moments->sketched_rows = 0;
}

void pippin_moments_finish(pippin_moments *moments) {
    pippin_importance *sums = &moments->importance;
    whiten(moments->probes, sums->directions, moments->width);
    float mean = 0;
    for (size_t j = 0; j < moments->width; j++) mean += sums->squares[j] / (float)moments->rows / (float)moments->width;
    float factor = sqrtf(TRUST / (float)moments->sketched_rows);
    for (size_t j = 0; j < moments->width; j++) {
        float explained = 0;
        for (size_t k = 0; k < RANK; k++) {
            sums->directions[j][k] *= factor;
            explained += sums->directions[j][k] * sums->directions[j][k];
        }
        float sketched = sums->own[j] / (float)moments->sketched_rows;
        sums->own[j] = fmaxf(sketched - explained, 0) + FLOOR * mean;
        sums->squares[j] = sums->squares[j] / (float)moments->rows + FLOOR * mean;
    }
}

/* In lanes of a fixed width, so that it is vectorised and yet the same on every machine. */
static float dot(const float *restrict a, const float *restrict b) {
    float lanes[LANES] = {0};
    for (size_t k = 0; k < RANK; k += LANES)
        for (size_t i = 0; i < LANES; i++) lanes[i] += a[k + i] * b[k + i];
    return ((lanes[0] + lanes[4]) + (lanes[1] + lanes[5])) + ((lanes[2] + lanes[6]) + (lanes[3] + lanes[7]));
}

static void add_scaled(float *restrict sum, const float *restrict x, float factor) {
    for (size_t k = 0; k < RANK; k++) sum[k] += factor * x[k];
}

static int code_at(const uint8_t *codes, size_t j) { return ((codes[j / 2] >> (j % 2 * 4) & 15) ^ 8) - 8; }

/* `errors` holds the weights at first. Weights that lie nearly halfway cost least to move, so they are tried first. */
static void refine_row(const pippin_importance *importance, const float *shared, size_t width, float *errors,
                       uint8_t *codes, pippin_array scales) {
    static const float LEAST_ERRORS[] = {0.45f, 0.38f, 0.3f, 0.15f, 0.3f}; /* In steps. */
    direction_row along = {0};
    float *steps = errors + width;
    for (size_t j = 0; j < width; j++) {
        steps[j] = j % PIPPIN_INT8_BLOCK ? steps[j - 1] : (float)pippin_array_float(scales, j / PIPPIN_INT8_BLOCK);
        errors[j] = steps[j] * (float)code_at(codes, j) - errors[j];
        add_scaled(along, importance->directions[j], errors[j]);
    }
    for (size_t sweep = 0; sweep < PIPPIN_COUNT(LEAST_ERRORS); sweep++)
        for (size_t j = 0; j < width; j++) {
            if (fabsf(errors[j]) < LEAST_ERRORS[sweep] * steps[j]) continue;
            int code = code_at(codes, j) + (errors[j] > 0 ? -1 : 1);
            if (code < -8 || code > 7) continue;
            float move = errors[j] > 0 ? -steps[j] : steps[j], own = importance->own[j];
            float slope = own * errors[j] + dot(importance->directions[j], along);
            if (!(move * (2 * slope + move * (own + shared[j])) < 0)) continue;
            errors[j] += move;
            add_scaled(along, importance->directions[j], move);
            codes[j / 2] = (uint8_t)((codes[j / 2] & (0xf0 >> (j % 2 * 4))) | (code & 15) << (j % 2 * 4));
        }
}

pippin_status pippin_refine_int4(const pippin_matrix_tiles *tiles, const pippin_matrix_source *source,
                                 const pippin_importance *importance, uint8_t *codes, const void *scales,
                                 pippin_error *err) {
    size_t width = source->columns;
    float *shared = calloc(3 * width, sizeof *shared);
    if (!shared) return pippin_fail_nomem(err);
    for (size_t j = 0; j < width; j++) shared[j] = dot(importance->directions[j], importance->directions[j]);
    for (size_t row = 0; row < source->rows; row++) {
        pippin_decode_row(tiles, source, row, 0, width, shared + width);
        pippin_array row_scales = {PIPPIN_FP16, (const uint16_t *)scales + row * width / PIPPIN_INT8_BLOCK};
        refine_row(importance, shared, width, shared + width, codes + row * width / 2, row_scales);
    }
    free(shared);
    return PIPPIN_OK;
}
