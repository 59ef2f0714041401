/* Where results go: standard output, or a file that gets its name once it is whole. */
#ifndef PIPPIN_CLI_DECISIONS_SINK_H
#define PIPPIN_CLI_DECISIONS_SINK_H

#include <stdio.h>

#include "cli.h"

typedef struct {
    pippin_cli *cli;
    FILE *file;
    const char *path, *partial; /* `partial` is NULL for a stream. */
    bool terminal;
} pippin_sink;

/* A `path` of NULL or "-" is standard output. The file open as descriptor `input` is refused. */
pippin_status pippin_sink_open(pippin_sink *sink, pippin_cli *cli, const char *path, int input);
/* Writes `text` through at once, and empties it. */
pippin_status pippin_sink_write(pippin_sink *sink, pippin_buffer *text);
/* Gives the file its name. */
pippin_status pippin_sink_finish(pippin_sink *sink);
/* Leaves an unfinished file under its temporary name if `keep`, and else removes it. Accepts a zeroed sink. */
void pippin_sink_close(pippin_sink *sink, bool keep);

#endif
