#include "tables/lines.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/encoding.h"
#include "base/utf8.h"

enum { MARK_BYTES = 4, REPLACEMENT = 0xfffd, DOS_END_MARK = 0x1a };
/* Western text has few letters outside ASCII in a row; Cyrillic, Greek and East Asian code pages have little else. */
enum { FOREIGN_RUN = 4 };

void pippin_lines_notice(const pippin_lines *lines, const char *format, ...) {
    if (!lines->source.notice) return;
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    lines->source.notice(lines->source.context, text);
}

static size_t available(const pippin_lines *lines) { return lines->block_size - lines->block_at; }

static pippin_status fill(pippin_lines *lines, size_t wanted, pippin_error *err) {
    while (available(lines) < wanted && !lines->ended) {
        size_t kept = available(lines), size = 0;
        memmove(lines->block, lines->block + lines->block_at, kept);
        lines->block_at = 0;
        lines->block_size = kept;
        PIPPIN_TRY(
            lines->source.read(lines->source.context, lines->block + kept, sizeof lines->block - kept, &size, err));
        lines->block_size += size;
        lines->ended = !size;
    }
    return PIPPIN_OK;
}

static bool opens_with(const pippin_lines *lines, const char *mark, size_t size) {
    return lines->block_size >= size && !memcmp(lines->block, mark, size);
}

/* How many bytes the encoding is guessed from: the first line's, however they arrive. */
static pippin_status fill_sample(pippin_lines *lines, size_t *size, pippin_error *err) {
    enum { SAMPLE_BYTES = 256 };
    for (*size = 0; *size < SAMPLE_BYTES; ++*size) {
        PIPPIN_TRY(fill(lines, *size + 1, err));
        if (*size == lines->block_size || lines->block[*size] == '\n' || lines->block[*size] == '\r') break;
    }
    *size = pippin_min(pippin_max(*size, MARK_BYTES), lines->block_size) & ~(size_t)1;
    return PIPPIN_OK;
}

static pippin_status start(pippin_lines *lines, pippin_error *err) {
    static const struct {
        char mark[MARK_BYTES + 1];
        const char *cause;
    } others[] = {
        {"PK\3\4", "a workbook or another zip file; save the sheet as CSV"},
        {"\xd0\xcf\x11\xe0", "an Excel workbook; save the sheet as CSV"},
        {"PAR1", "a Parquet file; export it as JSON Lines or CSV"},
        {"\xff\xfe\0\0", "UTF-32; save it as UTF-8"},
        {"\0\0\xfe\xff", "UTF-32; save it as UTF-8"},
    };
    PIPPIN_TRY(fill(lines, MARK_BYTES, err));
    for (size_t i = 0; i < PIPPIN_COUNT(others); i++)
        if (opens_with(lines, others[i].mark, MARK_BYTES))
            return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "this is %s", others[i].cause);
    if (opens_with(lines, "\x1f\x8b", 2))
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "this is a gzip file; pipe it through `gzip -dc`");
    size_t sample;
    PIPPIN_TRY(fill_sample(lines, &sample, err));
    lines->started = true;
    if (lines->encoding == PIPPIN_ENCODING_AUTO && pippin_is_utf16(lines->block, sample)) {
        bool big = opens_with(lines, "\xfe\xff", 2) || !lines->block[0];
        lines->encoding = big ? PIPPIN_ENCODING_UTF16BE : PIPPIN_ENCODING_UTF16LE;
    }
    return PIPPIN_OK;
}

static size_t unit_size(const pippin_lines *lines) {
    return lines->encoding == PIPPIN_ENCODING_UTF16LE || lines->encoding == PIPPIN_ENCODING_UTF16BE ? 2 : 1;
}

static uint32_t unit_at(const pippin_lines *lines, const char *at) {
    if (unit_size(lines) == 1) return (uint8_t)*at;
    bool big = lines->encoding == PIPPIN_ENCODING_UTF16BE;
    return (uint32_t)(uint8_t)at[!big] << 8 | (uint8_t)at[big];
}

