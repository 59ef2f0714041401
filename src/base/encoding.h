/* Bytes as text. They are UTF-8, with or without a byte-order mark, unless the user names another encoding. */
#ifndef PIPPIN_BASE_ENCODING_H
#define PIPPIN_BASE_ENCODING_H

#include <iconv.h>

#include "base/buffer.h"

typedef struct {
    const char *name;   /* Any that iconv knows. NULL is UTF-8. */
    const char *option; /* Such as "--encoding", for messages. NULL where the user has no choice. */
} pippin_encoding;

/* Converts a stream to UTF-8, a piece at a time. Without a name it only copies, so the caller checks the result. */
typedef struct {
    pippin_encoding encoding;
    iconv_t converter;
    pippin_buffer pending; /* A character that the last piece cut off. */
    bool broken;           /* The output stopped at bytes that are not in the encoding. */
} pippin_transcoder;

pippin_status pippin_transcoder_open(pippin_transcoder *transcoder, pippin_encoding encoding, pippin_error *err);
/* A `size` of 0 ends the stream. Running out of memory shows in `out`. */
void pippin_transcode(pippin_transcoder *transcoder, const void *data, size_t size, pippin_buffer *out);
void pippin_transcoder_close(pippin_transcoder *transcoder); /* Accepts a zeroed one. */

/* Says that a line is not in the encoding, and what to do. */
pippin_status pippin_fail_encoding(pippin_encoding encoding, size_t line, pippin_error *err);

/* Fills the empty `out` with valid UTF-8, without a mark. Unless `exact`, CRLF and CR become LF, and a NUL is refused:
 * it is what the wider encodings look like to UTF-8. */
pippin_status pippin_decode_text(pippin_encoding encoding, bool exact, const void *data, size_t size,
                                 pippin_buffer *out, pippin_error *err);
/* The same, not exact, for a regular file. Messages start with the path. */
pippin_status pippin_read_encoded_file(const char *path, pippin_encoding encoding, pippin_buffer *out,
                                       pippin_error *err);
static inline pippin_status pippin_read_text_file(const char *path, pippin_buffer *out, pippin_error *err) {
    return pippin_read_encoded_file(path, (pippin_encoding){0}, out, err);
}

#endif
