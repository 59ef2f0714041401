/* JSON values that each start on a line of their own: JSON Lines, or the same pretty-printed. */
#ifndef PIPPIN_CLI_TABLES_JSON_ROWS_H
#define PIPPIN_CLI_TABLES_JSON_ROWS_H

#include "tables/table.h"

/* Reads the value that starts `ahead` lines on into `arena`, and drops nothing. `*count` is the lines that it takes: 0
 * past the last. An empty line gives neither a value nor a fault. */
pippin_status pippin_json_rows_peek(pippin_lines *lines, size_t ahead, pippin_arena *arena, pippin_table_row *out,
                                    size_t *count, pippin_error *err);

#endif
