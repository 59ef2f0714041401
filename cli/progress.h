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
} pippin_bar;

void pippin_bar_set(pippin_bar *progress, uint64_t done);
/* Leaves the cursor on a fresh line. */
void pippin_bar_end(pippin_bar *progress);

#endif
