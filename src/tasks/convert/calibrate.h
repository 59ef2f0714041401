/* Runs the source model on text, to learn which rounding errors of each matrix matter. */
#ifndef PIPPIN_TASKS_CONVERT_CALIBRATE_H
#define PIPPIN_TASKS_CONVERT_CALIBRATE_H

#include "tasks/convert/conversion.h"

enum { PIPPIN_DEFAULT_CALIBRATION_TOKENS = 8192, PIPPIN_MAX_CALIBRATION_TOKENS = 1 << 22 };

/* Fills `importance` as pippin_export_options takes it, from the conversion's arena, and adds "calibration" to the
 * report. No run of tokens is longer than `max_positions`. */
pippin_status pippin_calibrate(pippin_conversion *conversion, size_t max_positions, pippin_map *importance);

#endif
