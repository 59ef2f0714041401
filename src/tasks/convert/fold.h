/* Moves a factor for each input from what makes it into the matrices that read it. The model computes the same, and the
 * columns whose errors cost most are rounded more finely. */
#ifndef PIPPIN_TASKS_CONVERT_FOLD_H
#define PIPPIN_TASKS_CONVERT_FOLD_H

#include "tasks/convert/calibrate.h"

/* Changes gains in the graph, and the factors and importances of the calibration's matrices. So the graph is right
 * again only when it is exported with them. */
pippin_status pippin_fold_factors(pippin_calibration *calibration, pippin_graph *graph, pippin_error *err);

#endif
