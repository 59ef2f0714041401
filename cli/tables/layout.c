/* Each delimiter gives one reading of the first rows, with its own best header. A reading whose header holds a known
 * name wins, and then the one that more rows fit. Doubt is an error: a wrong guess loses a row or shifts every cell. */
#include "tables/layout.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/bytes.h"
#include "tables/csv.h"

enum { SAMPLE_ROWS = 64, SAMPLE_LINES = 4096, SAMPLE_BYTES = 1 << 20, MAX_TITLE_ROWS = 24 };
enum { MAX_NAME_BYTES = 48, MAX_NAME_WORDS = 4 };

typedef struct {
    pippin_csv_record record;
    size_t ahead, filled;
    bool known;      /* A cell is a name that headers have and data seldom does. */
    bool like_names; /* Every cell could be a column's name. */
    bool comment, after_blank;
} shape;

typedef struct {
    char delimiter;
    shape rows[SAMPLE_ROWS];
    size_t count, header, fitting;
    bool doubtful;
} reading;

static bool is_known(const char *cell, size_t size, const char *wanted) {
    static const char *const names[] = {"id", "state", "text", "message", "body", "content", "comment", "review"};
    if (wanted) return strlen(wanted) == size && !strncasecmp(cell, wanted, size);
    for (size_t i = 0; i < PIPPIN_COUNT(names); i++)
        if (strlen(names[i]) == size && !strncasecmp(cell, names[i], size)) return true;
    return size > 3 && !strncasecmp(cell + size - 3, "_id", 3) && strcspn(cell, " ,;\t|") >= size;
}

static bool is_like_name(const char *cell, size_t size) {
    size_t words = 1, letters = 0, digits = 0;
    for (size_t i = 0; i < size; i++) {
        words += cell[i] == ' ';
        digits += isdigit((uint8_t)cell[i]) != 0;
        letters += isalpha((uint8_t)cell[i]) || (uint8_t)cell[i] >= 0x80 || cell[i] == '#';
    }
    bool sentence = words > 2 && strchr(".!?", cell[size - 1]);
    return size <= MAX_NAME_BYTES && words <= MAX_NAME_WORDS && letters >= digits && letters && !sentence;
}

static void describe(shape *row, const char *cell, const char *wanted) {
    row->like_names = !row->record.fault;
    row->comment = cell[0] == '#' && cell[1];
    for (size_t i = 0; i < row->record.width; i++, cell += strlen(cell) + 1) {
        const char *text = cell;
        size_t size = strlen(cell);
        pippin_csv_trim(&text, &size);
        if (!size) continue;
        row->filled++;
        row->known |= is_known(text, size, wanted);
        row->like_names &= is_like_name(text, size);
    }
}

static pippin_status sample(pippin_lines *lines, const char *wanted, reading *r, pippin_error *err) {
    pippin_csv csv = {r->delimiter};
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
        describe(&row, pippin_buffer_text(&csv.cells), wanted);
        r->rows[r->count++] = row;
    }
    pippin_buffer_free(&csv.cells);
    return status;
}

static size_t usual_width(const reading *r) {
    size_t usual = 0, most = 0;
    for (size_t i = 0; i < r->count; i++) {
        size_t width = r->rows[i].record.width, times = 0;
        for (size_t j = 0; j < r->count; j++) times += r->rows[j].record.width == width;
        if (times > most || (times == most && width > usual)) usual = width, most = times;
    }
    return usual;
}

static void count_fitting(reading *r) {
    const pippin_csv_record *header = &r->rows[r->header].record;
    for (size_t i = r->header + 1; i < r->count; i++) {
        const pippin_csv_record *row = &r->rows[i].record;
        r->fitting += !row->fault && row->width <= header->width && row->count >= header->width && row->count > 1;
    }
}

static bool could_be_header(const shape *row, size_t usual) {
    return row->record.width >= usual && row->filled >= pippin_min(usual, 2) && !row->comment;
}

static void choose_header(reading *r, bool name_given) {
    size_t usual = usual_width(r), limit = pippin_min(r->count, MAX_TITLE_ROWS), wide = 0, known = 0;
    while (wide < limit && !could_be_header(&r->rows[wide], usual)) wide++;
    while (known < limit && !(r->rows[known].known && r->rows[known].record.width >= pippin_min(usual, 2))) known++;
    if (known < limit) {
        r->header = known;
        /* The known name may be a value, under a header of unknown ones. */
        r->doubtful = !name_given && wide < known && r->rows[wide].like_names && !r->rows[known].after_blank &&
                      r->rows[wide].filled >= r->rows[known].filled;
        return;
    }
    r->header = wide < limit ? wide : 0;
    const shape *row = &r->rows[r->header], *above = r->header ? row - 1 : NULL;
    bool set_apart = !above || row->after_blank || above->comment || above->record.count >= row->record.width ||
                     (above->filled == 1 && row->filled > 2);
    bool like_title = r->header + 2 < r->count && row[1].after_blank && row[1].like_names && !row[2].after_blank;
    r->doubtful = !row->like_names || !set_apart || like_title;
}

/* 0 for a reading that explains nothing. */
static int rank(const reading *r) {
    const shape *header = &r->rows[r->header];
    if (!r->count) return 0;
    if (!r->delimiter) return header->known ? 3 : 1;
    if (header->record.count < 2) return 0;
    if (header->known) return 4;
    return !r->header || r->fitting * 2 > r->count - r->header - 1 ? 2 : 0;
}

static pippin_status read_as(pippin_lines *lines, const pippin_table_options *options, reading *r, pippin_error *err) {
    PIPPIN_TRY(sample(lines, options->column, r, err));
    if (!r->count) return PIPPIN_OK;
    if (!options->header_line) choose_header(r, options->column);
    count_fitting(r);
    return PIPPIN_OK;
}

static pippin_status choose_reading(pippin_lines *lines, const pippin_table_options *options, reading *best,
                                    pippin_error *err) {
    static const char delimiters[] = {0, '\t', ',', ';', '|'};
    char rival = 0;
    for (size_t i = 0; i < PIPPIN_COUNT(delimiters); i++) {
        reading r = {delimiters[i]};
        PIPPIN_TRY(read_as(lines, options, &r, err));
        if (i && (!rank(&r) || rank(&r) < rank(best))) continue;
        if (!i || rank(&r) > rank(best) || r.fitting > best->fitting)
            *best = r, rival = 0;
        else if (r.fitting == best->fitting && best->delimiter != '\t') /* A tab is hardly ever part of a cell. */
            rival = r.delimiter;
    }
    if (!rival) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "both '%c' and '%c' could be the delimiter; give --delimiter",
                       best->delimiter, rival);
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
    reading best = {(char)(given > 0 ? given : 0)};
    PIPPIN_TRY(given ? read_as(lines, options, &best, err) : choose_reading(lines, options, &best, err));
    if (!best.count) return pippin_fail(err, PIPPIN_ERR_FORMAT, "there are no rows");
    const shape *header = &best.rows[best.header];
    unsigned long long number = header->record.number;
    if (header->record.fault && options->header_line != PIPPIN_TABLE_NO_HEADER)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "line %llu: %s", number, header->record.fault);
    if (best.doubtful)
        return pippin_fail(err, PIPPIN_ERR_FORMAT,
                           "cannot tell whether line %llu is the header; give --header-line, or --no-header", number);
    if (best.header)
        pippin_lines_notice(lines, "the header is line %llu; what is above it is skipped (see --header-line)", number);
    pippin_lines_drop(lines, header->ahead);
    *delimiter = best.delimiter;
    return PIPPIN_OK;
}
