#include "export/stream.h"

#include <stdatomic.h>

#include "weights/decode.h"

enum { SLICE_WEIGHTS = 1 << 17, SLICES_PER_THREAD = 16, MAX_SLICES = 512 };

/* Task 0 writes the piece before; each of the others quantises a slice of this one. */
typedef struct {
    const pippin_stream_matrix *matrix;
    pippin_matrix_source source; /* Not `mapped`: releasing costs less a piece at a time. */
    pippin_compute alone;        /* Without the pool, which a task may not use. */
    size_t first_row, slice_rows;
    uint8_t *codes, *table;
    pippin_bytes finished;
    pippin_output *to;
    atomic_int status;
    pippin_error *err;
} piece;

static size_t code_bytes(const pippin_matrix_source *source, size_t rows) {
    return pippin_quantize_plan_for(source).data_bytes / source->rows * rows;
}

static void run_task(void *context, size_t task, int thread) {
    (void)thread;
    piece *p = context;
    pippin_error err;
    pippin_status status;
    if (task) {
        size_t skipped = (task - 1) * p->slice_rows, first = p->first_row + skipped;
        status = pippin_quantize_rows(&p->alone, &p->source, first, pippin_min(p->slice_rows, p->source.rows - first),
                                      p->matrix->name, p->matrix->importance,
                                      p->codes + code_bytes(&p->source, skipped), p->table, &err);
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

pippin_status pippin_weight_stream_write(pippin_weight_stream *stream, const pippin_stream_matrix *matrix,
                                         pippin_output *to, pippin_error *err) {
    const pippin_compute *compute = stream->options->compute;
    size_t rows = matrix->source.rows;
    piece p = {.matrix = matrix,
               .source = matrix->source,
               .alone = *compute,
               .slice_rows = pippin_round_up(pippin_divide_up(SLICE_WEIGHTS, matrix->source.columns), PIPPIN_PANEL),
               .table = room_in(&stream->table, pippin_quantize_plan_for(&matrix->source).table_bytes),
               .to = to,
               .err = err};
    p.alone.pool = NULL;
    p.source.mapped = false;
    if (!p.table) return pippin_fail_nomem(err);

    size_t most = pippin_min((size_t)pippin_pool_threads(compute->pool) * SLICES_PER_THREAD, MAX_SLICES) * p.slice_rows;
    for (size_t turn = 0; p.first_row < rows; turn ^= 1) {
        size_t count = pippin_min(most, rows - p.first_row), size = code_bytes(&matrix->source, count);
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
