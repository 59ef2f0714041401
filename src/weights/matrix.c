#include "weights/matrix.h"

#include <stdlib.h>

#include "base/arena.h"
#include "base/map.h"
#include "base/memory.h"
#include "base/pages.h"
#include "weights/decode.h"
#include "weights/packed.h"
#include "weights/quantize.h"

/* All that tells one source from another, without padding. */
typedef struct {
    uintptr_t shape[4], arrays[4][4];
} source_key;

typedef struct region {
    struct region *next;
    uint8_t *pages;
    size_t size;
} region;

typedef struct entry {
    struct entry *next;
    pippin_matrix matrix;
    source_key key;
    const char *name;
    region *codes, *table; /* Of a matrix that is quantised here. */
    bool multiplied, looked_up, quantized, to_pack;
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
    return !item->quantized && source->quantize != PIPPIN_QUANTIZE_NONE && source->rows && source->columns;
}

/* Reserves memory that costs nothing until it is filled. fp16 needs none: it is rounded as it is read. */
static bool reserve_quantized(pippin_matrix_store *store, entry *item) {
    const pippin_matrix_source *source = &item->matrix.described;
    if (!needs_quantizing(item) || source->quantize == PIPPIN_QUANTIZE_FP16 || item->table) return true;
    pippin_quantize_plan plan = pippin_quantize_plan_for(source);
    item->codes = add_region(store, plan.data_bytes, false);
    item->table = item->codes ? add_region(store, plan.table_bytes, false) : NULL;
    if (!item->table) return false;
    item->matrix.source = pippin_quantized_source(source, item->codes->pages, item->table->pages);
    return true;
}

static size_t packed_bytes(const entry *item) {
    return item->to_pack ? pippin_panel_count(&item->matrix.source) * item->matrix.packed.layout.panel_bytes : 0;
}

static void pack(const pippin_compute *compute, entry *item, uint8_t *panels) {
    pippin_matrix *matrix = &item->matrix;
    pippin_matrix_source source = matrix->source;
    /* Released pages of ours turn to zeros, which is harmless once the packed copy serves every read. */
    bool disposable = item->codes && matrix->packed.lossless;
    source.mapped |= disposable;
    matrix->packed.panels = panels;
    pippin_packed_fill(compute, &source, &matrix->packed);
    if (disposable) free_region(item->codes);
    if (disposable && matrix->packed.layout.scale_bytes) free_region(item->table);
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

static pippin_status make_ready(pippin_matrix_store *store, entry *item, uint8_t *panels, pippin_error *err) {
    const pippin_compute *compute = store->compute;
    pippin_matrix *matrix = &item->matrix;
    if (needs_quantizing(item))
        PIPPIN_TRY(pippin_quantize_matrix(compute, &matrix->described, item->name, NULL,
                                          item->codes ? item->codes->pages : NULL,
                                          item->table ? item->table->pages : NULL, err));
    item->quantized = true;
    if (item->to_pack) pack(compute, item, panels);
    PIPPIN_TRY(detach(store, item, err));
    item->ready = true;
    return PIPPIN_OK;
}

static pippin_status pack_all(pippin_matrix_store *store, pippin_error *err) {
    size_t total = 0, copied = 0;
    for (entry *item = store->first; item; item = item->next) {
        if (item->ready) continue;
        if (!reserve_quantized(store, item)) return pippin_fail_nomem(err);
        item->to_pack = store->compute->math == PIPPIN_MATH_FAST && item->multiplied &&
                        pippin_packed_plan(&item->matrix.source, &item->matrix.packed);
        total += packed_bytes(item);
        const pippin_matrix_source *source = &item->matrix.source;
        if (item->multiplied && !item->to_pack && file_of(store, source->data))
            copied += pippin_dtype_bytes(source->data.dtype, source->rows * source->columns);
    }
    size_t left = pippin_container_memory_left();
    if (total + copied > left)
        return pippin_fail(err, PIPPIN_ERR_LIMIT,
                           "the weights need %zu MB of memory, but this container has %zu MB left",
                           (total + copied) / 1000000, left / 1000000);
    /* One region, in the order of use: huge pages are full, and prefetching runs on into the next matrix. */
    region *all = total ? add_region(store, total, true) : NULL;
    if (total && !all) return pippin_fail(err, PIPPIN_ERR_NOMEM, "out of memory for %zu bytes of weights", total);
    size_t used = 0;
    for (entry *item = store->first; item; item = item->next) {
        if (item->ready) continue;
        PIPPIN_TRY(make_ready(store, item, all ? all->pages + used : NULL, err));
        used += packed_bytes(item);
    }
    return PIPPIN_OK;
}

pippin_status pippin_matrix_store_pack(pippin_matrix_store *store, pippin_error *err) {
    pippin_status status = pack_all(store, err);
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
