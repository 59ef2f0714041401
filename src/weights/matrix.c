#include "weights/matrix.h"

#include <assert.h>
#include <stdlib.h>

#include "base/arena.h"
#include "base/map.h"
#include "base/memory.h"
#include "base/pages.h"
#include "weights/cache_file.h"
#include "weights/cache_key.h"
#include "weights/decode.h"
#include "weights/packed.h"
#include "weights/quantize.h"

enum { MIN_CACHED_WEIGHTS = 1 << 25 }; /* Fewer are packed in a few hundredths of a second. */

/* All that tells one source from another, without padding. */
typedef struct {
    uintptr_t shape[4], arrays[4][4];
} source_key;

typedef struct region {
    struct region *next;
    uint8_t *pages;
    size_t size;
    pippin_cache_file *file; /* Unless NULL, it owns the pages. */
} region;

typedef struct entry {
    struct entry *next;
    pippin_matrix matrix;
    source_key key;
    const char *name;
    uint8_t *codes, *table;                /* Of a matrix that is quantised here. */
    region *passing_codes, *passing_table; /* Where those are, if the packed copy replaces them. */
    uint8_t *refined;                      /* That field of `packed`, kept with the panels. */
    bool multiplied, looked_up, to_pack, cached;
    bool ready;         /* From then on other threads may be using it, and it never changes. */
    struct entry *twin; /* The same source, for the use that this one was not readied for. */
} entry;

typedef struct file_list {
    struct file_list *next;
    const pippin_mapping *files;
} file_list;

struct pippin_matrix_store {
    const pippin_compute *compute;
    pippin_arena arena;
    pippin_map by_source;
    entry *first, **end;
    region *regions;
    file_list *detached;
};

pippin_status pippin_matrix_store_create(const pippin_compute *compute, pippin_matrix_store **out, pippin_error *err) {
    *out = calloc(1, sizeof **out);
    if (!*out) return pippin_fail_nomem(err);
    (*out)->compute = compute;
    (*out)->end = &(*out)->first;
    return PIPPIN_OK;
}

static region *add_region(pippin_matrix_store *store, size_t size, bool huge) {
    region *added = pippin_arena_new(&store->arena, region, 1);
    if (!added) return NULL;
    *added = (region){.next = store->regions, .pages = pippin_pages_alloc(size, huge), .size = size};
    store->regions = added;
    return added->pages ? added : NULL;
}

static void free_region(region *freed) {
    if (freed->file)
        pippin_cache_file_close(freed->file);
    else
        pippin_pages_free(freed->pages, freed->size);
    freed->pages = NULL;
}

void pippin_matrix_store_destroy(pippin_matrix_store *store) {
    if (!store) return;
    for (entry *item = store->first; item; item = item->next) pippin_file_rows_close(item->matrix.file_rows);
    for (region *each = store->regions; each; each = each->next) free_region(each);
    pippin_map_free(&store->by_source);
    pippin_arena_free(&store->arena);
    free(store);
}

pippin_status pippin_matrix_store_detach(pippin_matrix_store *store, const pippin_mapping *files, pippin_error *err) {
    for (const file_list *list = store->detached; list; list = list->next)
        if (list->files == files) return PIPPIN_OK;
    file_list *added = pippin_arena_new(&store->arena, file_list, 1);
    if (!added) return pippin_fail_nomem(err);
    *added = (file_list){.next = store->detached, .files = files};
    store->detached = added;
    return PIPPIN_OK;
}

static source_key key_of(const pippin_matrix_source *source) {
    source_key key = {.shape = {source->rows, source->columns, source->transposed, source->quantize}};
    const pippin_blocks parts[] = {{source->data}, source->palette, source->scale, source->offset};
    for (size_t i = 0; i < PIPPIN_COUNT(parts); i++) {
        const uintptr_t fields[] = {(uintptr_t)parts[i].array.data, parts[i].array.dtype, parts[i].rows,
                                    parts[i].columns};
        if (parts[i].array.data) memcpy(key.arrays[i], fields, sizeof fields);
    }
    return key;
}

static entry *add_entry(pippin_matrix_store *store, const pippin_matrix_source *source, const char *name) {
    entry *added = pippin_arena_new(&store->arena, entry, 1);
    if (!added || !(added->name = pippin_arena_format(&store->arena, "%s", name ? name : "a matrix"))) return NULL;
    added->matrix = (pippin_matrix){.described = *source, .source = *source};
    added->key = key_of(source);
    *store->end = added;
    store->end = &added->next;
    return added;
}

