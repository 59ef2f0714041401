/* MIL's Program message. */
#ifndef PIPPIN_FORMATS_MIL_PROGRAM_H
#define PIPPIN_FORMATS_MIL_PROGRAM_H

#include "formats/protobuf.h"
#include "graph/graph.h"

enum {
    PIPPIN_MAX_OPERATIONS = 1 << 22, /* In all functions together, constants included. */
    PIPPIN_MAX_OPERANDS = 1 << 16    /* An operation's arguments, and its outputs. */
};

/* Fills in the functions that the description gave `graph`. Weight files are looked for under `folder`.
 * Each node's arguments are sorted by name, since the file's order is arbitrary. */
pippin_status pippin_mil_read_program(pippin_graph *graph, pippin_proto program, const char *folder, pippin_error *err);

#endif
