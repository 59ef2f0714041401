/* The tokens to calibrate on: a file's, or openings that the model continues. */
#ifndef PIPPIN_TASKS_CONVERT_CALIBRATION_TEXT_H
#define PIPPIN_TASKS_CONVERT_CALIBRATION_TEXT_H

#include "decoder/decoder.h"
#include "tasks/convert/conversion.h"

enum { PIPPIN_TOKEN_TO_SAMPLE = -1 };

/* Runs of `length` tokens, each a sequence of its own; the last may be shorter. They live in the conversion's arena. */
typedef struct {
    int32_t *tokens;
    size_t count, length;
} pippin_calibration_text;

/* The caller sets the most tokens wanted, and `length`. Adds "calibration" to the report. */
pippin_status pippin_calibration_text_make(pippin_conversion *conversion, const pippin_decoder *decoder,
                                           pippin_calibration_text *text);

#endif
