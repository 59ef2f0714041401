/* Progress on standard error: a bar that is redrawn on a terminal, and a single line anywhere else. */
#ifndef PIPPIN_CLI_PROGRESS_H
#define PIPPIN_CLI_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    const char *label; /* The caller sets these three, and zeroes the rest. */
    uint64_t total;
    bool bytes; /* Whether the units are bytes, or steps. */

    bool started, visible;
    uint64_t first;
    double started_at, drawn_at;
} pippin_progress;

void pippin_progress_set(pippin_progress *progress, uint64_t done);
/* Leaves the cursor on a fresh line. */
void pippin_progress_end(pippin_progress *progress);

#endif
