/* The header is the first row, unless what stands above a row that reads as a header is plainly a title. Each delimiter
 * gives one such reading. A known name wins, and then the reading that more rows fit. Doubt is an error: a wrong guess
 * loses a row or shifts every cell. */
#include "tables/layout.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/bytes.h"
#include "tables/csv.h"
#include "tables/names.h"

enum { SAMPLE_ROWS = 64, SAMPLE_LINES = 4096, SAMPLE_BYTES = 1 << 20, MAX_TITLE_ROWS = 24, MAX_NAME_BYTES = 255 };

typedef struct {
    pippin_csv_record record;
    size_t ahead, filled;
    bool known;   /* It holds the name that the user gave; without one, a name that headers often have. */
    bool numeric; /* A cell starts with a digit, as names seldom do. */
    bool prose;   /* A cell is a sentence. */
    bool comment, after_blank;
} shape;

typedef struct {
    char delimiter;
    shape rows[SAMPLE_ROWS];
    size_t count, header, fitting;
} reading;

static void describe(shape *row, const char *cell, const char *wanted) {
    row->comment = cell[0] == '#' && cell[1];
    for (size_t i = 0; i < row->record.width; i++, cell += strlen(cell) + 1) {
        const char *text = cell;
        size_t size = strlen(cell);
        pippin_csv_trim(&text, &size);
        row->filled += size > 0;
        row->numeric |= size && isdigit((uint8_t)*text);
        if (size > MAX_NAME_BYTES) continue;
        char name[MAX_NAME_BYTES + 1] = {0};
        memcpy(name, text, size);
        bool phrase = strchr(name, ' ') != strrchr(name, ' '); /* "I lost my ID" */
        row->prose |= phrase && strchr(".!", name[size - 1]);
        pippin_column_kind kind = phrase ? PIPPIN_COLUMN_UNKNOWN : pippin_column_kind_of(name);
        bool usual = kind == PIPPIN_COLUMN_DOUBTFUL ? pippin_same_name(name, "state") : kind;
        row->known |= wanted ? pippin_same_name(name, wanted) : usual;
    }
    row->known &= wanted || !(row->numeric || row->prose);
}

static pippin_status sample(pippin_lines *lines, const pippin_table_options *options, reading *r, pippin_error *err) {
    pippin_csv csv = {.delimiter = r->delimiter, .quotes = options->quotes};
    pippin_status status = PIPPIN_OK;
    bool blank = false;
    for (size_t ahead = 0, bytes = 0; r->count < SAMPLE_ROWS && ahead < SAMPLE_LINES && bytes < SAMPLE_BYTES;) {
        shape row = {.ahead = ahead, .after_blank = blank};
        status = pippin_csv_peek(&csv, lines, ahead, &row.record, err);
        if (status != PIPPIN_OK || !row.record.lines) break;
        ahead += row.record.lines;
        bytes += row.record.bytes;
        blank = !row.record.width && !row.record.fault;
        if (blank) continue;
        describe(&row, pippin_buffer_text(&csv.cells), options->column);
        r->rows[r->count++] = row;
    }
    pippin_buffer_free(&csv.cells);
    return status;
}

static size_t count_fitting(const reading *r, size_t header) {
    size_t width = r->rows[header].record.width, fitting = 0;
    for (const shape *row = r->rows + header + 1; row < r->rows + r->count; row++)
        fitting += !row->record.fault && row->record.width <= width && row->record.count >= width;
    return fitting;
}

static bool most_rows_fit(const reading *r, size_t header) {
    return count_fitting(r, header) * 2 >= r->count - header - 1;
}

/* Titles are comments, or narrower than the header, or parted from it by a blank row. */
static bool is_under_titles(const reading *r, size_t header) {
    const shape *row = &r->rows[header];
    bool parted = row->known && row->after_blank && header + 1 < r->count && !row[1].after_blank;
    for (const shape *above = r->rows; above < row && !parted; above++)
        if (!above->comment && above->record.width >= row->record.width) return false;
    return most_rows_fit(r, header);
}

/* Words above rows that all hold a number are names, in any language. */
static bool is_over_numbers(const reading *r, size_t header) {
    const shape *row = &r->rows[header];
    for (const shape *below = row + 1; below < r->rows + r->count; below++)
        if (!below->numeric) return false;
    return !row->numeric && !row->prose && row->filled > 1 && header + 2 < r->count;
}

static size_t find_header(const reading *r) {
    for (size_t i = 0; i < pippin_min(r->count, MAX_TITLE_ROWS); i++) {
        const shape *row = &r->rows[i];
        /* A title may be a known name too, but it is alone in its row. */
        if (!(row->known || is_over_numbers(r, i)) || (r->delimiter && row->record.width < 2) ||
            (row->comment && i + 1 < r->count && row[1].known))
            continue;
        return i && is_under_titles(r, i) ? i : 0;
    }
    return 0;
}

