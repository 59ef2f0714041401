/* Records of delimited text, read from look-ahead and written so that a spreadsheet runs none of it. */
#ifndef PIPPIN_CLI_TABLES_CSV_H
#define PIPPIN_CLI_TABLES_CSV_H

#include "tables/table.h"

enum { PIPPIN_TABLE_MAX_COLUMNS = 16384 }; /* A spreadsheet's own limit. */

/* The caller sets the first four, and zeroes the rest. */
typedef struct {
    char delimiter; /* 0: a line is one cell. */
    bool trim;      /* Whether spaces around unquoted cells are padding. */
    pippin_table_quotes quotes;
    size_t columns; /* The header's, or 0. */

    pippin_buffer cells; /* The last record's, each followed by a NUL. */
    /* A quote left open before this line was followed there and found broken; none is followed again. */
    uint64_t broken_until;
} pippin_csv;

typedef struct {
    uint64_t number; /* Of the first line. */
    size_t lines;    /* 0 past the last record. */
    size_t bytes;
    size_t count, width; /* Cells: all, and up to the last that is not blank. */
    bool padded;         /* Whether spaces were kept around an unquoted cell. */
    bool encloses_rows;  /* Whether its lines would be rows too, were a quote a stray one. */
    const char *fault;
} pippin_csv_record;

/* Reads the record that starts `ahead` lines on, and drops nothing. One with broken quotes takes a single line, so
 * that it cannot swallow the rows after it. */
pippin_status pippin_csv_peek(pippin_csv *csv, pippin_lines *lines, size_t ahead, pippin_csv_record *out,
                              pippin_error *err);

/* Narrows `*text` and `*size` to what lies between spaces, tabs and no-break spaces. */
void pippin_csv_trim(const char **text, size_t *size);

/* Appends one cell of a comma-separated file. Text that would be taken for a formula, as a plain number is not, gets
 * a leading apostrophe. */
void pippin_csv_put_text(pippin_buffer *out, const char *text, size_t size);

#endif
