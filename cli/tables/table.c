#include "tables/table.h"

#include <stdlib.h>
#include <string.h>

#include "tables/csv.h"
#include "tables/json_rows.h"
#include "tables/layout.h"

/* How far to look for a first sound JSON row, or for the end. */
enum { LOOK_AHEAD_LINES = 256, LOOK_AHEAD_BYTES = 1 << 20 };

struct pippin_table {
    pippin_lines lines;
    pippin_csv csv;
    bool json, has_header, saw_padding;
    pippin_json columns;
    pippin_arena arena, row_arena;
};

/* The next line that is not empty, if one is near. */
static pippin_status peek_filled(pippin_table *table, pippin_line *line, pippin_error *err) {
    for (size_t ahead = 0; ahead < LOOK_AHEAD_LINES; ahead++) {
        PIPPIN_TRY(pippin_lines_peek(&table->lines, ahead, line, err));
        if (!line->text || line->fault || line->size > LOOK_AHEAD_BYTES / LOOK_AHEAD_LINES) break;
        if (strspn(line->text, " \t") < line->size) break;
    }
    return PIPPIN_OK;
}

static pippin_status read_json_columns(pippin_table *table, pippin_error *err) {
    size_t count = 1;
    for (size_t ahead = 0; count && ahead < LOOK_AHEAD_LINES; ahead += count) {
        pippin_table_row row;
        PIPPIN_TRY(pippin_json_rows_peek(&table->lines, ahead, &table->arena, &row, &count, err));
        if (pippin_json_is(row.value, PIPPIN_JSON_OBJECT)) table->columns = *row.value;
        if (row.value || table->lines.offset > LOOK_AHEAD_BYTES) break;
    }
    return PIPPIN_OK;
}

static pippin_status read_header(pippin_table *table, pippin_error *err) {
    pippin_csv_record record;
    PIPPIN_TRY(pippin_csv_peek(&table->csv, &table->lines, 0, &record, err));
    size_t count = table->has_header || record.count > PIPPIN_TABLE_MAX_COLUMNS ? record.width : record.count;
    if (count > PIPPIN_TABLE_MAX_COLUMNS) count = PIPPIN_TABLE_MAX_COLUMNS;
    pippin_json_member *columns = pippin_arena_new(&table->arena, pippin_json_member, count);
    if (!columns) return pippin_fail_nomem(err);
    const char *cell = pippin_buffer_text(&table->csv.cells);
    for (size_t i = 0; i < count; i++, cell += strlen(cell) + 1) {
        const char *name = cell;
        size_t size = strlen(cell);
        pippin_csv_trim(&name, &size);
        /* A header typed as `id, text` says that the spaces below are not data either. */
        table->csv.trim |= table->has_header && size != strlen(cell);
        columns[i].key = table->has_header && size ? pippin_arena_copy(&table->arena, name, size)
                                                   : pippin_arena_format(&table->arena, "column_%zu", i + 1);
        if (!columns[i].key) return pippin_fail_nomem(err);
        columns[i].key_size = strlen(columns[i].key);
        if (size || !table->has_header) columns[i].value = (pippin_json){.kind = PIPPIN_JSON_STRING, .text = ""};
    }
    table->columns = (pippin_json){.kind = PIPPIN_JSON_OBJECT, .count = count, .members = columns};
    table->csv.columns = count;
    if (table->has_header) pippin_lines_drop(&table->lines, record.lines);
    return PIPPIN_OK;
}

static pippin_status start(pippin_table *table, const pippin_table_options *options, pippin_error *err) {
    pippin_line line;
    PIPPIN_TRY(peek_filled(table, &line, err));
    const char *text = line.text ? line.text + strspn(line.text, " \t") : "";
    table->json = options->format ? options->format == PIPPIN_TABLE_JSON : *text == '{' || *text == '[';
    if (table->json) return read_json_columns(table, err);
    table->has_header = options->header_line != PIPPIN_TABLE_NO_HEADER;
    table->csv.trim = options->trim;
    table->csv.quotes = options->quotes;
    PIPPIN_TRY(pippin_layout_find(&table->lines, options, &table->csv.delimiter, err));
    return read_header(table, err);
}