pippin_status pippin_matrix_store_add(pippin_matrix_store *store, const pippin_matrix_source *source, const char *name,
                                      bool multiplied, const pippin_matrix **out, pippin_error *err) {
    *out = NULL;
    source_key key = key_of(source);
    entry *found = pippin_map_get(&store->by_source, &key, sizeof key);
    if (!found) {
        found = add_entry(store, source, name);
        if (found && !pippin_map_put(&store->by_source, &found->key, sizeof key, found)) found = NULL;
    } else if (found->ready && !(multiplied ? found->multiplied : found->looked_up)) {
        if (!found->twin) found->twin = add_entry(store, source, name);
        found = found->twin;
    }
    if (!found) return pippin_fail_nomem(err);
    if (!found->ready) *(multiplied ? &found->multiplied : &found->looked_up) = true;
    *out = &found->matrix;
    return PIPPIN_OK;
}

static bool needs_quantizing(const entry *item) {
    const pippin_matrix_source *source = &item->matrix.described;
    return source->quantize != PIPPIN_QUANTIZE_NONE && source->rows && source->columns;
}

/* fp16 has none: it is rounded as it is read. */
static bool has_codes(const entry *item) {
    return needs_quantizing(item) && item->matrix.described.quantize != PIPPIN_QUANTIZE_FP16;
}

/* The memory that this reserves costs nothing until it is filled. */
static bool plan(pippin_matrix_store *store, entry *item) {
    pippin_matrix *matrix = &item->matrix;
    matrix->source = matrix->described;
    if (has_codes(item)) {
        pippin_quantize_plan sizes = pippin_quantize_plan_for(&matrix->described);
        item->passing_codes = add_region(store, sizes.data_bytes, false);
        item->passing_table = add_region(store, sizes.table_bytes, false);
        if (!item->passing_codes || !item->passing_table) return false;
        matrix->source =
            pippin_quantized_source(&matrix->described, item->passing_codes->pages, item->passing_table->pages);
    }
    item->to_pack = store->compute->math == PIPPIN_MATH_FAST && item->multiplied &&
                    pippin_packed_plan(&matrix->source, &matrix->packed);
    return true;
}

/* Finds room for what is made of an entry and stays. */
static void place(entry *item, pippin_carver *memory) {
    pippin_matrix *matrix = &item->matrix;
    const pippin_panel_layout *layout = &matrix->packed.layout;
    if (item->to_pack)
        matrix->packed.panels = pippin_carve(memory, pippin_panel_count(&matrix->source) * layout->panel_bytes);
    if (!has_codes(item)) return;
    assert(!item->to_pack || matrix->packed.lossless);
    item->codes = item->to_pack ? item->passing_codes->pages : pippin_carve(memory, item->passing_codes->size);
    item->table = item->to_pack && layout->scale_bytes ? item->passing_table->pages
                                                       : pippin_carve(memory, item->passing_table->size);
    matrix->source = pippin_quantized_source(&matrix->described, item->codes, item->table);
}

/* Lays out the entries that are `cached`, or the others, and returns their size; with NULL `pages` only that. They are
 * in one region, in the order of use: huge pages are full, and prefetching runs on into the next matrix. */
static size_t place_all(entry *first, bool cached, uint8_t *pages) {
    pippin_carver memory = {pages};
    for (entry *item = first; item; item = item->next)
        if (item->cached == cached) place(item, &memory);
    for (entry *item = first; item; item = item->next)
        if (item->cached == cached && item->to_pack) item->refined = pippin_carve(&memory, 1);
    return memory.used;
}

static pippin_status fill(const pippin_compute *compute, entry *item, pippin_error *err) {
    pippin_matrix *matrix = &item->matrix;
    if (needs_quantizing(item))
        PIPPIN_TRY(
            pippin_quantize_matrix(compute, &matrix->described, item->name, NULL, item->codes, item->table, err));
    if (!item->to_pack) return PIPPIN_OK;
    pippin_matrix_source source = matrix->source;
    /* Released pages of ours turn to zeros, which is harmless once the packed copy serves every read. */
    source.mapped |= has_codes(item);
    pippin_packed_fill(compute, &source, &matrix->packed);
    *item->refined = matrix->packed.refined;
    return PIPPIN_OK;
}

