/* A stream of bytes as lines of valid UTF-8, with look-ahead. Nothing is read before it is asked for, so a program
 * that writes one line and waits gets its answer. */
#ifndef PIPPIN_CLI_TABLES_LINES_H
#define PIPPIN_CLI_TABLES_LINES_H

#include <stdint.h>

#include "base/encoding.h"

enum { PIPPIN_TABLE_MAX_ROW_BYTES = 16 << 20, PIPPIN_TABLE_MAX_ROW_LINES = 1 << 20 };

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
    uint64_t number, end; /* `end` is about how many bytes of the stream lie before the next line. */
    const char *fault;    /* Why the text is not what was meant, or NULL. */
} pippin_line;

typedef struct {
    pippin_table_source source;
    pippin_transcoder transcoder;

    pippin_buffer block; /* Transcoded, and taken up to `block_at`. */
    size_t block_at;
    uint64_t read_bytes, transcoded_bytes, offset, number;
    bool ended, after_cr;
    bool in_line, too_long;   /* Of `text`, which a failed read leaves for the next try. */
    pippin_buffer text, held; /* `held` is an array of pippin_line, which own their text. */
    size_t first;
} pippin_lines;

/* `lines` is zeroed, and must be freed whatever the result. A NULL `encoding` is UTF-8. */
pippin_status pippin_lines_open(pippin_lines *lines, pippin_table_source source, const char *encoding,
                                pippin_error *err);
/* The line `ahead` places from the next. Its text lasts until it is dropped. LF, CRLF and CR each end a line. */
pippin_status pippin_lines_peek(pippin_lines *lines, size_t ahead, pippin_line *out, pippin_error *err);
void pippin_lines_drop(pippin_lines *lines, size_t count); /* They must have been peeked. */
void pippin_lines_free(pippin_lines *lines);

PIPPIN_PRINTF(2) void pippin_lines_notice(const pippin_lines *lines, const char *format, ...);

#endif
