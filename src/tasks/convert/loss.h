/* Runs the staged package beside its source in fp32, and adds "loss" to the report. Past the options' limit that is
 * PIPPIN_ERR_NUMERIC. Both models are read where they are mapped. */
#ifndef PIPPIN_TASKS_CONVERT_LOSS_H
#define PIPPIN_TASKS_CONVERT_LOSS_H

#include "tasks/convert/conversion.h"

/* Also adds "cache_check": the package's logits from its KV cache must be those that it gives without. */
pippin_status pippin_measure_language_model(pippin_conversion *conversion);
pippin_status pippin_measure_decision_model(pippin_conversion *conversion);

#endif
