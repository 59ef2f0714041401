/* Calling any function of a model on named arrays. Include <pippin.h>, not this file. */
#ifndef PIPPIN_PREDICT_H
#define PIPPIN_PREDICT_H

#include "pippin/model.h"

/* Dense and row-major, at any alignment. This struct never grows. */
typedef struct {
    const char *name;
    pippin_element_type type;
    size_t rank;
    const int64_t *shape;
    const void *data;
} pippin_ndarray;

/* The library allocates this, with all that it points to, and may append fields. */
typedef struct {
    const pippin_ndarray *items;
    size_t count;
    const char *overflow; /* Of a prediction under PIPPIN_MATH_FP16: the first op that overflowed. Else NULL. */
} pippin_ndarrays;

PIPPIN_API void pippin_ndarrays_free(pippin_ndarrays *arrays);

/* Safetensors files. A failed write leaves `path` as it was. */
PIPPIN_API pippin_status pippin_ndarrays_read(const char *path, pippin_ndarrays **out, pippin_error *err);
PIPPIN_API pippin_status pippin_ndarrays_write(const char *path, const pippin_ndarray *items, size_t count,
                                               pippin_error *err);

/* What a model's states hold between calls, shared by name among its functions. It also serves another model
 * whose states have the same names, types and shapes. For one thread at a time. */
typedef struct pippin_state pippin_state;

PIPPIN_API pippin_status pippin_state_create(pippin_model *model, pippin_state **out, pippin_error *err); /* Zeroed. */
PIPPIN_API void pippin_state_destroy(pippin_state *state);
/* A view, not a copy, in the stored type. It lives as long as `state` and `name`. */
PIPPIN_API pippin_status pippin_state_view(const pippin_state *state, const char *name, pippin_ndarray *out,
                                           pippin_error *err);

/* Runs `function` (NULL: the one chosen at opening). Inputs are converted to their declared types; a value that an
 * integer input cannot hold is refused, as is a wrong name or shape. With a NULL `state` the call starts from zeros.
 * The outputs come in declared order, as FLOAT32 (unrounded unless PIPPIN_MATH_FP16), INT32 or BOOL. */
PIPPIN_API pippin_status pippin_predict(pippin_model *model, const char *function, pippin_state *state,
                                        const pippin_ndarray *inputs, size_t count, pippin_ndarrays **out,
                                        pippin_error *err);

#endif