pippin_status pippin_table_open(pippin_table_source source, const pippin_table_options *options, pippin_table **out,
                                pippin_error *err) {
    pippin_table *table = *out = calloc(1, sizeof *table);
    if (!table) return pippin_fail_nomem(err);
    table->columns.kind = PIPPIN_JSON_OBJECT;
    pippin_status status = pippin_lines_open(&table->lines, source, options->encoding, err);
    if (status == PIPPIN_OK) status = start(table, options, err);
    if (status == PIPPIN_OK) return PIPPIN_OK;
    pippin_table_close(table);
    *out = NULL;
    return status;
}

void pippin_table_close(pippin_table *table) {
    if (!table) return;
    pippin_lines_free(&table->lines);
    pippin_buffer_free(&table->csv.cells);
    pippin_arena_free(&table->arena);
    pippin_arena_free(&table->row_arena);
    free(table);
}

bool pippin_table_is_json(const pippin_table *table) { return table->json; }
const pippin_json *pippin_table_columns(const pippin_table *table) { return &table->columns; }

/* As when exports are joined end to end. */
static bool repeats_header(const pippin_table *table, const pippin_json *row) {
    for (size_t i = 0; i < row->count; i++) {
        const pippin_json_member *column = &table->columns.members[i];
        if (strcmp(row->members[i].value.text, pippin_json_is_set(&column->value) ? column->key : "") != 0)
            return false;
    }
    return table->has_header && row->count > 1;
}

static pippin_status peek_delimited(pippin_table *table, pippin_table_row *out, size_t *lines, pippin_error *err) {
    pippin_csv_record record;
    PIPPIN_TRY(pippin_csv_peek(&table->csv, &table->lines, 0, &record, err));
    if (record.encloses_rows)
        return pippin_fail(err, PIPPIN_ERR_FORMAT,
                           "line %llu: a quote encloses lines that read as rows; give --quotes none if it is a stray "
                           "one, and else --quotes csv",
                           (unsigned long long)record.number);
    *out = (pippin_table_row){.line = record.number, .fault = record.fault};
    *lines = record.lines;
    if (!record.width) return PIPPIN_OK;

    size_t count = table->columns.count;
    pippin_json *row = pippin_arena_new(&table->row_arena, pippin_json, 1);
    pippin_json_member *cells = pippin_arena_new(&table->row_arena, pippin_json_member, count);
    if (!row || !cells) return pippin_fail_nomem(err);
    const char *next = pippin_buffer_text(&table->csv.cells);
    for (size_t i = 0; i < count; i++) {
        const char *cell = i < record.count ? next : ""; /* Spreadsheets leave out a row's last empty cells. */
        cells[i] = table->columns.members[i];
        cells[i].value = (pippin_json){.kind = PIPPIN_JSON_STRING, .count = strlen(cell), .text = cell};
        if (i < record.count) next += cells[i].value.count + 1;
    }
    *row = (pippin_json){.kind = PIPPIN_JSON_OBJECT, .count = count, .members = cells};
    out->value = row;
    if (out->fault) return PIPPIN_OK;
    if (record.padded && !table->saw_padding)
        pippin_lines_notice(&table->lines, "line %llu has spaces around a cell; they are kept (see --trim)",
                            (unsigned long long)record.number);
    table->saw_padding |= record.padded;
    if (record.width > count) {
        out->fault = pippin_arena_format(&table->row_arena,
                                         "%zu cells under %zu columns; a cell that holds the delimiter needs quotes",
                                         record.width, count);
        if (!out->fault) return pippin_fail_nomem(err);
    } else if (repeats_header(table, row)) {
        pippin_lines_notice(&table->lines, "line %llu repeats the header, and is skipped",
                            (unsigned long long)record.number);
        out->value = NULL;
    }
    return PIPPIN_OK;
}

pippin_status pippin_table_next(pippin_table *table, pippin_table_row *out, pippin_error *err) {
    size_t count;
    do {
        pippin_arena_free(&table->row_arena);
        PIPPIN_TRY(table->json ? pippin_json_rows_peek(&table->lines, 0, &table->row_arena, out, &count, err)
                               : peek_delimited(table, out, &count, err));
        if (!count) break;
        pippin_line last;
        PIPPIN_TRY(pippin_lines_peek(&table->lines, count - 1, &last, err));
        out->end = last.end;
        pippin_lines_drop(&table->lines, count);
    } while (!out->value && !out->fault);
    return PIPPIN_OK;
}

pippin_status pippin_table_at_end(pippin_table *table, bool *out, pippin_error *err) {
    pippin_line line;
    PIPPIN_TRY(peek_filled(table, &line, err));
    *out = !line.text;
    return PIPPIN_OK;
}
