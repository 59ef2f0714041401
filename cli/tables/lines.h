/* A stream of bytes as lines of valid UTF-8, with look-ahead. Nothing is read before it is asked for, so a program
 * that writes one line and waits gets its answer. */
#ifndef PIPPIN_CLI_TABLES_LINES_H
#define PIPPIN_CLI_TABLES_LINES_H

#include <stdint.h>

#include "base/buffer.h"

enum { PIPPIN_TABLE_MAX_ROW_BYTES = 16 << 20, PIPPIN_TABLE_MAX_ROW_LINES = 1 << 20 };

typedef enum {
    PIPPIN_ENCODING_AUTO,
    PIPPIN_ENCODING_UTF8,
    PIPPIN_ENCODING_UTF16LE,
    PIPPIN_ENCODING_UTF16BE,
    PIPPIN_ENCODING_WINDOWS_1252
} pippin_encoding;

typedef struct {
    /* Gives at least one byte, or none at the end. */
    pippin_status (*read)(void *context, char *data, size_t capacity, size_t *size, pippin_error *err);
    /* Told of every guess and of whatever is skipped. May be NULL. */
    void (*notice)(void *context, const char *text);
    void *context;
} pippin_table_source;

typedef struct {
    const char *text; /* Without its ending, and followed by a NUL. NULL past the last line. */
    size_t size;
    uint64_t number, end; /* `end` is an offset in the stream. */
    const char *fault;    /* Why the text is not what was meant, or NULL. */
} pippin_line;

/* The caller sets the first two, and zeroes the rest. */
typedef struct {
    pippin_table_source source;
    pippin_encoding encoding;

    char block[1 << 14];
    size_t block_at, block_size;
    uint64_t offset, number;
    bool started, ended, after_cr, saw_utf8, saw_1252;
    pippin_buffer raw, decoded, held; /* `held` is an array of pippin_line, which own their text. */
    size_t first;
} pippin_lines;

/* The line `ahead` places from the next. Its text lasts until it is dropped. LF, CRLF and CR each end a line. */
pippin_status pippin_lines_peek(pippin_lines *lines, size_t ahead, pippin_line *out, pippin_error *err);
void pippin_lines_drop(pippin_lines *lines, size_t count); /* They must have been peeked. */
void pippin_lines_free(pippin_lines *lines);

PIPPIN_PRINTF(2) void pippin_lines_notice(const pippin_lines *lines, const char *format, ...);

#endif
