/* From a batch's current row to a request. What these return lasts as long as the row. */
#ifndef PIPPIN_CLI_DECISIONS_ROWS_H
#define PIPPIN_CLI_DECISIONS_ROWS_H

#include "base/map.h"
#include "decisions/batch.h"

/* Names match in either case. An empty list asks for the default. */
typedef struct {
    pippin_cli_list state, ids, labels;
    const pippin_json *own_questions; /* A fitted model's, for a request that has none; or NULL. */
    const pippin_json *questions;     /* Asked of every row; NULL when each row is a request. */

    size_t most_options;
    pippin_map names; /* Those above and of the questions' options, folded, with what each is. */
} pippin_row_plan;

/* Checks the plan against the table's columns, and says on standard error what the defaults chose. The caller frees
 * `plan->names`. */
pippin_status pippin_rows_check(pippin_batch *batch, pippin_row_plan *plan);

/* An object whose keys are the id columns. */
pippin_json pippin_rows_id_columns(const pippin_batch *batch, const pippin_row_plan *plan);
/* And of the state's. */
pippin_json pippin_rows_state_columns(const pippin_batch *batch, const pippin_row_plan *plan);
/* An object of the id members of `row`, which may be NULL. */
pippin_json pippin_rows_ids(pippin_arena *arena, const pippin_row_plan *plan, const pippin_json *row);
pippin_request_maker pippin_rows_request; /* Its context is the plan. */
/* A member of the row. Data sets hold objects as JSON inside strings, which this reads. */
const pippin_json *pippin_rows_object(pippin_batch *batch, const char *key);

/* The member with the key of `like`, or else with that in another case. It is looked for at `place` first. NULL when
 * `object` is none, or lacks it. */
const pippin_json *pippin_rows_member(const pippin_json *object, const pippin_json_member *like, size_t place);
const pippin_json *pippin_rows_cell(const pippin_json *row, const char *name);
/* A key of `object` that an earlier one matches, in either case if `folded`; or NULL. */
const char *pippin_rows_repeated(pippin_arena *arena, const pippin_json *object, bool folded);

#endif
