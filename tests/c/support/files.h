/* Making damaged copies of files. */
#ifndef PIPPIN_TEST_FILES_H
#define PIPPIN_TEST_FILES_H

#include "base/buffer.h"

/* Appends the file's bytes to `out`. */
void read_scratch_file(const char *folder, const char *name, pippin_buffer *out);
/* Makes the folders in `name` too. */
void write_scratch_file(const char *folder, const char *name, const void *data, size_t size);
void remove_scratch_file(const char *folder, const char *name);
/* Replaces the first or the last `old` in a file, which must hold one. */
void edit_scratch_file(const char *folder, const char *name, const char *old, const char *replacement, bool last);

#endif
