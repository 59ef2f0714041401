/* A weight file is planned while the program is encoded, which needs the offsets, and then written front to back. */
#ifndef PIPPIN_FORMATS_BLOB_WRITE_H
#define PIPPIN_FORMATS_BLOB_WRITE_H

#include "base/buffer.h"
#include "base/map.h"
#include "formats/package_write.h"

#define PIPPIN_WEIGHT_FILE "weights/weight.bin"

/* A zeroed plan is empty. Running out of memory shows in pippin_blob_plan_write. */
typedef struct {
    pippin_arena arena;
    pippin_buffer blobs;                       /* Pointers, in the file's order. */
    pippin_map pending;                        /* By identity. */
    pippin_map by_content[PIPPIN_DTYPE_COUNT]; /* Of the others. */
    uint64_t end;
} pippin_blob_plan;

/* The offset of the constant's record, which equal constants share; 0 for one that belongs in the program itself. */
uint64_t pippin_blob_plan_place(pippin_blob_plan *plan, const pippin_value *constant);
pippin_status pippin_blob_plan_write(const pippin_blob_plan *plan, pippin_pending_writer *write_pending, void *context,
                                     pippin_output *to, pippin_error *err);
void pippin_blob_plan_free(pippin_blob_plan *plan);

#endif
