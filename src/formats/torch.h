/* What torch.save makes of a dictionary of tensors: a zip archive, or the row of pickles of PyTorch before 1.6. */
#ifndef PIPPIN_FORMATS_TORCH_H
#define PIPPIN_FORMATS_TORCH_H

#include "formats/safetensors.h"

/* Tensors may share bytes, as tied ones do, but together are at most this many times the size of their file. */
enum { PIPPIN_TORCH_MAX_SHARING = 8 };

/* The list, in the dictionary's order, and the names live in `arena`; the data points into `file`. */
pippin_status pippin_torch_index(pippin_arena *arena, pippin_bytes file, const pippin_stored_tensor **tensors,
                                 size_t *count, pippin_error *err);

#endif
