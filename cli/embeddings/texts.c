#include "embeddings/texts.h"

#include <string.h>
#include <unistd.h>

#include "decisions/rows.h"
#include "screen.h"
#include "tables/names.h"

static bool has_table_options(const pippin_text_source *source) {
    const pippin_batch_options *table = &source->table;
    return source->column || source->ids.count || table->format || table->quotes || table->delimiter ||
           table->header_line || table->no_header || table->trim;
}

void pippin_text_source_check(const pippin_cli *cli, const pippin_text_source *source) {
    static const char *const taken[] = {"line", "tokens", "embedding"};
    if (source->texts.count && (source->path || has_table_options(source)))
        pippin_cli_wrong_usage(cli, "give --text or a FILE with its options, not both");
    for (size_t i = 0; i < source->ids.count; i++)
        for (size_t j = 0; j < PIPPIN_COUNT(taken); j++)
            if (!strcmp(source->ids.items[i], taken[j]))
                pippin_cli_wrong_usage(cli, "'%s' cannot be an id column: results use that name", taken[j]);
}

static void add(pippin_text_source *source, const char *text, size_t size, uint64_t line, const char *ids) {
    pippin_text_row row = {.text = {.text = text, .size = size}, .line = line, .ids = ids};
    memcpy(pippin_cli_need(pippin_buffer_extend(&source->rows, sizeof row)), &row, sizeof row);
    source->count++;
}

/* An empty line is an empty text, so that row N of an array is line N. */
static pippin_status read_lines(pippin_cli *cli, pippin_text_source *source) {
    const char *text;
    size_t size;
    PIPPIN_TRY(pippin_cli_read_text(cli, source->path, &text, &size));
    for (const char *end = text + size; text < end;) {
        const char *found = memchr(text, '\n', (size_t)(end - text)), *stop = found ? found : end;
        add(source, text, (size_t)(stop - text), source->count + 1, "");
        text = stop + 1;
    }
    return PIPPIN_OK;
}

/* The only column, or the only one whose name says that it holds text. */
static pippin_status choose_column(pippin_cli *cli, pippin_text_source *source, const pippin_json *columns) {
    const char *list = "", *found = NULL;
    size_t candidates = 0;
    for (size_t i = 0; i < columns->count; i++) {
        const char *name = columns->members[i].key;
        if (strlen(list) < 200) list = pippin_cli_format(cli, "%s%s%.40s", list, i ? ", " : "", name);
        if (source->column ? pippin_same_name(name, source->column)
                           : columns->count == 1 || pippin_column_kind_of(name) == PIPPIN_COLUMN_TEXT)
            found = name, candidates++;
    }
    if (source->column && candidates != 1)
        return pippin_fail(cli->err, PIPPIN_ERR_ARGUMENT, "%s: %s column is named '%s'; there are: %s", source->name,
                           candidates ? "more than one" : "no", source->column, list);
    if (candidates != 1)
        return pippin_fail(cli->err, PIPPIN_ERR_ARGUMENT, "%s: give --text-column, one of: %s", source->name, list);
    if (!source->column)
        pippin_note_printable("%s: embedding the column '%s' (see --text-column)", source->name, found);
    source->column = pippin_cli_format(cli, "%s", found);
    return PIPPIN_OK;
}

static pippin_status read_row(pippin_cli *cli, pippin_text_source *source, const pippin_table_row *row) {
    if (row->fault) return pippin_fail(cli->err, PIPPIN_ERR_FORMAT, "%s", row->fault);
    const pippin_json *text = source->column ? pippin_rows_cell(row->value, source->column) : row->value;
    if (!pippin_json_string(text))
        return pippin_fail(cli->err, PIPPIN_ERR_FORMAT, "'%s' is missing, or not a string",
                           source->column ? source->column : "the row");
    for (size_t i = 0; i < source->ids.count; i++)
        if (!pippin_rows_cell(row->value, source->ids.items[i]))
            return pippin_fail(cli->err, PIPPIN_ERR_ARGUMENT, "the row has no '%s'", source->ids.items[i]);
    pippin_buffer ids = {0};
    for (size_t i = 0; i < source->ids.count; i++) {
        pippin_json_put_value(&(pippin_json_writer){.out = &ids}, source->ids.items[i],
                              pippin_rows_cell(row->value, source->ids.items[i]));
        pippin_buffer_add_byte(&ids, ',');
    }
    add(source, pippin_cli_need(pippin_arena_copy(&cli->arena, text->text, text->count)), text->count, row->line,
        source->ids.count ? pippin_cli_keep(&cli->arena, &ids) : "");
    return PIPPIN_OK;
}

static pippin_status read_table(pippin_cli *cli, pippin_text_source *source, pippin_batch *batch,
                                pippin_table_options reading) {
    reading.column = source->column;
    PIPPIN_TRY(pippin_batch_open(batch, cli, source->path, reading));
    const pippin_json *columns = pippin_table_columns(batch->table);
    if (columns->count) PIPPIN_TRY(choose_column(cli, source, columns)); /* Rows of JSON may be bare strings. */
    for (pippin_table_row row;;) {
        pippin_status status = pippin_table_next(batch->table, &row, cli->err);
        if (status != PIPPIN_OK) return pippin_error_prefix(cli->err, status, "%s", source->name);
        if (!row.line) return PIPPIN_OK;
        if ((status = read_row(cli, source, &row)) != PIPPIN_OK)
            return pippin_error_prefix(cli->err, status, "%s: line %llu", source->name, (unsigned long long)row.line);
    }
}

pippin_status pippin_text_source_read(pippin_cli *cli, pippin_text_source *source) {
    for (size_t i = 0; i < source->texts.count; i++)
        add(source, source->texts.items[i], strlen(source->texts.items[i]), i + 1, "");
    if (!source->path) return PIPPIN_OK;
    bool standard = !strcmp(source->path, "-");
    source->name = standard ? "standard input" : source->path;
    if (!standard && access(source->path, F_OK))
        return pippin_fail(cli->err, PIPPIN_ERR_IO, "%s: no such file; a text itself goes after --text", source->path);
    pippin_table_options reading = pippin_batch_reading(cli, source->path, &source->table);
    pippin_batch batch = {0};
    pippin_status status = reading.format || has_table_options(source) ? read_table(cli, source, &batch, reading)
                                                                       : read_lines(cli, source);
    pippin_batch_close(&batch);
    if (status != PIPPIN_OK || source->count) return status;
    return pippin_fail(cli->err, PIPPIN_ERR_FORMAT, "%s: there are no texts", source->name);
}
