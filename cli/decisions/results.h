/* One row's result as a line of JSON, as CSV, or as bars. */
#ifndef PIPPIN_CLI_DECISIONS_RESULTS_H
#define PIPPIN_CLI_DECISIONS_RESULTS_H

#include "cli.h"

typedef struct {
    uint64_t line;
    pippin_json ids;
    const pippin_json *reply; /* NULL when the whole row failed. */
    bool numbered;            /* Whether it says its line, for want of an id. */
    const char *faults;       /* Empty when all was answered. */
} pippin_result;

/* With the same questions for all rows, CSV has a row for each state. Without, it has one for each question. */
typedef struct {
    pippin_json ids;            /* Its keys are the id columns. Without any, rows start with their line. */
    const pippin_json *answers; /* The columns of pippin_decide_columns, or NULL. */
} pippin_result_columns;

void pippin_result_json(pippin_buffer *out, const pippin_result *result);
/* An object whose keys are the columns of the CSV. */
pippin_json pippin_result_csv_names(pippin_cli *cli, const pippin_result_columns *columns);
void pippin_result_csv_header(pippin_buffer *out, const pippin_json *names);
void pippin_result_csv(pippin_buffer *out, const pippin_result_columns *columns, const pippin_result *result);
void pippin_result_bars(pippin_buffer *out, const pippin_result *result);

#endif
