/* Rows from CSV, TSV or JSON Lines, one at a time, in constant memory. This folder needs only src/base, and reads
 * through a callback, so it can be tested and fuzzed alone. */
#ifndef PIPPIN_CLI_TABLES_TABLE_H
#define PIPPIN_CLI_TABLES_TABLE_H

#include "base/json.h"
#include "tables/lines.h"

typedef struct pippin_table pippin_table;

typedef enum { PIPPIN_TABLE_AUTO, PIPPIN_TABLE_CSV, PIPPIN_TABLE_JSON } pippin_table_format;
/* By default quotes are CSV's, but a cell whose lines read as whole rows is an error. */
typedef enum { PIPPIN_QUOTES_CHECKED, PIPPIN_QUOTES_CSV, PIPPIN_QUOTES_NONE } pippin_table_quotes;
enum { PIPPIN_TABLE_NO_HEADER = -1, PIPPIN_TABLE_ONE_COLUMN = -1 };

/* Zero leaves each to be detected. */
typedef struct {
    pippin_table_format format;
    const char *encoding; /* NULL is UTF-8. */
    int delimiter;        /* An ASCII character, or PIPPIN_TABLE_ONE_COLUMN. */
    int64_t header_line;  /* From 1, or PIPPIN_TABLE_NO_HEADER. */
    const char *column;   /* A name that the header holds. */
    bool trim;            /* Drops the spaces around unquoted cells, whatever the header is like. */
    pippin_table_quotes quotes;
} pippin_table_options;

/* It lasts until the next row is read. */
typedef struct {
    uint64_t line; /* Where the row starts; 0 past the last row. */
    uint64_t end;  /* Bytes of the stream up to its end. */
    /* Delimited text gives an object with a string for each column. With a fault it is what could be read, or NULL. */
    const pippin_json *value;
    const char *fault; /* Why the row cannot be used, or NULL. The next one may be sound. */
} pippin_table_row;

/* Fails when the header or the delimiter is in doubt, and names the option that settles it. */
pippin_status pippin_table_open(pippin_table_source source, const pippin_table_options *options, pippin_table **out,
                                pippin_error *err);
void pippin_table_close(pippin_table *table); /* Accepts NULL. */

bool pippin_table_is_json(const pippin_table *table);
/* An object whose keys are the columns: the header's, or those of the first sound JSON row. Its members are in the
 * order of a delimited row's. A column without a name is called column_<n>, and its value here is null. */
const pippin_json *pippin_table_columns(const pippin_table *table);

/* Blank rows are skipped. Fails when the source does, memory runs out, or it is in doubt where a row ends.
 * A failure takes nothing from the table, so the call may be repeated. */
pippin_status pippin_table_next(pippin_table *table, pippin_table_row *out, pippin_error *err);
/* Whether only empty lines are left. It waits for more input, and leaves the last row valid. */
pippin_status pippin_table_at_end(pippin_table *table, bool *out, pippin_error *err);

#endif
