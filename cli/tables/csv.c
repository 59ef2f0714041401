#include "tables/csv.h"

#include <ctype.h>
#include <string.h>

static const char *const UNCLOSED = "a quote is never closed";
static const char *const AFTER_QUOTE = "text follows a closing quote; write a quote inside a quoted cell twice";

void pippin_csv_trim(const char **text, size_t *size) {
    const char *from = *text, *to = from + *size;
    while (from < to && (*from == ' ' || *from == '\t' || (to - from > 1 && !memcmp(from, "\xc2\xa0", 2))))
        from += *from == '\xc2' ? 2 : 1;
    while (from < to && (to[-1] == ' ' || to[-1] == '\t' || (to - from > 1 && !memcmp(to - 2, "\xc2\xa0", 2))))
        to -= to[-1] == '\xa0' ? 2 : 1;
    *text = from;
    *size = (size_t)(to - from);
}

typedef struct {
    pippin_csv *csv;
    pippin_csv_record *record;
    size_t cell_start;
    bool quoted; /* Inside a quoted cell. */
    const char *broken;
} parser;

static void end_cell(parser *p) {
    const char *text = pippin_buffer_text(&p->csv->cells) + p->cell_start;
    size_t size = p->csv->cells.size - p->cell_start;
    pippin_csv_trim(&text, &size);
    p->record->count++;
    if (size) p->record->width = p->record->count;
    pippin_buffer_add_byte(&p->csv->cells, 0);
    p->cell_start = p->csv->cells.size;
}

/* These two return where the cell stops: at a delimiter, or at the end of the line. */
static const char *take_plain(parser *p, const char *at) {
    size_t length = strcspn(at, (char[]){p->csv->delimiter, 0}), size = length;
    const char *text = at;
    pippin_csv_trim(&text, &size);
    p->record->padded |= !p->csv->trim && size < length;
    pippin_buffer_add(&p->csv->cells, p->csv->trim ? text : at, p->csv->trim ? size : length);
    return at + length;
}

static const char *take_quoted(parser *p, const char *at) {
    for (;; at += 2) {
        size_t size = strcspn(at, "\"");
        pippin_buffer_add(&p->csv->cells, at, size);
        at += size;
        if (!*at) return at;
        if (at[1] != '"') break;
        pippin_buffer_add_byte(&p->csv->cells, '"');
    }
    p->quoted = false;
    return at + 1 + strspn(at + 1, " ");
}

static void take_line(parser *p, const char *at) {
    char delimiter = p->csv->delimiter;
    for (;; at++) {
        const char *opening = p->quoted ? NULL : at;
        if (opening && p->csv->quotes != PIPPIN_QUOTES_NONE && at[strspn(at, " ")] == '"') {
            p->quoted = true;
            at += strspn(at, " ") + 1;
        }
        at = p->quoted ? take_quoted(p, at) : take_plain(p, at);
        if (p->quoted) return;
        if (*at && *at != delimiter) {
            /* Tab-separated files and plain lists are often written with no quoting at all. */
            if (!opening || (delimiter && delimiter != '\t') || memchr(opening, '\t', (size_t)(at - opening))) {
                p->broken = opening ? AFTER_QUOTE : UNCLOSED;
                return;
            }
            pippin_buffer_truncate(&p->csv->cells, p->cell_start);
            at = take_plain(p, opening);
        }
        end_cell(p);
        if (!*at) return;
    }
}

/* Whether a line has a delimiter for each column. One before a space or the line's end may be punctuation. */
static bool reads_as_row(const pippin_csv *csv, const char *line) {
    size_t cells = 1;
    for (const char *at = line; (at = strchr(at, csv->delimiter)); at++)
        cells += *at == '\t' || (at[1] && (at[1] != ' ' || csv->trim));
    return cells >= csv->columns;
}

/* One word with a digit, as ids and dates are. */
static bool starts_with_key(const pippin_csv *csv, const char *line) {
    size_t size = strcspn(line, (char[]){csv->delimiter, ' ', '"', 0});
    return line[size] == csv->delimiter && strcspn(line, "0123456789") < size;
}

