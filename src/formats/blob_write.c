#include "formats/blob_write.h"

#include "formats/blob.h"
#include "formats/schema.h"

enum { FEWEST_ELEMENTS = 10 }; /* As in coremltools. */

typedef struct {
    const pippin_value *constant;
    uint64_t offset;
} blob;

static size_t size_of(const pippin_value *constant) {
    return pippin_dtype_bytes(constant->type.dtype, pippin_shape_count(&constant->type.shape));
}

static blob *append(pippin_blob_plan *plan, const pippin_value *constant) {
    blob *added = pippin_arena_new(&plan->arena, blob, 1);
    if (!added) return NULL;
    *added =
        (blob){constant, pippin_round_up(pippin_max(plan->end, sizeof(pippin_blob_header)), PIPPIN_BLOB_ALIGNMENT)};
    plan->end = added->offset + sizeof(pippin_blob_record) + size_of(constant);
    pippin_buffer_add(&plan->blobs, &added, sizeof added);
    return added;
}

uint64_t pippin_blob_plan_place(pippin_blob_plan *plan, const pippin_value *constant) {
    const pippin_type *type = &constant->type;
    if (constant->data &&
        (pippin_shape_count(&type->shape) < FEWEST_ELEMENTS || !pippin_dtype_code(PIPPIN_NUMBERING_BLOB, type->dtype)))
        return 0;
    pippin_map *known = constant->data ? &plan->by_content[type->dtype] : &plan->pending;
    const void *key = constant->data ? constant->data : &constant->id;
    size_t key_size = constant->data ? size_of(constant) : sizeof constant->id;
    blob *found = pippin_map_get(known, key, key_size);
    if (found) return found->offset;
    found = append(plan, constant);
    if (found && pippin_map_put(known, key, key_size, found)) return found->offset;
    plan->blobs.failed = true;
    return UINT64_MAX;
}

static pippin_status write_record(const blob *item, pippin_output *to, pippin_error *err) {
    static const uint8_t padding[PIPPIN_BLOB_ALIGNMENT];
    const pippin_type *type = &item->constant->type;
    pippin_blob_record record = {.sentinel = PIPPIN_BLOB_SENTINEL,
                                 .dtype = pippin_dtype_code(PIPPIN_NUMBERING_BLOB, type->dtype),
                                 .size = size_of(item->constant),
                                 .offset = item->offset + sizeof record};
    record.unused_bits = record.size * 8 - pippin_shape_count(&type->shape) * pippin_dtype_bits(type->dtype);
    PIPPIN_TRY(pippin_output_write(to, padding, item->offset - to->record.bytes, err));
    return pippin_output_write(to, &record, sizeof record, err);
}

pippin_status pippin_blob_plan_write(const pippin_blob_plan *plan, pippin_pending_writer *write_pending, void *context,
                                     pippin_output *to, pippin_error *err) {
    PIPPIN_TRY(pippin_buffer_status(&plan->blobs, err));
    const blob *const *blobs = (void *)plan->blobs.data;
    pippin_blob_header header = {.count = (uint32_t)(plan->blobs.size / sizeof *blobs), .version = PIPPIN_BLOB_VERSION};
    PIPPIN_TRY(pippin_output_write(to, &header, sizeof header, err));
    for (size_t i = 0; i < header.count; i++) {
        const pippin_value *constant = blobs[i]->constant;
        PIPPIN_TRY(write_record(blobs[i], to, err));
        uint64_t end = to->record.bytes + size_of(constant);
        PIPPIN_TRY(constant->data ? pippin_output_write(to, constant->data, size_of(constant), err)
                                  : write_pending(context, constant, to, err));
        if (to->record.bytes != end)
            return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "%s: the data of a pending constant does not fit its type",
                               to->record.path);
    }
    return PIPPIN_OK;
}

void pippin_blob_plan_free(pippin_blob_plan *plan) {
    for (size_t i = 0; i < PIPPIN_DTYPE_COUNT; i++) pippin_map_free(&plan->by_content[i]);
    pippin_map_free(&plan->pending);
    pippin_buffer_free(&plan->blobs);
    pippin_arena_free(&plan->arena);
}