/* NULL unless the array lies in a file that the store is detached from. */
static const pippin_mapping *file_of(const pippin_matrix_store *store, pippin_array array) {
    const pippin_mapping *file = NULL;
    for (const file_list *list = store->detached; list && !file; list = list->next)
        file = pippin_mappings_find(list->files, array.data);
    return file;
}

static bool copy_array(pippin_matrix_store *store, pippin_array *array, size_t count, bool *mapped) {
    if (!file_of(store, *array)) return true;
    size_t size = pippin_dtype_bytes(array->dtype, count);
    void *copy = pippin_arena_alloc(&store->arena, size, 1);
    if (!copy) return false;
    pippin_copy_mapped(copy, array->data, size);
    array->data = copy;
    *mapped = false;
    return true;
}

static bool copy_blocks(pippin_matrix_store *store, const pippin_matrix_source *source, pippin_blocks *blocks,
                        size_t entries) {
    return !blocks->array.data ||
           copy_array(store, &blocks->array, pippin_block_count(source, blocks) * entries, &blocks->mapped);
}

/* Takes what will still be read of the source out of its files. */
static pippin_status detach(pippin_matrix_store *store, entry *item, pippin_error *err) {
    pippin_matrix *matrix = &item->matrix;
    pippin_matrix_source *source = &matrix->source;
    if (item->to_pack && !item->looked_up) return PIPPIN_OK;
    bool packed_rows = item->to_pack && matrix->packed.lossless, read_whole = item->multiplied && !item->to_pack;
    const pippin_mapping *file = file_of(store, source->data);
    if (file && !packed_rows && !read_whole && !matrix->file_rows)
        PIPPIN_TRY(pippin_file_rows_open(store->compute, source, file, &matrix->file_rows, err));
    size_t palette_size = source->palette.array.data ? (size_t)1 << pippin_dtype_bits(source->data.dtype) : 0;
    bool copied = copy_blocks(store, source, &source->palette, palette_size);
    if (!packed_rows || !matrix->packed.layout.scale_bytes) copied &= copy_blocks(store, source, &source->scale, 1);
    if (!packed_rows) copied &= copy_blocks(store, source, &source->offset, 1);
    if (!packed_rows && !matrix->file_rows)
        copied &= copy_array(store, &source->data, source->rows * source->columns, &source->mapped);
    return copied ? PIPPIN_OK : pippin_fail_nomem(err);
}

static pippin_status make_ready(pippin_matrix_store *store, entry *item, bool filled, pippin_error *err) {
    if (!filled) PIPPIN_TRY(fill(store->compute, item, err));
    if (item->to_pack) item->matrix.packed.refined = *item->refined;
    PIPPIN_TRY(detach(store, item, err));
    if (has_codes(item)) {
        free_region(item->passing_codes);
        free_region(item->passing_table);
    }
    item->ready = true;
    return PIPPIN_OK;
}

/* One call of pippin_matrix_store_pack. */
typedef struct {
    entry *first; /* Entries become ready in order, so these are all from here on. */
    pippin_weight_cache cache;
    pippin_cache_key key;
    pippin_cache_file *file;
    bool found;
} packing;

static pippin_cache_key cache_key_of(const pippin_matrix_store *store, const entry *first) {
    pippin_cache_key key = {0};
    for (const entry *item = first; item && !key.bytes.failed; item = item->next) {
        if (!item->cached) continue;
        const pippin_matrix_source *source = &item->matrix.described;
        const pippin_mapping *files[] = {file_of(store, source->data), file_of(store, source->palette.array),
                                         file_of(store, source->scale.array), file_of(store, source->offset.array)};
        pippin_cache_key_add(&key, source, files, item->to_pack ? &item->matrix.packed : NULL);
    }
    return key;
}

/* Weights that were computed, and so lie in no file, are never cached: no file's identity says what they are. */
static pippin_status choose_cached(pippin_matrix_store *store, packing *job, pippin_error *err) {
    size_t weights = 0;
    for (entry *item = job->first; item; item = item->next) {
        const pippin_matrix_source *source = &item->matrix.described;
        item->cached = (item->to_pack || has_codes(item)) && file_of(store, source->data);
        if (item->cached) weights += source->rows * source->columns;
    }
    if (weights >= MIN_CACHED_WEIGHTS) PIPPIN_TRY(pippin_weight_cache_find(&store->arena, &job->cache, err));
    if (job->cache.path && job->cache.limit) job->key = cache_key_of(store, job->first);
    if (job->key.bytes.failed || !job->key.bytes.size)
        for (entry *item = job->first; item; item = item->next) item->cached = false;
    return PIPPIN_OK;
}

