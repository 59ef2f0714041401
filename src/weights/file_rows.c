#include "weights/file_rows.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "weights/checksum.h"
#include "weights/decode.h"

enum {
    MAX_COPIED_BYTES = 4 << 20,
    MAX_ROW_BYTES = 32 << 10, /* A row is read onto the stack. */
    TASK_BYTES = 1 << 20      /* Between releases of mapped pages. */
};

struct pippin_file_rows {
    const pippin_mapping *file;
    int descriptor;
    size_t start, row_bytes, count;
    uint64_t checksums[];
};

static size_t task_rows(const pippin_file_rows *rows) { return TASK_BYTES / rows->row_bytes; }

static void sum_rows(void *context, size_t task, int thread) {
    (void)thread;
    pippin_file_rows *rows = context;
    size_t first = task * task_rows(rows), count = pippin_min(rows->count - first, task_rows(rows));
    const uint8_t *data = rows->file->bytes.data + rows->start + first * rows->row_bytes;
    for (size_t i = 0; i < count; i++)
        rows->checksums[first + i] = pippin_checksum(data + i * rows->row_bytes, rows->row_bytes);
    pippin_release_mapped(data, count * rows->row_bytes);
}

pippin_status pippin_file_rows_open(const pippin_compute *compute, const pippin_matrix_source *source,
                                    const pippin_mapping *file, pippin_file_rows **out, pippin_error *err) {
    *out = NULL;
    size_t bits = source->columns * pippin_dtype_bits(source->data.dtype), row_bytes = bits / 8;
    if (source->transposed || bits % 8 || row_bytes > MAX_ROW_BYTES || source->rows * row_bytes <= MAX_COPIED_BYTES)
        return PIPPIN_OK;
    int descriptor = pippin_mapping_reopen(file);
    if (descriptor < 0) return PIPPIN_OK;
    pippin_file_rows *rows = malloc(sizeof *rows + source->rows * sizeof *rows->checksums);
    if (!rows) {
        close(descriptor);
        return pippin_fail_nomem(err);
    }
    *rows = (pippin_file_rows){.file = file,
                               .descriptor = descriptor,
                               .start = (size_t)((const uint8_t *)source->data.data - file->bytes.data),
                               .row_bytes = row_bytes,
                               .count = source->rows};
    pippin_pool_run(compute->pool, sum_rows, rows, pippin_divide_up(rows->count, task_rows(rows)));
    pippin_release_mapped(source->data.data, rows->count * row_bytes); /* A fault also maps its neighbours. */
    *out = rows;
    return PIPPIN_OK;
}

void pippin_file_rows_close(pippin_file_rows *rows) {
    if (rows) close(rows->descriptor);
    free(rows);
}

pippin_status pippin_file_rows_decode(const pippin_file_rows *rows, const pippin_matrix_tiles *tiles,
                                      const pippin_matrix_source *source, size_t row, float *out, pippin_error *err) {
    _Alignas(64) uint8_t stored[MAX_ROW_BYTES];
    ssize_t size;
    do size = pread(rows->descriptor, stored, rows->row_bytes, (off_t)(rows->start + row * rows->row_bytes));
    while (size < 0 && errno == EINTR);
    if (size < 0) return pippin_fail(err, PIPPIN_ERR_IO, "%s: %s", rows->file->path, strerror(errno));
    if ((size_t)size != rows->row_bytes || pippin_checksum(stored, rows->row_bytes) != rows->checksums[row])
        return pippin_fail_changed(rows->file->path, err);
    pippin_decode_copied_row(tiles, source, row, stored, out);
    return PIPPIN_OK;
}
