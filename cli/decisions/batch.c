#include "decisions/batch.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "report.h"
#include "screen.h"

enum { POLL_MILLISECONDS = 200, MAX_NOTED_ROWS = 20, MAX_FAULT_BYTES = 2048 };
static const double TERMINAL_SECONDS = 0.1, LOG_SECONDS = 30;

static bool may_go_on(void *context) {
    (void)context;
    return !pippin_cli_signal;
}

static pippin_status fail_interrupted(pippin_error *err) {
    return pippin_fail(err, PIPPIN_ERR_CANCELLED, "interrupted");
}

static pippin_status read_some(void *context, char *data, size_t capacity, size_t *size, pippin_error *err) {
    const pippin_batch *batch = context;
    while (!pippin_cli_signal) {
        /* Any thread may take the signal, so a blocked read cannot count on being woken by it. */
        int ready = poll(&(struct pollfd){batch->descriptor, POLLIN}, 1, POLL_MILLISECONDS);
        if (!ready) continue;
        ssize_t got = ready > 0 ? read(batch->descriptor, data, capacity) : -1;
        if (got >= 0) {
            *size = (size_t)got;
            return PIPPIN_OK;
        }
        if (errno != EINTR && errno != EAGAIN) return pippin_fail(err, PIPPIN_ERR_IO, "%s", strerror(errno));
    }
    return fail_interrupted(err);
}

static void notice(void *context, const char *text) {
    pippin_note_printable("%s: %s", ((const pippin_batch *)context)->name, text);
}

static pippin_table_format format_by_name(const char *path) {
    const char *extension = strrchr(path, '.');
    if (!extension) return PIPPIN_TABLE_AUTO;
    if (!strcasecmp(extension, ".csv") || !strcasecmp(extension, ".tsv")) return PIPPIN_TABLE_CSV;
    bool json =
        !strcasecmp(extension, ".jsonl") || !strcasecmp(extension, ".ndjson") || !strcasecmp(extension, ".json");
    return json ? PIPPIN_TABLE_JSON : PIPPIN_TABLE_AUTO;
}

static int parse_delimiter(const pippin_cli *cli, const char *text) {
    if (!strcmp(text, "tab") || !strcmp(text, "\\t")) return '\t';
    if (!strcmp(text, "none")) return PIPPIN_TABLE_ONE_COLUMN;
    if (strlen(text) == 1 && (uint8_t)*text < 0x80 && !strchr("\" \r\n", *text)) return (uint8_t)*text;
    pippin_cli_wrong_usage(cli, "--delimiter takes one character, tab or none, not '%s'", text);
}

pippin_table_options pippin_batch_reading(const pippin_cli *cli, const char *path, const pippin_batch_options *given) {
    if (given->no_header && given->header_line)
        pippin_cli_wrong_usage(cli, "give --header-line or --no-header, not both");
    return (pippin_table_options){
        .format = given->format ? (pippin_table_format)given->format : format_by_name(path),
        .encoding = cli->encoding,
        .delimiter = given->delimiter ? parse_delimiter(cli, given->delimiter) : 0,
        .header_line = given->no_header ? PIPPIN_TABLE_NO_HEADER : given->header_line,
        .trim = given->trim,
        .quotes = given->quotes,
    };
}

pippin_status pippin_batch_open(pippin_batch *batch, pippin_cli *cli, const char *path, pippin_table_options options) {
    bool standard = !strcmp(path, "-");
    batch->cli = cli;
    batch->name = standard ? "standard input" : path;
    batch->descriptor = standard ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC);
    struct stat file;
    if (batch->descriptor < 0 || fstat(batch->descriptor, &file)) return pippin_cli_fail_errno(cli, batch->name);
    if (S_ISREG(file.st_mode)) batch->size = (uint64_t)file.st_size;
    if (isatty(batch->descriptor)) pippin_cli_note("reading standard input; end it with Ctrl-D");
    pippin_table_source source = {.read = read_some, .notice = notice, .context = batch};
    pippin_status status = pippin_table_open(source, &options, &batch->table, cli->err);
    return status == PIPPIN_OK ? status : pippin_error_prefix(cli->err, status, "%s", batch->name);
}

pippin_status pippin_batch_hash_file(const pippin_batch *batch, uint64_t *hash) {
    for (uint64_t at = 0; at < batch->size;) {
        char block[1 << 16];
        ssize_t got = pread(batch->descriptor, block, sizeof block, (off_t)at);
        if (got < 0) return pippin_cli_fail_errno(batch->cli, batch->name);
        if (!got) break;
        *hash = pippin_hash(*hash, block, (size_t)got);
        at += (uint64_t)got;
    }
    return PIPPIN_OK;
}

void pippin_batch_close(pippin_batch *batch) {
    if (batch->rows) pippin_batch_clear_progress();
    pippin_table_close(batch->table);
    pippin_arena_free(&batch->arena);
    pippin_buffer_free(&batch->faults);
    if (batch->descriptor > STDIN_FILENO) close(batch->descriptor);
}