static void advance(pippin_lines *lines, size_t size) {
    lines->block_at += size;
    lines->offset += size;
}

/* Gathers the next line's bytes in `raw`. Of a line that is too long, none are kept. */
static pippin_status read_raw(pippin_lines *lines, pippin_line *line, bool *found, pippin_error *err) {
    size_t unit = unit_size(lines);
    pippin_buffer_truncate(&lines->raw, 0);
    for (*found = false;;) {
        PIPPIN_TRY(fill(lines, unit, err));
        const char *from = lines->block + lines->block_at;
        size_t room = available(lines) / unit * unit, size = 0;
        if (!room) {
            if (available(lines)) line->fault = "the UTF-16 text is cut off", *found = true;
            advance(lines, available(lines));
            return PIPPIN_OK;
        }
        bool rest_of_crlf = lines->after_cr && unit_at(lines, from) == '\n';
        lines->after_cr = false;
        if (rest_of_crlf) {
            advance(lines, unit);
            continue;
        }
        *found = true;
        while (size < room && unit_at(lines, from + size) != '\n' && unit_at(lines, from + size) != '\r') size += unit;
        if (lines->raw.size + size > PIPPIN_TABLE_MAX_ROW_BYTES) {
            line->fault = "the row is longer than 16 MiB";
            pippin_buffer_truncate(&lines->raw, 0);
        }
        if (!line->fault) pippin_buffer_add(&lines->raw, from, size);
        advance(lines, size);
        if (size == room) continue;
        lines->after_cr = unit_at(lines, from + size) == '\r';
        advance(lines, unit);
        return PIPPIN_OK;
    }
}

static void add_code(pippin_buffer *out, uint32_t code) {
    char bytes[4];
    pippin_buffer_add(out, bytes, pippin_utf8_encode(code, bytes));
}

static const char *decode_utf16(pippin_lines *lines) {
    const char *fault = NULL;
    for (size_t at = 0; at < lines->raw.size; at += 2) {
        uint32_t code = unit_at(lines, lines->raw.data + at);
        uint32_t low = at + 2 < lines->raw.size ? unit_at(lines, lines->raw.data + at + 2) : 0;
        if (code >> 10 == 0xd800 >> 10 && low >> 10 == 0xdc00 >> 10) {
            code = 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00);
            at += 2;
        } else if (code >= 0xd800 && code < 0xe000) {
            code = REPLACEMENT;
            fault = "the text is not valid UTF-16";
        }
        add_code(&lines->decoded, code);
    }
    return fault;
}

/* False when the bytes are unlikely to be Windows-1252. */
static bool decode_1252(pippin_lines *lines) {
    static const uint16_t from_0x80[32] = {0x20ac, 0,      0x201a, 0x192,  0x201e, 0x2026, 0x2020, 0x2021,
                                           0x2c6,  0x2030, 0x160,  0x2039, 0x152,  0,      0x17d,  0,
                                           0,      0x2018, 0x2019, 0x201c, 0x201d, 0x2022, 0x2013, 0x2014,
                                           0x2dc,  0x2122, 0x161,  0x203a, 0x153,  0,      0x17e,  0x178};
    bool likely = true;
    for (size_t at = 0, run = 0; at < lines->raw.size; at++) {
        uint8_t byte = (uint8_t)lines->raw.data[at];
        uint32_t code = byte >= 0x80 && byte < 0xa0 ? from_0x80[byte - 0x80] : byte;
        run = byte < 0x80 ? 0 : run + (byte >= 0xc0);
        if (run >= FOREIGN_RUN || (byte && !code)) likely = false;
        add_code(&lines->decoded, code ? code : byte);
    }
    return likely;
}

