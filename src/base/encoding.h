/* Text as people save it: UTF-8 with or without a byte-order mark, or UTF-16 in either byte order. */
#ifndef PIPPIN_BASE_ENCODING_H
#define PIPPIN_BASE_ENCODING_H

#include "base/buffer.h"

/* Whether the bytes start with UTF-16's mark, or lack one but have NULs where UTF-16 puts them in ASCII text. */
bool pippin_is_utf16(const void *data, size_t size);
bool pippin_is_wide_text(const void *data, size_t size); /* That, or UTF-32 with its mark. */
/* Appends valid UTF-8 without a mark to `out`. PIPPIN_ERR_FORMAT says where the bytes stop being text. */
pippin_status pippin_decode_text(const void *data, size_t size, pippin_buffer *out, pippin_error *err);
/* The same for a regular file. Messages start with the path. */
pippin_status pippin_read_text_file(const char *path, pippin_buffer *out, pippin_error *err);

#endif
