/* Where a table's questions and labels come from. */
#ifndef PIPPIN_CLI_DECISIONS_QUESTIONS_H
#define PIPPIN_CLI_DECISIONS_QUESTIONS_H

#include "decisions/rows.h"

typedef struct {
    const char *path, *encoding;
} pippin_questions_file;

// clang-format off
#define PIPPIN_QUESTIONS_OPTIONS(to, help) \
    {"questions", "FILE", help, .text = &(to)->path}, \
    {"questions-encoding", "NAME", "As --encoding, for --questions", .text = &(to)->encoding}
// clang-format on

/* The questions alone, or a whole request that holds them. Without a path, `*out` is left alone. */
pippin_status pippin_questions_read(pippin_cli *cli, pippin_questions_file file, const char *table,
                                    const pippin_json **out);

/* Opens the table and checks the plan. Where that has no questions, the `model` may be a fitted one, whose questions
 * and state columns then serve; it may also be NULL. */
pippin_status pippin_questions_open_table(pippin_cli *cli, pippin_batch *batch, pippin_row_plan *plan, const char *path,
                                          pippin_table_options reading, const pippin_model *model);

/* A label as text, without spaces around it: itself, its `label`, or the likeliest of its probabilities. NULL for none.
 */
const char *pippin_label_text(pippin_arena *arena, const pippin_json *label, bool only_probabilities);

#endif
