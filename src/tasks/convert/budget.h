/* Spends the options' `bits` on the matrices where they lower the loss most. */
#ifndef PIPPIN_TASKS_CONVERT_BUDGET_H
#define PIPPIN_TASKS_CONVERT_BUDGET_H

#include "tasks/convert/calibrate.h"

/* Only matrices whose format is `marked` may change, and if that is a palette, only to palettes. */

/* Before calibration: refuses a budget that the smallest formats exceed. */
pippin_status pippin_budget_check(const pippin_calibration *calibration, pippin_quantize marked, pippin_error *err);
/* After it: marks the graph's matrices anew. */
pippin_status pippin_budget_spend(pippin_calibration *calibration, pippin_quantize marked, pippin_graph *graph,
                                  pippin_error *err);

#endif
