#include "decisions/batch.h"

#include <assert.h>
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
enum { FIRST_WINDOW_ROWS = 4, MAX_WINDOW_ROWS = 512, MAX_WINDOW_BYTES = 4 << 20 };
static const double TERMINAL_SECONDS = 0.1, LOG_SECONDS = 30;
static const double WINDOW_SECONDS = 2; /* About what results wait, and what Ctrl-C loses. */

typedef struct {
    pippin_table_row row;
    const pippin_json *request;
    const char *text; /* The request's. */
    size_t size;
    const char *fault; /* Told when it is the row's turn. */
} queued_row;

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
        int ready = poll(&(struct pollfd){batch->descriptor, POLLIN}, 1, batch->reading_ahead ? 0 : POLL_MILLISECONDS);
        if (!ready && batch->reading_ahead) break;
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
    pippin_buffer_free(&batch->window);
    if (batch->descriptor > STDIN_FILENO) close(batch->descriptor);
}

void pippin_batch_start(pippin_batch *batch, pippin_request_maker *make_request, const void *context) {
    batch->make_request = make_request;
    batch->context = context;
    batch->window_rows = FIRST_WINDOW_ROWS;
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

static const char *keep_text(pippin_arena *arena, const char *text, size_t size) {
    return pippin_cli_need(pippin_arena_copy(arena, text, size));
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by PIPPIN_JSON_MAX_DEPTH */
static pippin_json keep_value(pippin_arena *arena, pippin_json value) {
    if (value.kind == PIPPIN_JSON_STRING || value.kind == PIPPIN_JSON_INTEGER) {
        value.text = keep_text(arena, value.text, value.count);
    } else if (value.kind == PIPPIN_JSON_ARRAY) {
        pippin_json *items = pippin_cli_need(pippin_arena_new(arena, pippin_json, value.count));
        for (size_t i = 0; i < value.count; i++) items[i] = keep_value(arena, value.items[i]);
        value.items = items;
    } else if (value.kind == PIPPIN_JSON_OBJECT) {
        pippin_json_member *members = pippin_cli_need(pippin_arena_new(arena, pippin_json_member, value.count));
        for (size_t i = 0; i < value.count; i++) {
            const pippin_json_member *from = &value.members[i];
            members[i] = (pippin_json_member){keep_text(arena, from->key, from->key_size), from->key_size,
                                              keep_value(arena, from->value)};
        }
        value.members = members;
    }
    return value;
}

static queued_row *window_of(const pippin_batch *batch) { return (queued_row *)(void *)batch->window.data; }
static size_t window_count(const pippin_batch *batch) { return batch->window.size / sizeof(queued_row); }

static void queue_row(pippin_batch *batch, pippin_table_row row) {
    pippin_arena *arena = &batch->arena;
    if (row.fault) row.fault = keep_text(arena, row.fault, strlen(row.fault));
    if (row.value) {
        pippin_json *value = pippin_cli_need(pippin_arena_new(arena, pippin_json, 1));
        *value = keep_value(arena, *row.value);
        row.value = value;
    }
    batch->row = row;
    batch->rows_read++;
    pippin_buffer_truncate(&batch->faults, 0);
    queued_row queued = {row, batch->make_request(batch, batch->context)};
    pippin_buffer text = {0};
    pippin_json_writer writer = {.out = &text};
    if (queued.request) pippin_json_put_value(&writer, NULL, queued.request);
    if (writer.non_finite) pippin_batch_fault(batch, "a number is too large to be finite");
    if (batch->faults.size) {
        queued = (queued_row){row, .fault = keep_text(arena, batch->faults.data, batch->faults.size)};
        pippin_buffer_truncate(&text, 0);
    }
    queued.size = text.size;
    queued.text = pippin_cli_keep(arena, &text);
    pippin_buffer_add(&batch->window, &queued, sizeof queued);
}

/* Waits for the first row only, so a program that writes one and waits gets its answer. A failure to read a later one
 * comes again in its turn. */
static pippin_status fill_window(pippin_batch *batch, uint64_t from_line) {
    double now = pippin_seconds(), taken = now - batch->filled_at;
    if (window_count(batch) == batch->window_rows && taken < WINDOW_SECONDS / 2)
        batch->window_rows = pippin_min(2 * batch->window_rows, MAX_WINDOW_ROWS);
    else if (window_count(batch) && taken > 2 * WINDOW_SECONDS)
        batch->window_rows = pippin_divide_up(window_count(batch), 2);
    pippin_arena_free(&batch->arena);
    pippin_buffer_truncate(&batch->window, 0);
    memset((void *)batch->asked, 0, sizeof batch->asked);
    batch->next = 0;
    batch->filling = true;
    pippin_status status = PIPPIN_OK;
    while (window_count(batch) < batch->window_rows && batch->arena.total < MAX_WINDOW_BYTES && !batch->window.failed) {
        pippin_table_row row;
        batch->reading_ahead = batch->window.size;
        status = pippin_table_next(batch->table, &row, batch->cli->err);
        if (status != PIPPIN_OK || !row.line) break;
        if (row.line >= from_line) queue_row(batch, row);
    }
    batch->filling = batch->reading_ahead = false;
    batch->filled_at = pippin_seconds();
    PIPPIN_TRY(pippin_buffer_status(&batch->window, batch->cli->err));
    return batch->window.size && status != PIPPIN_ERR_NOMEM ? PIPPIN_OK : status;
}

pippin_status pippin_batch_next(pippin_batch *batch, uint64_t from_line) {
    pippin_error *err = batch->cli->err;
    show_progress(batch);
    if (pippin_cli_signal) return fail_interrupted(err);
    pippin_status status = batch->next < window_count(batch) ? PIPPIN_OK : fill_window(batch, from_line);
    if (status == PIPPIN_ERR_CANCELLED) return status;
    if (status != PIPPIN_OK) return pippin_error_prefix(err, status, "%s", batch->name);
    queued_row queued = batch->window.size ? window_of(batch)[batch->next++] : (queued_row){0};
    batch->row = queued.row;
    batch->request = queued.request;
    batch->rows += queued.row.line != 0;
    pippin_buffer_truncate(&batch->faults, 0);
    if (queued.fault) pippin_batch_fault(batch, "%s", queued.fault);
    return PIPPIN_OK;
}

pippin_status pippin_batch_at_end(pippin_batch *batch, bool *out) {
    *out = false;
    return batch->next < window_count(batch) ? PIPPIN_OK : pippin_table_at_end(batch->table, out, batch->cli->err);
}

void pippin_batch_fault(pippin_batch *batch, const char *format, ...) {
    if (batch->faults.size > MAX_FAULT_BYTES) return;
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    bool first = !batch->faults.size;
    if (!first) pippin_buffer_add_text(&batch->faults, "; ");
    pippin_add_printable(&batch->faults, text, strlen(text), false);
    pippin_cli_need(batch->faults.failed ? NULL : batch->faults.data);
    if (batch->filling) return;
    batch->bad_rows += first;
    if (batch->bad_rows <= MAX_NOTED_ROWS)
        pippin_note_printable("%s: line %llu: %s", batch->name, (unsigned long long)batch->row.line, text);
    else if (first && batch->bad_rows == MAX_NOTED_ROWS + 1)
        pippin_note_printable("further bad rows are not listed here");
}

/* Has the decider answer the window from the current row on, unless it has. */
static pippin_status answer_window(pippin_batch *batch, pippin_decider *decider, double temperature) {
    size_t slot = 0, count = window_count(batch);
    while (batch->asked[slot] && batch->asked[slot] != decider) slot++;
    assert(slot < PIPPIN_BATCH_MAX_DECIDERS);
    if (batch->asked[slot]) return PIPPIN_OK;
    batch->asked[slot] = decider;
    const char *texts[MAX_WINDOW_ROWS];
    size_t sizes[MAX_WINDOW_ROWS];
    for (size_t i = 0; i < count; i++) {
        texts[i] = window_of(batch)[i].text;
        sizes[i] = i + 1 < batch->next ? 0 : window_of(batch)[i].size;
    }
    const pippin_decide_options options = {.size = sizeof options,
                                           .temperature = temperature,
                                           .callback = may_go_on,
                                           .parse_special = batch->cli->parse_special};
    return pippin_decide_batch(decider, texts, sizes, count, &options, batch->cli->err);
}

pippin_status pippin_batch_ask(pippin_batch *batch, pippin_decider *decider, double temperature,
                               const pippin_json **reply) {
    pippin_error *err = batch->cli->err;
    *reply = NULL;
    if (!batch->request) return PIPPIN_OK;
    char *json = NULL;
    pippin_status status = answer_window(batch, decider, temperature);
    if (status == PIPPIN_OK) status = pippin_decider_reply(decider, batch->next - 1, &json, err);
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

pippin_status pippin_batch_check_questions(const pippin_batch *batch, const pippin_json *reply, const char *path) {
    pippin_json answers = pippin_report_part(reply, "answers", PIPPIN_JSON_OBJECT);
    for (size_t i = 0; path && i < answers.count; i++)
        if (!strcmp(pippin_report_text(&answers.members[i].value, "error"), "invalid_question"))
            return pippin_fail(batch->cli->err, PIPPIN_ERR_ARGUMENT, "%s: the question '%s' is not valid", path,
                               answers.members[i].key);
    return PIPPIN_OK;
}

pippin_status pippin_batch_verdict(const pippin_batch *batch) {
    if (!batch->rows) return pippin_fail(batch->cli->err, PIPPIN_ERR_FORMAT, "%s: there are no rows", batch->name);
    if (!batch->bad_rows) return PIPPIN_OK;
    return pippin_fail(batch->cli->err, PIPPIN_ERR_ARGUMENT, "%s: %llu of %llu rows had errors", batch->name,
                       (unsigned long long)batch->bad_rows, (unsigned long long)batch->rows);
}
