/* A checkpoint's tensors by name: where each is stored, and what must be done to that to get its values. */
#ifndef PIPPIN_CHECKPOINT_TENSORS_H
#define PIPPIN_CHECKPOINT_TENSORS_H

#include "base/map.h"
#include "formats/safetensors.h"
#include "graph/graph.h"

enum { PIPPIN_MAX_SHARDS = 4096 };

typedef struct pippin_checkpoint_tensor {
    struct pippin_checkpoint_tensor *next;
    const char *name, *file;
    pippin_shape shape; /* Of the values. */
    const pippin_stored_tensor *stored;
    /* With `scales`, `stored` holds codes: a value is code * scale + bias, by those of its block. */
    struct pippin_tensor_blocks {
        const pippin_stored_tensor *scales, *biases; /* FP8 has no biases. */
        int32_t rows, columns;
        int32_t bits; /* Of MLX's integers, packed from the lowest bit. */
    } blocks;
    /* With `down`, scale * up * down is added, or its transpose. DoRA then gives each row its magnitude. */
    struct pippin_tensor_update {
        const pippin_stored_tensor *down, *up, *magnitudes;
        float scale;
        bool transposed;
    } update;
    pippin_value *value; /* Once taken. */
    bool skipped;        /* Left out on purpose, or a part of another tensor. */
} pippin_checkpoint_tensor;

/* Starts with just the arena, in which its tensors live. Free `by_name` afterwards. */
typedef struct {
    pippin_arena *arena;
    pippin_map by_name;
    pippin_checkpoint_tensor *first, *last;
} pippin_tensors;

/* The first of the files that transformers looks for which `folder` has, or NULL. */
const char *pippin_weights_name(const char *folder);
/* Adds the tensors of a safetensors file, of a file from torch.save, or of the shards that an index names. They are
 * mapped into `files`. */
pippin_status pippin_tensors_read(pippin_tensors *tensors, const char *folder, const char *name, pippin_mapping **files,
                                  pippin_error *err);
/* Adds a copy of `tensor` under `name`, which outlives it and is new. */
pippin_status pippin_tensors_add(pippin_tensors *tensors, const char *name, const pippin_checkpoint_tensor *tensor,
                                 pippin_error *err);
/* By the first `size` bytes of `stem`, followed by `suffix`. NULL when there is none. */
pippin_checkpoint_tensor *pippin_tensors_find(const pippin_tensors *tensors, const char *stem, size_t size,
                                              const char *suffix);
/* Whether two are stored alike, byte for byte, and so have the same values. */
bool pippin_tensors_equal(const pippin_checkpoint_tensor *a, const pippin_checkpoint_tensor *b);
/* Fails unless its values are floats of that shape, which `reason` implies. */
pippin_status pippin_check_tensor(const pippin_checkpoint_tensor *tensor, pippin_shape shape, const char *reason,
                                  pippin_error *err);

#endif
