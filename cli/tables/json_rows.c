#include "tables/json_rows.h"

#include <stdlib.h>
#include <string.h>

/* Adds the line's brackets to `*depth`. False when it ends inside a string, which no valid line does. */
static bool follow_brackets(const char *at, int64_t *depth) {
    bool in_string = false;
    for (; *at; at++) {
        if (in_string && *at == '\\' && at[1])
            at++;
        else if (*at == '"')
            in_string = !in_string;
        else if (!in_string)
            *depth += (*at == '{' || *at == '[') - (*at == '}' || *at == ']');
    }
    return !in_string;
}

/* A value goes on until its brackets close. One that was cut short ends before the next unindented object, or line that
 * opens like it. Only after a bracket on its own line can such objects be items. */
static pippin_status gather(pippin_lines *lines, size_t ahead, pippin_buffer *text, pippin_table_row *out,
                            size_t *count, pippin_error *err) {
    int64_t depth = 0;
    char opening = 0;
    bool lone_bracket = false;
    do {
        pippin_line line;
        PIPPIN_TRY(pippin_lines_peek(lines, ahead + *count, &line, err));
        if (!line.text) break;
        if (!*count) {
            out->line = line.number;
            opening = line.text[strspn(line.text, " \t")];
            lone_bracket = strspn(line.text, "[ \t") == line.size;
        } else if (*line.text == opening || (*line.text == '{' && !lone_bracket)) {
            break;
        } else {
            pippin_buffer_add_byte(text, '\n');
        }
        ++*count;
        pippin_buffer_add(text, line.text, line.size);
        if (!out->fault) out->fault = line.fault;
        if (*count > 1 && (text->size > PIPPIN_TABLE_MAX_ROW_BYTES || *count > PIPPIN_TABLE_MAX_ROW_LINES)) {
            out->fault = "the row is longer than 16 MiB or 1048576 lines";
            break;
        }
        if (!follow_brackets(line.text, &depth) && *count == 1) break;
    } while (depth > 0 && (opening == '{' || opening == '['));
    return pippin_buffer_status(text, err);
}

/* The parser counts lines from the start of the value; people count from the start of the file. */
static const char *fault_in_file(pippin_arena *arena, const char *message, uint64_t first_line) {
    static const char at_line[] = " at line ";
    const char *place = strstr(message, at_line);
    if (!place) return pippin_arena_format(arena, "%s", message);
    char *rest;
    unsigned long long line = strtoull(place + strlen(at_line), &rest, 10) + first_line - 1;
    return pippin_arena_format(arena, "%.*s%s%llu%s", (int)(place - message), message, at_line, line, rest);
}

pippin_status pippin_json_rows_peek(pippin_lines *lines, size_t ahead, pippin_arena *arena, pippin_table_row *out,
                                    size_t *count, pippin_error *err) {
    *out = (pippin_table_row){0};
    *count = 0;
    pippin_buffer text = {0};
    pippin_status status = gather(lines, ahead, &text, out, count, err);
    if (status == PIPPIN_OK && !out->fault && strspn(pippin_buffer_text(&text), " \t") < text.size) {
        pippin_error cause;
        status = pippin_json_parse_verbatim(arena, text.data, text.size, &out->value, &cause);
        if (status != PIPPIN_OK) out->value = NULL;
        if (status != PIPPIN_OK && status != PIPPIN_ERR_NOMEM)
            out->fault = fault_in_file(arena, cause.message, out->line);
        status = out->value || out->fault ? PIPPIN_OK : pippin_fail_nomem(err);
    }
    pippin_buffer_free(&text);
    return status;
}
