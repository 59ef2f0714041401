/* Prints the rows of the table on standard input, as JSON Lines of {line, value, fault}. The first argument, if any, is
 * how many bytes to hand over at a time, and the second is the encoding. */
#include <stdio.h>
#include <stdlib.h>

#include "tables/table.h"

static pippin_status read_piece(void *context, char *data, size_t capacity, size_t *size, pippin_error *err) {
    size_t piece = *(size_t *)context;
    *size = fread(data, 1, piece < capacity ? piece : capacity, stdin);
    return ferror(stdin) ? pippin_fail(err, PIPPIN_ERR_IO, "cannot read") : PIPPIN_OK;
}

static void notice(void *context, const char *text) {
    (void)context;
    fprintf(stderr, "%s\n", text);
}

static void print_row(const pippin_table_row *row) {
    pippin_buffer text = {0};
    pippin_json_writer json = {.out = &text};
    pippin_json_begin_object(&json, NULL);
    pippin_json_put_int(&json, "line", (int64_t)row->line);
    if (row->fault)
        pippin_json_put_string(&json, "fault", row->fault);
    else
        pippin_json_put_value(&json, "value", row->value);
    pippin_json_end_object(&json);
    puts(pippin_buffer_text(&text));
    pippin_buffer_free(&text);
}

int main(int argc, char **argv) {
    size_t piece = argc > 1 ? strtoul(argv[1], NULL, 10) : SIZE_MAX;
    pippin_error err;
    pippin_table *table;
    pippin_table_row row;
    pippin_table_source source = {read_piece, notice, &piece};
    pippin_status status =
        pippin_table_open(source, &(pippin_table_options){.encoding = argc > 2 ? argv[2] : NULL}, &table, &err);
    while (status == PIPPIN_OK && (status = pippin_table_next(table, &row, &err)) == PIPPIN_OK && row.line)
        print_row(&row);
    pippin_table_close(table);
    if (status != PIPPIN_OK) notice(NULL, err.message);
    return status != PIPPIN_OK;
}
