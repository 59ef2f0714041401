/* Runs the source model on text, to learn which rounding errors of each matrix matter. */
#ifndef PIPPIN_TASKS_CONVERT_CALIBRATE_H
#define PIPPIN_TASKS_CONVERT_CALIBRATE_H

#include "base/map.h"
#include "model/model.h"
#include "tasks/convert/calibration_text.h"

enum { PIPPIN_DEFAULT_CALIBRATION_TOKENS = 8192, PIPPIN_MAX_CALIBRATION_TOKENS = 1 << 22 };

typedef struct {
    pippin_conversion *conversion;
    pippin_arena arena;
    pippin_calibrated_matrix *matrices; /* Each once, however many functions read it. */
    size_t count;
    pippin_map by_name;
    pippin_calibration_text text;
} pippin_calibration;

/* Lists the graph's marked matrices. `calibration` is zeroed, and the caller frees it whatever the result. */
pippin_status pippin_calibration_start(pippin_calibration *calibration, pippin_conversion *conversion,
                                       const pippin_graph *graph);
/* Gives an importance to each matrix that multiplies, and adds "calibration" to the report. No run of tokens is longer
 * than `max_positions`. */
pippin_status pippin_calibrate(pippin_calibration *calibration, size_t max_positions, pippin_error *err);
void pippin_calibration_free(pippin_calibration *calibration);

/* The source, ready to run, with each of its products a `linear` of its own. The caller closes `*out` whatever the
 * result. */
pippin_status pippin_calibration_model_open(const pippin_conversion *conversion, size_t context,
                                            pippin_quantize quantize, pippin_model **out);
/* NULL for a value that is none of the matrices. */
pippin_calibrated_matrix *pippin_calibration_find(const pippin_calibration *calibration, const pippin_value *value);
/* The matrix that a node multiplies by or looks up, in that model or in the graph; NULL for any other node. */
pippin_calibrated_matrix *pippin_calibration_matrix_of(const pippin_calibration *calibration, const pippin_node *node);

#endif
