/* The safetensors format: a 64-bit length, a JSON header of that length, then the tensors' bytes. */
#ifndef PIPPIN_FORMATS_SAFETENSORS_H
#define PIPPIN_FORMATS_SAFETENSORS_H

#include "base/arena.h"
#include "graph/shape.h"

enum { PIPPIN_SAFETENSORS_MAX_HEADER = 100 << 20 };

typedef struct {
    const char *name;
    pippin_dtype dtype;
    pippin_shape shape;
    const void *data;       /* At any alignment; never NULL. */
    const int64_t *strides; /* In elements. NULL when it is row-major, as in any safetensors file. */
    bool e4m3;              /* Its bytes, of the type UINT8, are FP8. */
} pippin_stored_tensor;

static inline size_t pippin_stored_size(const pippin_stored_tensor *tensor) {
    return pippin_dtype_bytes(tensor->dtype, pippin_shape_count(&tensor->shape));
}

typedef struct {
    const pippin_stored_tensor *items; /* Sorted by name. */
    size_t count;
} pippin_safetensors;

/* The list and the names live in `arena`; the data points into `file`. */
pippin_status pippin_safetensors_index(pippin_arena *arena, pippin_bytes file, pippin_safetensors *out,
                                       pippin_error *err);
/* The same for a file. The caller gives `*mapping`, which is empty on failure, to pippin_unmap_file. */
pippin_status pippin_safetensors_open(pippin_arena *arena, const char *path, pippin_bytes *mapping,
                                      pippin_safetensors *out, pippin_error *err);
const pippin_stored_tensor *pippin_safetensors_find(const pippin_safetensors *file, const char *name); /* Or NULL. */

/* The tensors, in any order, have distinct names. */
pippin_status pippin_safetensors_write(const char *path, const pippin_stored_tensor *tensors, size_t count,
                                       pippin_error *err);

#endif
