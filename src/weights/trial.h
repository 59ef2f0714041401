/* The short test that a level which has never been timed must pass on a machine before it is used there. */
#ifndef PIPPIN_WEIGHTS_TRIAL_H
#define PIPPIN_WEIGHTS_TRIAL_H

#include "kernels/kernels.h"

/* pippin_cpu_choose, or the challenger if it wins its trial. The trial runs once for a process. */
pippin_status pippin_choose_level(pippin_cpu_level *out, pippin_error *err);

/* Whether the challenger multiplies by each format of 4- and 8-bit weights clearly faster than the holder, and to the
 * same bits. False without memory for the trial. `clock` is pippin_seconds but in tests. */
bool pippin_wins_trial(const pippin_kernels *challenger, const pippin_kernels *holder, double (*clock)(void));

#endif
