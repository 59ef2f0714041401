#include "weights/matrix.h"

#include <stdlib.h>

#include "base/arena.h"
#include "base/map.h"
#include "base/pages.h"
#include "weights/decode.h"
#include "weights/packed.h"
#include "weights/quantize.h"

/* Reading a row maps the pages around it too, so a table that is only looked up is released this often. */
enum { ROWS_BETWEEN_RELEASES = 64 };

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
    atomic_uint rows_read;
    bool multiplied, quantized, to_pack, ready;
} entry;

struct pippin_matrix_store {
    const pippin_compute *compute;
    pippin_arena arena;
    pippin_map by_source;
    entry *first, **end;
    region *regions;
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
    *added = (region){store->regions, pippin_pages_alloc(size, huge), size};
    store->regions = added;
    return added->pages ? added : NULL;
}

static void free_region(region *freed) {
    pippin_pages_free(freed->pages, freed->size);
    freed->pages = NULL;
}

void pippin_matrix_store_destroy(pippin_matrix_store *store) {
    if (!store) return;
    for (region *each = store->regions; each; each = each->next) free_region(each);
    pippin_map_free(&store->by_source);
    pippin_arena_free(&store->arena);
    free(store);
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

pippin_status pippin_matrix_store_add(pippin_matrix_store *store, const pippin_matrix_source *source, const char *name,
                                      bool multiplied, const pippin_matrix **out, pippin_error *err) {
    *out = NULL;
    source_key key = key_of(source);
    entry *found = pippin_map_get(&store->by_source, &key, sizeof key);
    if (!found) {
        found = pippin_arena_new(&store->arena, entry, 1);
        if (!found) return pippin_fail_nomem(err);
        found->matrix = (pippin_matrix){.described = *source, .source = *source};
        found->key = key;
        found->name = pippin_arena_format(&store->arena, "%s", name ? name : "a matrix");
        if (!found->name || !pippin_map_put(&store->by_source, &found->key, sizeof key, found))
            return pippin_fail_nomem(err);
        *store->end = found;
        store->end = &found->next;
    }
    if (multiplied && !found->multiplied) found->multiplied = true, found->ready = false;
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

static pippin_status make_ready(const pippin_compute *compute, entry *item, uint8_t *panels, pippin_error *err) {
    pippin_matrix *matrix = &item->matrix;
    if (needs_quantizing(item))
        PIPPIN_TRY(pippin_quantize_matrix(compute, &matrix->described, item->name, NULL,
                                          item->codes ? item->codes->pages : NULL,
                                          item->table ? item->table->pages : NULL, err));
    item->quantized = true;
    if (item->to_pack) pack(compute, item, panels);
    matrix->rows_read = matrix->source.mapped && (item->to_pack || !item->multiplied) ? &item->rows_read : NULL;
    item->ready = true;
    return PIPPIN_OK;
}

pippin_status pippin_matrix_store_pack(pippin_matrix_store *store, pippin_error *err) {
    size_t total = 0;
    for (entry *item = store->first; item; item = item->next) {
        if (item->ready) continue;
        if (!reserve_quantized(store, item)) return pippin_fail_nomem(err);
        item->to_pack = store->compute->math == PIPPIN_MATH_FAST && item->multiplied &&
                        pippin_packed_plan(&item->matrix.source, &item->matrix.packed);
        total += packed_bytes(item);
    }
    /* One region, in the order of use: huge pages are full, and prefetching runs on into the next matrix. */
    region *all = total ? add_region(store, total, true) : NULL;
    if (total && !all) return pippin_fail(err, PIPPIN_ERR_NOMEM, "out of memory for %zu bytes of weights", total);
    size_t used = 0;
    for (entry *item = store->first; item; item = item->next) {
        if (item->ready) continue;
        PIPPIN_TRY(make_ready(store->compute, item, all ? all->pages + used : NULL, err));
        used += packed_bytes(item);
    }
    return PIPPIN_OK;
}

const pippin_matrix_source *pippin_matrix_describe(const pippin_matrix *matrix) { return &matrix->described; }

void pippin_matrix_row(const pippin_compute *compute, const pippin_matrix *matrix, size_t row, float *out) {
    const pippin_matrix_source *source = &matrix->source;
    if (matrix->packed.panels && matrix->packed.lossless) {
        pippin_packed_row(&compute->kernels.matrix, source, &matrix->packed, row, out);
        return;
    }
    pippin_decode_row(&compute->kernels.matrix, source, row, 0, source->columns, out);
    if (matrix->rows_read && ++*matrix->rows_read % ROWS_BETWEEN_RELEASES == 0)
        pippin_release_rows(source, 0, source->rows);
}
