#include "tables/lines.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/utf8.h"

enum { BLOCK_BYTES = 1 << 14, MARK_BYTES = 4, DOS_END_MARK = 0x1a };

void pippin_lines_notice(const pippin_lines *lines, const char *format, ...) {
    if (!lines->source.notice) return;
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    lines->source.notice(lines->source.context, text);
}

static pippin_status read_block(pippin_lines *lines, char *data, size_t *size, pippin_error *err) {
    size_t more = 0;
    PIPPIN_TRY(lines->source.read(lines->source.context, data + *size, BLOCK_BYTES - *size, &more, err));
    size_t before = lines->block.size;
    pippin_transcode(&lines->transcoder, data + *size, more, &lines->block);
    *size += more;
    lines->read_bytes += more;
    lines->transcoded_bytes += lines->block.size - before;
    lines->ended = !more || lines->transcoder.broken;
    return pippin_buffer_status(&lines->block, err);
}

pippin_status pippin_lines_open(pippin_lines *lines, pippin_table_source source, const char *encoding,
                                pippin_error *err) {
    static const struct {
        const char *mark, *cause;
    } others[] = {
        {"PK\3\4", "a workbook or another zip file; save the sheet as CSV"},
        {"\xd0\xcf\x11\xe0", "an Excel workbook; save the sheet as CSV"},
        {"PAR1", "a Parquet file; export it as JSON Lines or CSV"},
        {"\x1f\x8b", "a gzip file; pipe it through `gzip -dc`"},
    };
    lines->source = source;
    PIPPIN_TRY(pippin_transcoder_open(&lines->transcoder, (pippin_encoding){encoding, "--encoding"}, err));
    char data[BLOCK_BYTES];
    size_t size = 0;
    while (size < MARK_BYTES && !lines->ended) PIPPIN_TRY(read_block(lines, data, &size, err));
    for (size_t i = 0; i < PIPPIN_COUNT(others); i++)
        if (size >= strlen(others[i].mark) && !memcmp(data, others[i].mark, strlen(others[i].mark)))
            return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "this is %s", others[i].cause);
    return PIPPIN_OK;
}

/* Leaves something to take in the block, unless the stream has ended. */
static pippin_status fill(pippin_lines *lines, pippin_error *err) {
    while (lines->block_at == lines->block.size && !lines->ended) {
        char data[BLOCK_BYTES];
        pippin_buffer_truncate(&lines->block, lines->block_at = 0);
        PIPPIN_TRY(read_block(lines, data, &(size_t){0}, err));
    }
    if (lines->block_at < lines->block.size || !lines->transcoder.broken) return PIPPIN_OK;
    return pippin_fail_encoding(lines->transcoder.encoding, lines->number + 1, err);
}

static void advance(pippin_lines *lines, size_t size) {
    lines->block_at += size;
    lines->offset += size;
}

/* Gathers the next line in `text`. Of a line that is too long, nothing is kept. */
static pippin_status gather(pippin_lines *lines, pippin_error *err) {
    if (!lines->in_line) pippin_buffer_truncate(&lines->text, 0);
    for (;;) {
        PIPPIN_TRY(fill(lines, err));
        size_t room = lines->block.size - lines->block_at, size = 0;
        if (!room) return PIPPIN_OK;
        const char *from = lines->block.data + lines->block_at;
        bool rest_of_crlf = lines->after_cr && *from == '\n';
        lines->after_cr = false;
        if (rest_of_crlf) {
            advance(lines, 1);
            continue;
        }
        lines->in_line = true;
        while (size < room && from[size] != '\n' && from[size] != '\r') size++;
        if (lines->text.size + size > PIPPIN_TABLE_MAX_ROW_BYTES) {
            lines->too_long = true;
            pippin_buffer_truncate(&lines->text, 0);
        }
        if (!lines->too_long) pippin_buffer_add(&lines->text, from, size);
        advance(lines, size);
        if (size == room) continue;
        lines->after_cr = from[size] == '\r';
        advance(lines, 1);
        return PIPPIN_OK;
    }
}

static pippin_status hold_next(pippin_lines *lines, bool *found, pippin_error *err) {
    PIPPIN_TRY(gather(lines, err));
    PIPPIN_TRY(pippin_buffer_status(&lines->text, err));
    pippin_line line = {.fault = lines->too_long ? "the row is longer than 16 MiB" : NULL};
    *found = lines->in_line;
    lines->in_line = lines->too_long = false;
    if (!*found) return PIPPIN_OK;
    line.number = ++lines->number;
    line.end = (uint64_t)((double)lines->offset / (double)lines->transcoded_bytes * (double)lines->read_bytes);
    const char *text = pippin_buffer_text(&lines->text);
    line.size = lines->text.size;
    for (size_t at = 0, length; at < line.size; at += pippin_max(length, 1)) {
        uint32_t code;
        length = pippin_utf8_decode(text + at, line.size - at, &code);
        if (length && code) continue;
        if (line.number == 1) return pippin_fail_encoding(lines->transcoder.encoding, 1, err);
        line.fault = "the text is not UTF-8, or holds a NUL; name its encoding with --encoding, such as windows-1252";
        lines->text.data[at] = '?'; /* The line's quotes and delimiters still count. */
    }
    /* On any line, since files get joined end to end. */
    while (!strncmp(text, "\xef\xbb\xbf", 3)) text += 3, line.size -= 3;
    if (line.size == 1 && *text == DOS_END_MARK) line.size = 0;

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
    pippin_transcoder_close(&lines->transcoder);
    pippin_buffer_free(&lines->block);
    pippin_buffer_free(&lines->text);
    pippin_buffer_free(&lines->held);
}
