#include "export/stream.h"

#include <stdatomic.h>

#include "weights/decode.h"
#include "weights/quantize.h"
#include "weights/wide_palette.h"

enum { SLICE_WEIGHTS = 1 << 17, SLICES_PER_THREAD = 16, MAX_SLICES = 512 };

/* Task 0 writes the piece before; each of the others quantises a slice of this one. */
typedef struct {
    const pippin_stream_matrix *matrix;
    pippin_compute alone; /* Without the pool, which a task may not use. */
    size_t first_row, slice_rows;
    uint8_t *codes, *table;
    pippin_bytes finished;
    pippin_output *to;
    atomic_int status;
    pippin_error *err;
} piece;

static size_t code_bytes(const pippin_matrix_source *stored, size_t rows) {
    return pippin_dtype_bytes(stored->data.dtype, rows * stored->columns);
}

/* `rows` is a multiple of the blocks' own. */
static size_t table_bytes(const pippin_matrix_source *stored, size_t rows) {
    const pippin_blocks *blocks = stored->palette.rows ? &stored->palette : &stored->scale;
    size_t entries = stored->palette.rows ? (size_t)1 << pippin_dtype_bits(stored->data.dtype) : 1;
    return blocks->rows ? rows / blocks->rows * (stored->columns / blocks->columns) * entries * sizeof(uint16_t) : 0;
}

static pippin_status quantize_rows(const pippin_compute *compute, const pippin_stream_matrix *matrix, size_t first,
                                   size_t rows, uint8_t *codes, uint8_t *table, pippin_error *err) {
    pippin_matrix_source part = matrix->source;
    part.rows = rows;
    part.data.data = (const uint8_t *)part.data.data + code_bytes(&matrix->source, first);
    part.mapped = false; /* Releasing costs less a piece at a time. */
    table += table_bytes(&matrix->stored, first);
    const pippin_importance *importance = matrix->importance;
    unsigned bits = pippin_dtype_bits(matrix->stored.data.dtype);
    if (matrix->stored.palette.rows && bits > 4)
        return pippin_palettize_wide(compute, &part, matrix->name, bits, codes, table, err);
    const float *squares = importance ? importance->squares : NULL;
    PIPPIN_TRY(pippin_quantize_matrix(compute, &part, matrix->name, squares, codes, table, err));
    if (!importance || matrix->stored.data.dtype != PIPPIN_INT4) return PIPPIN_OK;
    return pippin_refine_int4(&compute->kernels.matrix, &part, importance, codes, table, err);
}

static void run_task(void *context, size_t task, int thread) {
    (void)thread;
    piece *p = context;
    pippin_error err;
    pippin_status status;
    if (task) {
        size_t skipped = (task - 1) * p->slice_rows, first = p->first_row + skipped;
        status = quantize_rows(&p->alone, p->matrix, first, pippin_min(p->slice_rows, p->matrix->source.rows - first),
                               p->codes + code_bytes(&p->matrix->stored, skipped), p->table, &err);
    } else {
        status = pippin_output_write(p->to, p->finished.data, p->finished.size, &err);
    }
    if (status != PIPPIN_OK && atomic_compare_exchange_strong(&p->status, &(int){PIPPIN_OK}, status) && p->err)
        *p->err = err;
}

static uint8_t *room_in(pippin_buffer *buffer, size_t size) {
    pippin_buffer_truncate(buffer, 0);
    return pippin_buffer_extend(buffer, size);
}

static pippin_status advance(pippin_weight_stream *stream, size_t bytes, pippin_error *err) {
    stream->done += bytes;
    return pippin_report_progress(stream->options->progress, PIPPIN_STAGE_WRITE, stream->done, stream->total, err);
}

/* For a matrix with one palette, which depends on all its rows. */
static pippin_status write_whole(pippin_weight_stream *stream, const piece *p, pippin_error *err) {
    const pippin_stream_matrix *matrix = p->matrix;
    size_t rows = matrix->source.rows, size = code_bytes(&matrix->stored, rows);
    uint8_t *codes = room_in(stream->pieces, size);
    if (!codes) return pippin_fail_nomem(err);
    PIPPIN_TRY(quantize_rows(stream->options->compute, matrix, 0, rows, codes, p->table, err));
    pippin_release_rows(&matrix->source, 0, rows);
    PIPPIN_TRY(pippin_output_write(p->to, codes, size, err));
    return advance(stream, size, err);
}

pippin_status pippin_weight_stream_write(pippin_weight_stream *stream, const pippin_stream_matrix *matrix,
                                         pippin_output *to, pippin_error *err) {
    const pippin_compute *compute = stream->options->compute;
    size_t rows = matrix->source.rows;
    piece p = {.matrix = matrix,
               .alone = *compute,
               .slice_rows = pippin_round_up(pippin_divide_up(SLICE_WEIGHTS, matrix->source.columns), PIPPIN_PANEL),
               .table = room_in(&stream->table, table_bytes(&matrix->stored, rows)),
               .to = to,
               .err = err};
    p.alone.pool = NULL;
    if (!p.table) return pippin_fail_nomem(err);
    if (matrix->stored.palette.rows > PIPPIN_PANEL) return write_whole(stream, &p, err);

    size_t most = pippin_min((size_t)pippin_pool_threads(compute->pool) * SLICES_PER_THREAD, MAX_SLICES) * p.slice_rows;
    for (size_t turn = 0; p.first_row < rows; turn ^= 1) {
        size_t count = pippin_min(most, rows - p.first_row), size = code_bytes(&matrix->stored, count);
        if (!(p.codes = room_in(&stream->pieces[turn], size))) return pippin_fail_nomem(err);
        pippin_pool_run(compute->pool, run_task, &p, 1 + pippin_divide_up(count, p.slice_rows));
        PIPPIN_TRY((pippin_status)p.status);
        pippin_release_rows(&matrix->source, p.first_row, count);
        p.finished = (pippin_bytes){p.codes, size};
        p.first_row += count;
        PIPPIN_TRY(advance(stream, size, err));
    }
    return pippin_output_write(to, p.finished.data, p.finished.size, err);
}

void pippin_weight_stream_free(pippin_weight_stream *stream) {
    pippin_buffer_free(&stream->pieces[0]);
    pippin_buffer_free(&stream->pieces[1]);
    pippin_buffer_free(&stream->table);
}