/* Without a mark or an option, the first line that is not ASCII decides between UTF-8 and Windows-1252. */
static const char *decode(pippin_lines *lines) {
    if (unit_size(lines) == 2) return decode_utf16(lines);
    if (lines->encoding == PIPPIN_ENCODING_WINDOWS_1252) {
        decode_1252(lines);
        return NULL;
    }
    const char *raw = pippin_buffer_text(&lines->raw);
    size_t size = lines->raw.size, valid = pippin_utf8_valid_prefix(raw, size), ascii = 0;
    while (ascii < valid && (uint8_t)raw[ascii] < 0x80) ascii++;
    if (valid == size) {
        pippin_buffer_add(&lines->decoded, raw, size);
        if (ascii == size) return NULL;
        if (lines->saw_1252) return "this line reads as UTF-8, but an earlier one as Windows-1252; see --encoding";
        lines->saw_utf8 = true;
        return NULL;
    }
    bool likely = decode_1252(lines); /* Even a faulty line's quotes and delimiters count. */
    if (lines->encoding == PIPPIN_ENCODING_UTF8 || lines->saw_utf8 || (ascii < valid && !lines->saw_1252))
        return "the text is not valid UTF-8; see --encoding";
    if (!likely) return "the text is not UTF-8, and does not look like Windows-1252; save it as UTF-8";
    if (!lines->saw_1252)
        pippin_lines_notice(lines, "line %llu is not UTF-8, so the text is read as Windows-1252 (see --encoding)",
                            (unsigned long long)lines->number);
    lines->saw_1252 = true;
    return NULL;
}

static pippin_status hold_next(pippin_lines *lines, bool *found, pippin_error *err) {
    pippin_line line = {0};
    if (!lines->started) PIPPIN_TRY(start(lines, err));
    PIPPIN_TRY(read_raw(lines, &line, found, err));
    PIPPIN_TRY(pippin_buffer_status(&lines->raw, err));
    if (!*found) return PIPPIN_OK;
    line.number = ++lines->number;
    line.end = lines->offset;
    pippin_buffer_truncate(&lines->decoded, 0);
    const char *fault = decode(lines), *text = pippin_buffer_text(&lines->decoded);
    PIPPIN_TRY(pippin_buffer_status(&lines->decoded, err));
    line.size = lines->decoded.size;
    /* On any line, since files get joined end to end. */
    while (!strncmp(text, "\xef\xbb\xbf", 3)) text += 3, line.size -= 3;
    if (line.size == 1 && *text == DOS_END_MARK) line.size = 0;
    if (memchr(text, 0, line.size)) fault = "the text holds a NUL byte; see --encoding";
    if (!line.fault) line.fault = fault;

    if (!pippin_buffer_reserve(&lines->held, sizeof line)) return pippin_fail_nomem(err);
    char *copy = calloc(line.size + 1, 1);
    if (!copy) return pippin_fail_nomem(err);
    line.text = memcpy(copy, text, line.size);
    pippin_buffer_add(&lines->held, &line, sizeof line);
    return PIPPIN_OK; // NOLINT(clang-analyzer-unix.Malloc): `held` owns the copy.
}

static pippin_line *held_lines(const pippin_lines *lines) { return (pippin_line *)(void *)lines->held.data; }
static size_t held_count(const pippin_lines *lines) { return lines->held.size / sizeof(pippin_line) - lines->first; }

pippin_status pippin_lines_peek(pippin_lines *lines, size_t ahead, pippin_line *out, pippin_error *err) {
    *out = (pippin_line){0};
    for (bool found = true; found && held_count(lines) <= ahead;) PIPPIN_TRY(hold_next(lines, &found, err));
    if (ahead < held_count(lines)) *out = held_lines(lines)[lines->first + ahead];
    return PIPPIN_OK;
}

void pippin_lines_drop(pippin_lines *lines, size_t count) {
    if (!count) return;
    while (count--) free((char *)held_lines(lines)[lines->first++].text);
    size_t left = held_count(lines);
    if (left > lines->first) return; /* Moving waits until it has been paid for. */
    memmove(held_lines(lines), held_lines(lines) + lines->first, left * sizeof(pippin_line));
    pippin_buffer_truncate(&lines->held, left * sizeof(pippin_line));
    lines->first = 0;
}

void pippin_lines_free(pippin_lines *lines) {
    pippin_lines_drop(lines, held_count(lines));
    pippin_buffer_free(&lines->raw);
    pippin_buffer_free(&lines->decoded);
    pippin_buffer_free(&lines->held);
}
