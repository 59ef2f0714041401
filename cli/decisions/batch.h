/* A run over a file of rows, as `decide` and `eval` share it: the input, progress, Ctrl-C and the count of bad rows. */
#ifndef PIPPIN_CLI_DECISIONS_BATCH_H
#define PIPPIN_CLI_DECISIONS_BATCH_H

#include "options.h"
#include "tables/table.h"

enum { PIPPIN_BATCH_MAX_DECIDERS = 2 };

typedef struct pippin_batch pippin_batch;

/* Makes the request of the batch's current row; NULL once that has a fault. */
typedef const pippin_json *pippin_request_maker(pippin_batch *batch, const void *context);

/* Zeroed at first. It must not move once it is open. Rows are read a window at a time, so that they can share passes.
 */
struct pippin_batch {
    pippin_cli *cli;
    const char *name;
    int descriptor;
    uint64_t size; /* 0 for a pipe. */
    pippin_table *table;

    pippin_table_row row;       /* The current one. */
    const pippin_json *request; /* Its request, or NULL. */
    pippin_arena arena;         /* Lasts at least as long as `row`. */
    pippin_buffer faults;       /* What went wrong with it. */
    uint64_t rows, bad_rows, rows_read;

    pippin_request_maker *make_request;
    const void *context;
    pippin_buffer window;
    size_t next, window_rows;
    pippin_decider *asked[PIPPIN_BATCH_MAX_DECIDERS]; /* Those that have answered the window. */
    bool filling, reading_ahead;
    double started_at, shown_at, filled_at;
};

/* How to read FILE, as the command line says it. */
typedef struct {
    int format, quotes;
    const char *delimiter;
    int64_t header_line;
    bool no_header, trim;
} pippin_batch_options;

// clang-format off
#define PIPPIN_BATCH_OPTIONS(cli, to) \
    {"input-format", "csv|jsonl", "Of FILE (default: by its name or content)", .choice = &(to)->format, \
     .min = PIPPIN_TABLE_CSV}, \
    PIPPIN_CLI_ENCODING_OPTION(cli, "FILE"), \
    {"delimiter", "C", "A character, tab, or none for one column (default: detected)", .text = &(to)->delimiter}, \
    {"quotes", "csv|none", "Whether quotes enclose cells (default: csv, but not around whole rows)", \
     .choice = &(to)->quotes, .min = PIPPIN_QUOTES_CSV}, \
    {"header-line", "N", "The line of the column names (default: the first below any title)", \
     .integer = &(to)->header_line, .min = 1, .max = INT32_MAX}, \
    {"trim", NULL, "Drop the spaces around unquoted cells", .flag = &(to)->trim}
// clang-format on

/* `path` may be "-". A known extension sets the format, unless the options do. Exits on wrong usage. */
pippin_table_options pippin_batch_reading(const pippin_cli *cli, const char *path, const pippin_batch_options *given);
pippin_status pippin_batch_open(pippin_batch *batch, pippin_cli *cli, const char *path, pippin_table_options options);
/* Continues `*hash` over all of a regular file. A pipe leaves it alone. */
pippin_status pippin_batch_hash_file(const pippin_batch *batch, uint64_t *hash);
void pippin_batch_close(pippin_batch *batch);

/* From here on, Ctrl-C makes the calls below return PIPPIN_ERR_CANCELLED. A second one kills. */
void pippin_batch_start(pippin_batch *batch, pippin_request_maker *make_request, const void *context);
/* Moves to the next row that starts at `from_line` or later. `row.line` is 0 past the last. */
pippin_status pippin_batch_next(pippin_batch *batch, uint64_t from_line);
/* Whether the current row is the last. It waits for more input. */
pippin_status pippin_batch_at_end(pippin_batch *batch, bool *out);
/* Marks the row as bad, and says why on standard error. */
PIPPIN_PRINTF(2) void pippin_batch_fault(pippin_batch *batch, const char *format, ...);

/* Answers the row's request. One that is refused is a fault of the row, and gives a NULL reply; so is each question
 * that fails, but beside a reply. `temperature` may be 0. */
pippin_status pippin_batch_ask(pippin_batch *batch, pippin_decider *decider, double temperature,
                               const pippin_json **reply);

/* A mistake in --questions would spoil every row, so it ends the run at the first. */
pippin_status pippin_batch_check_questions(const pippin_batch *batch, const pippin_json *reply, const char *path);

/* Takes the progress off the terminal, before something else is written there. */
void pippin_batch_clear_progress(void);
/* Fails when there was no row, or a bad one. */
pippin_status pippin_batch_verdict(const pippin_batch *batch);

#endif
