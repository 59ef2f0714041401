#include "weights/cache_key.h"

#include <assert.h>
#include <math.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/weight_cache.h"
#include "weights/checksum.h"
#include "weights/decode.h"

#if defined(__APPLE__)
#define st_ctim st_ctimespec
#endif

enum { SAMPLE_BYTES = 256 };
/* How long a file's times may stand still through further writes: a tick of the kernel's, or FAT's two seconds. */
static const double FINE_TICK = 0.02, COARSE_TICK = 2;

_Static_assert(sizeof(pippin_matrix_source) ==
                   2 * sizeof(size_t) + sizeof(pippin_array) + 3 * sizeof(pippin_blocks) + 8 + 2 * sizeof(float *),
               "a new field of a source belongs in its key");

#define ADD(key, ...) pippin_buffer_add(&(key)->bytes, (uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__}))

/* Whether any write from now on will move this time. */
static bool settle(struct timespec changed) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    double age = (double)(now.tv_sec - changed.tv_sec) + 1e-9 * (double)(now.tv_nsec - changed.tv_nsec);
    if (age > (changed.tv_nsec ? FINE_TICK : COARSE_TICK)) return true;
    return changed.tv_nsec && age >= 0 && !nanosleep(&(struct timespec){.tv_nsec = lround(1e9 * FINE_TICK)}, NULL);
}

/* The time of the last change is there because, unlike that of the last write, nobody can set it. */
static void add_file(pippin_cache_key *key, const pippin_mapping *file) {
    if (file == key->last_file) return;
    key->last_file = file;
    struct stat info = {0};
    int descriptor = pippin_mapping_reopen(file);
    key->bytes.failed |= descriptor < 0 || fstat(descriptor, &info) || !settle(info.st_ctim) ||
                         !pippin_file_stamp_equal(pippin_file_stamp_of(file->real_path), file->stamp);
    if (descriptor >= 0) close(descriptor);
    pippin_buffer_add(&key->bytes, &file->stamp, sizeof file->stamp);
    ADD(key, (uint64_t)info.st_ctim.tv_sec, (uint64_t)info.st_ctim.tv_nsec);
}

static void add_array(pippin_cache_key *key, const pippin_blocks *part, size_t count, const pippin_mapping *file) {
    const uint8_t *data = part->array.data;
    ADD(key, part->array.dtype, part->rows, part->columns, file != NULL);
    if (file) add_file(key, file);
    ADD(key, file ? (uint64_t)(data - file->bytes.data)
                  : pippin_checksum(data, pippin_dtype_bytes(part->array.dtype, count)));
}

void pippin_cache_key_add(pippin_cache_key *key, const pippin_matrix_source *source,
                          const pippin_mapping *const files[PIPPIN_SOURCE_ARRAYS], const pippin_packed *plan) {
    if (!key->bytes.size)
        pippin_buffer_format(&key->bytes, PIPPIN_WEIGHTS_MAGIC "%s%c%s %d\n", files[0]->real_path, 0, pippin_version(),
                             PIPPIN_PACKED_VERSION);
    assert(!source->row_factors && !source->column_factors);
    ADD(key, source->rows, source->columns, source->transposed, source->quantize, plan != NULL);
    if (plan)
        ADD(key, plan->layout.format, plan->layout.header_bytes, plan->layout.scale_bytes, plan->layout.block_bytes,
            plan->layout.panel_bytes, plan->flip, plan->negated);

    size_t count = source->rows * source->columns;
    add_array(key, &(pippin_blocks){source->data}, count, files[0]);
    const pippin_blocks *tables[] = {&source->palette, &source->scale, &source->offset};
    for (size_t i = 0; i < PIPPIN_COUNT(tables); i++) {
        ADD(key, tables[i]->array.data != NULL);
        if (!tables[i]->array.data) continue;
        size_t entries = i ? 1 : (size_t)1 << pippin_dtype_bits(source->data.dtype);
        add_array(key, tables[i], pippin_block_count(source, tables[i]) * entries, files[i + 1]);
    }
    if (key->bytes.failed) return;

    /* In a disk image, two models can have the same numbers and times. */
    size_t size = pippin_dtype_bytes(source->data.dtype, count);
    ADD(key, pippin_checksum((const uint8_t *)source->data.data + size / 2, pippin_min(size / 2, SAMPLE_BYTES)));
    pippin_release_rows(source, 0, source->rows);
}
