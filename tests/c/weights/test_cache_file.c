/* Products run while the cache's thread writes, maps and copies the weights under them. */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/output.h"
#include "base/weight_cache.h"
#include "support/check.h"
#include "weights/multiply.h"

enum { ROWS = 8192, COLUMNS = 4096, SOURCE_BYTES = ROWS * COLUMNS / 2 }; /* Just enough to be cached. */

typedef struct {
    pippin_compute compute;
    pippin_matrix_store *store;
    const pippin_matrix *matrix;
} model;

static void open_model(model *m, const pippin_mapping *file, int threads) {
    pippin_error err;
    pippin_cpu_level level;
    assert_ok(pippin_cpu_choose(&level, &err), &err);
    m->compute = (pippin_compute){.kernels = pippin_kernels_select(level), .math = PIPPIN_MATH_FAST};
    assert_ok(pippin_pool_acquire(threads, &m->compute.pool, &err), &err);
    assert_ok(pippin_matrix_store_create(&m->compute, &m->store, &err), &err);
    assert_ok(pippin_matrix_store_detach(m->store, file, &err), &err);
    pippin_matrix_source source = {ROWS, COLUMNS, {PIPPIN_INT4, file->bytes.data}, .mapped = true};
    assert_ok(pippin_matrix_store_add(m->store, &source, "w", true, &m->matrix, &err), &err);
    assert_ok(pippin_matrix_store_pack(m->store, &err), &err);
}

static void close_model(model *m) {
    pippin_matrix_store_destroy(m->store);
    pippin_pool_release(m->compute.pool);
}

static uint64_t product_hash(const model *m) {
    static float x[COLUMNS], y[ROWS];
    uint64_t seed = 2;
    for (size_t i = 0; i < COLUMNS; i++) x[i] = random_unit(&seed);
    pippin_projection projection = {.matrix = m->matrix, .out = (float *[]){y}};
    size_t size = pippin_multiply_scratch(&m->compute, 1, &projection, 1);
    void *scratch = aligned_alloc(64, pippin_round_up(size + 1, 64));
    require(scratch);
    pippin_multiply(&m->compute, (const float *[]){x}, 1, &projection, 1, scratch);
    free(scratch);
    return pippin_hash(PIPPIN_HASH_START, y, sizeof y);
}

typedef struct {
    const char *path;
    atomic_bool done;
    bool cut;
} cutting;

static void *cut(void *context) {
    cutting *job = context;
    job->cut = !chmod(job->path, 0600) && !truncate(job->path, 0);
    job->done = true;
    return NULL;
}

static const char *cached_path(pippin_arena *arena) {
    pippin_error err;
    pippin_weight_cache cache;
    pippin_cached_weights *files;
    size_t count;
    assert_ok(pippin_weight_cache_find(arena, &cache, &err), &err);
    assert_ok(pippin_weight_cache_open(&cache, false, &err), &err);
    assert_ok(pippin_weight_cache_list(&cache, arena, &files, &count, &err), &err);
    pippin_weight_cache_close(&cache);
    require(count == 1 && !files->partial);
    return pippin_arena_join(arena, cache.path, files->name);
}

static void bits_are_equal_whatever_holds_the_weights(void **state) {
    (void)state;
    pippin_error err;
    pippin_arena arena = {0};
    char *folder = scratch_create();
    const char *path = pippin_arena_join(&arena, folder, "source");
    uint32_t *codes = pippin_arena_new(&arena, uint32_t, SOURCE_BYTES / 4);
    require(path && codes);
    uint64_t seed = 1;
    for (size_t i = 0; i < SOURCE_BYTES / 4; i++) codes[i] = random_next(&seed);
    assert_ok(pippin_write_file(path, codes, SOURCE_BYTES, &err), &err);
    pippin_mapping *file = NULL;
    assert_ok(pippin_mappings_add(&file, path, &(pippin_bytes){0}, &err), &err);

    model m;
    require(!setenv("PIPPIN_CACHE_DIR", folder, 1) && !setenv("PIPPIN_CACHE_BYTES", "0", 1));
    open_model(&m, file, 1);
    uint64_t fresh = product_hash(&m);
    close_model(&m);

    require(!unsetenv("PIPPIN_CACHE_BYTES"));
    open_model(&m, file, 2);
    for (int i = 0; i < 4; i++) assert_int_equal(product_hash(&m), fresh);
    close_model(&m);

    cutting job = {.path = cached_path(&arena)};
    open_model(&m, file, 3);
    assert_int_equal(product_hash(&m), fresh);
#ifdef F_SETLEASE
    pthread_t cutter;
    require(!pthread_create(&cutter, NULL, cut, &job));
    while (!job.done) assert_int_equal(product_hash(&m), fresh);
    require(!pthread_join(cutter, NULL) && job.cut);
    assert_int_equal(product_hash(&m), fresh);
#else
    (void)cut, (void)job;
#endif
    close_model(&m);
    pippin_mappings_free(file);
    pippin_arena_free(&arena);
    scratch_remove(folder);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(bits_are_equal_whatever_holds_the_weights)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