void pippin_batch_start(pippin_batch *batch) {
    pippin_cli_catch_signals();
    batch->started_at = batch->shown_at = pippin_seconds();
}

void pippin_batch_clear_progress(void) { pippin_screen_control(stderr, PIPPIN_CLEAR_LINE); }

/* The total is unknown without reading twice, so the share is one of bytes. */
static void show_progress(pippin_batch *batch) {
    bool terminal = isatty(STDERR_FILENO);
    double now = pippin_seconds();
    if (!batch->rows || now - batch->shown_at < (terminal ? TERMINAL_SECONDS : LOG_SECONDS)) return;
    batch->shown_at = now;
    char share[16] = "";
    if (batch->size && batch->row.end <= batch->size)
        snprintf(share, sizeof share, " (%d%%)", (int)(100.0 * (double)batch->row.end / (double)batch->size));
    pippin_batch_clear_progress();
    fprintf(stderr, "%s%llu rows%s, %llu bad, %.3g s a row%s",
            terminal ? "" : "pippin: ", (unsigned long long)batch->rows, share, (unsigned long long)batch->bad_rows,
            (now - batch->started_at) / (double)batch->rows, terminal ? "" : "\n");
}

pippin_status pippin_batch_next(pippin_batch *batch, uint64_t from_line) {
    pippin_error *err = batch->cli->err;
    show_progress(batch);
    pippin_arena_free(&batch->arena);
    pippin_buffer_truncate(&batch->faults, 0);
    do {
        pippin_status status =
            pippin_cli_signal ? fail_interrupted(err) : pippin_table_next(batch->table, &batch->row, err);
        if (status == PIPPIN_ERR_CANCELLED) return status;
        if (status != PIPPIN_OK) return pippin_error_prefix(err, status, "%s", batch->name);
    } while (batch->row.line && batch->row.line < from_line);
    batch->rows += batch->row.line != 0;
    return PIPPIN_OK;
}

void pippin_batch_fault(pippin_batch *batch, const char *format, ...) {
    if (batch->faults.size > MAX_FAULT_BYTES) return;
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    bool first = !batch->faults.size;
    batch->bad_rows += first;
    if (!first) pippin_buffer_add_text(&batch->faults, "; ");
    pippin_add_printable(&batch->faults, text, strlen(text), false);
    pippin_cli_need(batch->faults.failed ? NULL : batch->faults.data);
    if (batch->bad_rows <= MAX_NOTED_ROWS)
        pippin_note_printable("%s: line %llu: %s", batch->name, (unsigned long long)batch->row.line, text);
    else if (first && batch->bad_rows == MAX_NOTED_ROWS + 1)
        pippin_note_printable("further bad rows are not listed here");
}

pippin_status pippin_batch_ask(pippin_batch *batch, pippin_decider *decider, const pippin_json *request,
                               double temperature, const pippin_json **reply) {
    pippin_error *err = batch->cli->err;
    *reply = NULL;
    pippin_buffer text = {0};
    pippin_json_writer writer = {.out = &text};
    pippin_json_put_value(&writer, NULL, request);
    pippin_status status = pippin_buffer_status(&text, err);
    if (writer.non_finite) status = pippin_fail(err, PIPPIN_ERR_ARGUMENT, "a number is too large to be finite");
    const pippin_decide_options options = {.size = sizeof options,
                                           .temperature = temperature,
                                           .callback = may_go_on,
                                           .parse_special = batch->cli->parse_special};
    char *json = NULL;
    if (status == PIPPIN_OK) status = pippin_decide(decider, text.data, text.size, &options, &json, err);
    pippin_buffer_free(&text);
    if (status == PIPPIN_ERR_CANCELLED) return fail_interrupted(err);
    if (status == PIPPIN_ERR_ARGUMENT || status == PIPPIN_ERR_LIMIT || status == PIPPIN_ERR_NUMERIC) {
        pippin_batch_fault(batch, "%s", err->message);
        return PIPPIN_OK;
    }
    if (status != PIPPIN_OK) return status;
    const char *problem;
    for (size_t i = 0; (problem = pippin_decider_problem(decider, i)); i++) pippin_batch_fault(batch, "%s", problem);
    return pippin_report_take(&batch->arena, json, reply, err);
}

pippin_status pippin_batch_verdict(const pippin_batch *batch) {
    if (!batch->rows) return pippin_fail(batch->cli->err, PIPPIN_ERR_FORMAT, "%s: there are no rows", batch->name);
    if (!batch->bad_rows) return PIPPIN_OK;
    return pippin_fail(batch->cli->err, PIPPIN_ERR_ARGUMENT, "%s: %llu of %llu rows had errors", batch->name,
                       (unsigned long long)batch->bad_rows, (unsigned long long)batch->rows);
}
