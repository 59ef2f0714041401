/* Where results go: a stream, or FILE.partial, which becomes FILE once it is whole. Beside that, FILE.journal holds the
 * run's fingerprint and an entry for each row, so that a later run can tell which rows are whole, and go on. */
#ifndef PIPPIN_CLI_DECISIONS_SINK_H
#define PIPPIN_CLI_DECISIONS_SINK_H

#include "base/output.h"
#include "cli.h"

/* Hashes of what the results depend on. */
typedef struct {
    uint64_t table, questions, options;
} pippin_fingerprint;

typedef struct {
    uint64_t row_hash;             /* Of the table's row. */
    uint32_t answered, bad;        /* Whether any question got an answer, and whether any did not. */
    uint64_t text_size, text_hash; /* Of the row's result; set by the sink. */
} pippin_journal_entry;

typedef struct {
    pippin_cli *cli;
    pippin_outfile file, journal; /* `file.partial` is NULL for a stream. */
    bool terminal;
    bool answered;                       /* Whether any row so far has an answer. */
    bool replaying;                      /* Until the end of an earlier run's rows. */
    uint64_t replayed, replayed_journal; /* Bytes of each file. */
    const char *set_aside;               /* Where an earlier run's partial file went, without its suffix; or NULL. */
} pippin_sink;

/* Fails if writing to `path`, which is "-" for standard output, would change the input. */
pippin_status pippin_sink_check_input(pippin_cli *cli, const char *path, const char *input);

/* Without `resume`, what an earlier run left gets another name. A file, unlike a stream, must then be begun. */
pippin_status pippin_sink_open(pippin_sink *sink, pippin_cli *cli, const char *path, bool resume);
pippin_status pippin_sink_begin(pippin_sink *sink, const pippin_fingerprint *fingerprint);
/* The next whole row of the earlier run. Past the last, `*found` is false and whatever was torn is cut off. */
pippin_status pippin_sink_replay(pippin_sink *sink, pippin_journal_entry *entry, bool *found);
/* Fails because `what`, such as "the table has", changed since the earlier run. */
pippin_status pippin_sink_refuse(const pippin_sink *sink, const char *what);

/* Writes one row's `text` through at once, and empties it. */
pippin_status pippin_sink_write(pippin_sink *sink, pippin_buffer *text, pippin_journal_entry entry);
/* Gives the file its name, unless it holds no answer and would replace another. */
pippin_status pippin_sink_finish(pippin_sink *sink);
/* An unfinished file stays if it holds an answer. Accepts a zeroed sink. */
void pippin_sink_close(pippin_sink *sink);

#endif
