/* A command lists its options in a table, from which both the parser and --help work. */
#ifndef PIPPIN_CLI_OPTIONS_H
#define PIPPIN_CLI_OPTIONS_H

#include "cli.h"

typedef struct {
    const char **items;
    size_t count;
} pippin_cli_list;

/* Exactly one destination is set, and that is the option's type. An option that is not given leaves it alone. */
typedef struct {
    const char *name;  /* Without the dashes. */
    const char *value; /* What --help calls the value; for a choice, the names between bars. */
    const char *help;
    bool *flag;
    const char **text;
    pippin_cli_list *list; /* Text, and the option may repeat. */
    int *choice;           /* `min` plus the place of the name in `value`. */
    int64_t *integer;
    size_t *size;
    double *real;
    double min, max; /* Bounds of a number, both included. */
} pippin_cli_option;

/* The row for commands that read text; `what` says which. The names are for the shell's completion. */
// clang-format off
#define PIPPIN_CLI_ENCODING_OPTION(cli, what) \
    {"encoding", "NAME|utf-8|utf-16|utf-16le|utf-16be|windows-1252", \
     "Of " what ": any name in `iconv -l` (default: utf-8)", .text = &(cli)->encoding}
// clang-format on

#define PIPPIN_CLI_TARGET_OPTION(help, to)                                                                             \
    {"target", "gpu|neural-engine", help, .choice = (to), .min = PIPPIN_TARGET_GPU}

/* Takes `--name value` and `--name=value` anywhere before a `--`, adds --json and --help, and returns the operands.
 * The table ends with `{0}`. Exits after --help and on wrong usage. */
pippin_cli_list pippin_cli_parse(pippin_cli *cli, const pippin_cli_option *options, size_t min_operands,
                                 size_t max_operands);

#endif