/* A stray quote that a later one happens to close: the record's first and last lines are both rows, of a kind. */
static bool encloses_rows(const pippin_csv *csv, const char *first, const char *last) {
    if (csv->quotes != PIPPIN_QUOTES_CHECKED) return false;
    if (csv->columns == 1) return true;                        /* Every line is a row. */
    if (*first == '"' && strchr(first + 1, '"')) return false; /* Its writer quotes every cell. */
    return csv->delimiter && csv->columns > 1 && reads_as_row(csv, first) && reads_as_row(csv, last) &&
           (!starts_with_key(csv, first) || starts_with_key(csv, last));
}

pippin_status pippin_csv_peek(pippin_csv *csv, pippin_lines *lines, size_t ahead, pippin_csv_record *out,
                              pippin_error *err) {
    *out = (pippin_csv_record){0};
    parser p = {csv, out};
    pippin_buffer_truncate(&csv->cells, 0);
    const char *first = "";
    pippin_line line;
    do {
        PIPPIN_TRY(pippin_lines_peek(lines, ahead + out->lines, &line, err));
        if (!line.text) {
            if (p.quoted) p.broken = UNCLOSED;
            break;
        }
        if (!out->lines++) out->number = line.number, first = line.text;
        if (!out->fault) out->fault = line.fault;
        out->bytes += line.size + 1;
        if (p.quoted) pippin_buffer_add_byte(&csv->cells, '\n');
        take_line(&p, line.text);
        if (p.quoted && out->number + 1 < csv->broken_until) p.broken = UNCLOSED;
        if (out->lines > 1 && (out->bytes > PIPPIN_TABLE_MAX_ROW_BYTES || out->lines > PIPPIN_TABLE_MAX_ROW_LINES))
            p.broken = "the row is longer than 16 MiB or 1048576 lines; is a quote never closed?";
    } while (p.quoted && !p.broken);

    out->encloses_rows = !p.broken && out->lines > 1 && encloses_rows(csv, first, line.text);
    if (p.broken) {
        if (out->lines > 1) csv->broken_until = out->number + out->lines - 1;
        out->fault = p.broken;
        out->lines = 1;
    } else if (out->width > PIPPIN_TABLE_MAX_COLUMNS) {
        out->fault = "the row has more than 16384 cells";
    }
    return pippin_buffer_status(&csv->cells, err);
}

static bool is_one_of(char c, const char *set) { return c && strchr(set, c); }

/* Such as -1001234, +4930123 or -1.5e-7. */
static bool is_number(const char *text, size_t size) {
    size_t digits = 0;
    for (size_t i = 0; i < size; i++) {
        bool sign = is_one_of(text[i], "+-") && (!i || is_one_of(text[i - 1], "eE"));
        if (isdigit((uint8_t)text[i]))
            digits++;
        else if (!sign && text[i] != '.' && !(digits && is_one_of(text[i], "eE")))
            return false;
    }
    return digits;
}

void pippin_csv_put_text(pippin_buffer *out, const char *text, size_t size) {
    size_t first = 0;
    while (first < size && is_one_of(text[first], " \t\r\n")) first++;
    bool formula = first < size && is_one_of(text[first], "=+-@") && !is_number(text, size), quoted = first > 0;
    /* Semicolons and tabs too: some spreadsheets split at them, which would start a new cell. */
    for (size_t i = 0; i < size; i++) quoted |= is_one_of(text[i], ",;\t\"\r\n");
    if (quoted) pippin_buffer_add_byte(out, '"');
    if (formula) pippin_buffer_add_byte(out, '\'');
    for (size_t i = 0; i < size; i++) {
        if (text[i] == '"') pippin_buffer_add_byte(out, '"');
        pippin_buffer_add_byte(out, text[i]);
    }
    if (quoted) pippin_buffer_add_byte(out, '"');
}
