/* Lists of named arrays that own their memory. */
#ifndef PIPPIN_TASKS_PREDICT_NDARRAYS_H
#define PIPPIN_TASKS_PREDICT_NDARRAYS_H

#include "formats/safetensors.h"
#include "pippin/predict.h"

typedef struct {
    pippin_ndarrays list; /* First, so that pippin_ndarrays_free finds the rest. */
    pippin_arena arena;
    pippin_bytes mapping;
} pippin_owned_ndarrays;

/* Checks a caller's array, and describes it without copying the data. */
pippin_status pippin_ndarray_check(const pippin_ndarray *array, pippin_stored_tensor *out, pippin_error *err);

#endif
