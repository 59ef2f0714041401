#include "progress.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli.h"
#include "screen.h"

enum { BAR_WIDTH = 20, DEFAULT_COLUMNS = 80 };
static const double REDRAW_SECONDS = 0.1;

static const char *amount(const pippin_bar *progress, uint64_t units, char out[static 24]) {
    if (progress->bytes) return pippin_cli_size_text(units, out);
    snprintf(out, 24, "%llu", (unsigned long long)units);
    return out;
}

static void draw(const pippin_bar *progress, uint64_t done) {
    double share = done < progress->total ? (double)done / (double)progress->total : 1;
    double seconds = progress->drawn_at - progress->started_at;
    int filled = (int)(share * BAR_WIDTH);
    char figures[160], a[24], b[24];
    int width = snprintf(figures, sizeof figures, " [%.*s%*s] %s of %s", filled, "####################",
                         BAR_WIDTH - filled, "", amount(progress, done, a), amount(progress, progress->total, b));
    if (progress->bytes && seconds > 0 && done > progress->first)
        width += snprintf(figures + width, sizeof figures - width, ", %s/s",
                          amount(progress, (uint64_t)((double)(done - progress->first) / seconds), a));

    /* A line that wraps cannot be redrawn. */
    struct winsize window;
    int columns = !ioctl(STDERR_FILENO, TIOCGWINSZ, &window) && window.ws_col ? window.ws_col : DEFAULT_COLUMNS;
    int room = columns - 1 > width ? columns - 1 - width : 0;
    pippin_screen_control(stderr, PIPPIN_CLEAR_LINE);
    fprintf(stderr, "%.*s%.*s", room, progress->label, columns - 1, figures);
}

void pippin_bar_set(pippin_bar *progress, uint64_t done) {
    double now = pippin_seconds();
    if (!progress->started) {
        progress->started = true;
        progress->visible = isatty(STDERR_FILENO);
        progress->first = done;
        progress->started_at = now;
        char total[24];
        if (!progress->visible) pippin_cli_note("%s (%s)", progress->label, amount(progress, progress->total, total));
    } else if (now - progress->drawn_at < REDRAW_SECONDS && done < progress->total) {
        return;
    }
    progress->drawn_at = now;
    if (progress->visible) draw(progress, done);
}

void pippin_bar_end(pippin_bar *progress) {
    if (progress->visible) fputc('\n', stderr);
    progress->started = progress->visible = false;
}