static pippin_status read_as(pippin_lines *lines, const pippin_table_options *options, reading *r, pippin_error *err) {
    PIPPIN_TRY(sample(lines, options, r, err));
    if (!r->count) return PIPPIN_OK;
    if (!options->header_line) r->header = find_header(r);
    r->fitting = count_fitting(r, r->header);
    return PIPPIN_OK;
}

/* 0 for a reading that explains nothing. */
static int rank(const reading *r, const pippin_table_options *options) {
    const shape *header = &r->rows[r->header];
    if (!r->delimiter) return header->known ? 3 : 1;
    if (header->record.count < 2) return 0;
    if (header->known) return 4;
    return options->header_line != PIPPIN_TABLE_NO_HEADER || most_rows_fit(r, 0) ? 2 : 0;
}

static pippin_status choose_reading(pippin_lines *lines, const pippin_table_options *options, reading *best,
                                    pippin_error *err) {
    char rival = 0;
    PIPPIN_TRY(read_as(lines, options, best, err)); /* As a single column. */
    for (const char *delimiter = "\t,;|"; *delimiter; delimiter++) {
        reading r = {.delimiter = *delimiter};
        PIPPIN_TRY(read_as(lines, options, &r, err));
        int lead = rank(&r, options) - rank(best, options);
        if (lead > 0 || (!lead && r.fitting > best->fitting))
            *best = r, rival = 0;
        else if (!lead && r.fitting == best->fitting && best->delimiter != '\t') /* A cell hardly ever holds a tab. */
            rival = r.delimiter;
    }
    if (!rival) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "both '%c' and '%c' could be the delimiter; give --delimiter",
                       best->delimiter, rival);
}

/* A header without a known name could be data. Where the user gave a name, the caller says that it is missing. */
static bool is_in_doubt(const reading *r, const char *wanted) {
    const shape *header = &r->rows[r->header];
    if (!header->known) return wanted ? header->numeric || header->filled < 2 : !is_over_numbers(r, r->header);
    size_t next = r->header + 1;
    if (r->delimiter && next < r->count && header[1].known && header[1].after_blank && is_under_titles(r, next))
        return true; /* A title that holds a known name. */
    for (const shape *above = r->rows; above < header && !header->after_blank; above++)
        if (above->known && !above->comment) return true; /* The header of a single column, or a title. */
    return false;
}

/* Excel's way to name the delimiter: a first line of `sep=;`, which it may quote and pad when it saves again. */
static pippin_status take_sep_line(pippin_lines *lines, int *delimiter, pippin_error *err) {
    pippin_line line;
    PIPPIN_TRY(pippin_lines_peek(lines, 0, &line, err));
    if (!line.text) return PIPPIN_OK;
    const char *text = line.text + (*line.text == '"');
    if (strncasecmp(text, "sep=", 4) != 0 || !text[4] || text[4] == '"' || (uint8_t)text[4] >= 0x80) return PIPPIN_OK;
    if (text[5 + strspn(text + 5, (char[]){text[4], '"', ' ', 0})]) return PIPPIN_OK;
    if (!*delimiter) *delimiter = (uint8_t)text[4];
    pippin_lines_drop(lines, 1);
    return PIPPIN_OK;
}

static pippin_status skip_to_line(pippin_lines *lines, uint64_t number, pippin_error *err) {
    for (;; pippin_lines_drop(lines, 1)) {
        pippin_line line;
        PIPPIN_TRY(pippin_lines_peek(lines, 0, &line, err));
        if (!line.text) return pippin_fail(err, PIPPIN_ERR_FORMAT, "the text ends before the --header-line");
        if (line.number >= number) return PIPPIN_OK;
    }
}

pippin_status pippin_layout_find(pippin_lines *lines, const pippin_table_options *options, char *delimiter,
                                 pippin_error *err) {
    int given = options->delimiter;
    PIPPIN_TRY(take_sep_line(lines, &given, err));
    if (options->header_line > 0) PIPPIN_TRY(skip_to_line(lines, (uint64_t)options->header_line, err));
    reading best = {.delimiter = (char)(given > 0 ? given : 0)};
    PIPPIN_TRY(given ? read_as(lines, options, &best, err) : choose_reading(lines, options, &best, err));
    if (!best.count) return pippin_fail(err, PIPPIN_ERR_FORMAT, "there are no rows");
    const shape *header = &best.rows[best.header];
    unsigned long long number = header->record.number;
    if (header->record.fault && options->header_line != PIPPIN_TABLE_NO_HEADER)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "line %llu: %s", number, header->record.fault);
    if (!options->header_line && is_in_doubt(&best, options->column))
        return pippin_fail(err, PIPPIN_ERR_FORMAT,
                           "cannot tell whether line %llu is the header; give --header-line, or --no-header", number);
    if (best.header)
        pippin_lines_notice(lines, "the header is line %llu; what is above it is skipped (see --header-line)", number);
    pippin_lines_drop(lines, header->ahead);
    *delimiter = best.delimiter;
    return PIPPIN_OK;
}
