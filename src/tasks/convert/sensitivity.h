/* What a model loses when one matrix alone is rounded. */
#ifndef PIPPIN_TASKS_CONVERT_SENSITIVITY_H
#define PIPPIN_TASKS_CONVERT_SENSITIVITY_H

#include "tasks/convert/calibrate.h"

/* Mean KL divergences, by format. */
typedef double pippin_losses[PIPPIN_QUANTIZE_FORMATS];

/* After calibration. Fills in `losses[i]` for each matrix i whose format is `marked`, and for the `formats`, which
 * end with PIPPIN_QUANTIZE_NONE. */
pippin_status pippin_measure_sensitivity(const pippin_calibration *calibration, pippin_quantize marked,
                                         const pippin_quantize *formats, pippin_losses *losses, pippin_error *err);

#endif
