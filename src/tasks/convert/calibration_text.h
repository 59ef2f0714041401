/* The tokens to calibrate on: a file's, or the model's own. */
#ifndef PIPPIN_TASKS_CONVERT_CALIBRATION_TEXT_H
#define PIPPIN_TASKS_CONVERT_CALIBRATION_TEXT_H

#include "model/model.h"
#include "tasks/convert/conversion.h"

/* Runs of `length` tokens, each a sequence of its own; the last may be shorter. They live in the conversion's arena. */
typedef struct {
    int32_t *tokens;
    size_t count, length;
} pippin_calibration_text;

/* The source, unquantised and ready to run. The caller closes `*out` whatever the result. */
pippin_status pippin_calibration_model_open(const pippin_conversion *conversion, size_t context, pippin_passes passes,
                                            pippin_model **out);

/* The caller sets the most tokens wanted, and `length`. Adds the text's origin to the report. */
pippin_status pippin_calibration_text_make(pippin_conversion *conversion, pippin_calibration_text *text);

#endif