static pippin_status check_room(const pippin_matrix_store *store, const entry *first, size_t size, pippin_error *err) {
    for (const entry *item = first; item; item = item->next) {
        const pippin_matrix_source *source = &item->matrix.source;
        if (item->multiplied && !item->to_pack && file_of(store, source->data))
            size += pippin_dtype_bytes(source->data.dtype, source->rows * source->columns);
    }
    size_t left = pippin_container_memory_left();
    if (size <= left) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_LIMIT, "the weights need %zu MB of memory, but this container has %zu MB left",
                       size / 1000000, left / 1000000);
}

static region *add_cached_region(pippin_matrix_store *store, packing *job, size_t size) {
    region *added = pippin_arena_new(&store->arena, region, 1);
    if (!added) return NULL;
    *added = (region){.next = store->regions, .size = size};
    store->regions = added;
    pippin_bytes key = {(const uint8_t *)job->key.bytes.data, job->key.bytes.size};
    job->file = added->file =
        pippin_cache_file_open(&job->cache, key, size, store->compute->pool, &added->pages, &job->found);
    return added->file ? added : NULL;
}

static pippin_status pack_all(pippin_matrix_store *store, packing *job, pippin_error *err) {
    for (entry *item = job->first; item; item = item->next)
        if (!plan(store, item)) return pippin_fail_nomem(err);
    PIPPIN_TRY(choose_cached(store, job, err));
    size_t own_size = place_all(job->first, false, NULL), cached_size = place_all(job->first, true, NULL);
    PIPPIN_TRY(check_room(store, job->first, own_size + cached_size, err));
    region *own = own_size ? add_region(store, own_size, true) : NULL;
    region *cached = cached_size ? add_cached_region(store, job, cached_size) : NULL;
    if ((own_size && !own) || (cached_size && !cached))
        return pippin_fail(err, PIPPIN_ERR_NOMEM, "out of memory for %zu bytes of weights", own_size + cached_size);
    if (own) place_all(job->first, false, own->pages);
    if (cached) place_all(job->first, true, cached->pages);
    for (entry *item = job->first; item; item = item->next)
        PIPPIN_TRY(make_ready(store, item, item->cached && job->found, err));
    return PIPPIN_OK;
}

/* Not if a source changed while it was read. */
static void save(const pippin_matrix_store *store, const packing *job) {
    pippin_buffer now = cache_key_of(store, job->first).bytes;
    if (!now.failed && now.data && now.size == job->key.bytes.size && !memcmp(now.data, job->key.bytes.data, now.size))
        pippin_cache_file_save(job->file);
    pippin_buffer_free(&now);
}

pippin_status pippin_matrix_store_pack(pippin_matrix_store *store, pippin_error *err) {
    packing job = {.first = store->first};
    while (job.first && job.first->ready) job.first = job.first->next;
    pippin_status status = pack_all(store, &job, err);
    if (status == PIPPIN_OK && job.file && !job.found) save(store, &job);
    pippin_buffer_free(&job.key.bytes);
    for (const file_list *list = store->detached; list; list = list->next)
        PIPPIN_TRY(pippin_mappings_check(list->files, err));
    return status;
}

const pippin_matrix_source *pippin_matrix_describe(const pippin_matrix *matrix) { return &matrix->described; }

pippin_status pippin_matrix_row(const pippin_compute *compute, const pippin_matrix *matrix, size_t row, float *out,
                                pippin_error *err) {
    const pippin_matrix_tiles *tiles = &compute->kernels.matrix;
    const pippin_matrix_source *source = &matrix->source;
    if (matrix->file_rows) return pippin_file_rows_decode(matrix->file_rows, tiles, source, row, out, err);
    if (matrix->packed.panels && matrix->packed.lossless)
        pippin_packed_row(tiles, source, &matrix->packed, row, out);
    else
        pippin_decode_row(tiles, source, row, 0, source->columns, out);
    return PIPPIN_OK;
}

pippin_footprint pippin_matrix_footprint(const pippin_matrix *matrix) {
    const pippin_matrix_source *source = &matrix->source;
    const pippin_panel_layout *layout = &matrix->packed.layout;
    if (matrix->packed.panels)
        return (pippin_footprint){pippin_panel_count(source) * layout->panel_bytes,
                                  layout->format == PIPPIN_PANEL_INT16 ? 16 : 8};
    return (pippin_footprint){pippin_dtype_bytes(source->data.dtype, source->rows * source->columns), 32};
}
