/* Users' text on a terminal. Control characters are spelled \u001b, which JSON also reads, so none can act. */
#ifndef PIPPIN_CLI_DECISIONS_PRINTABLE_H
#define PIPPIN_CLI_DECISIONS_PRINTABLE_H

#include "base/buffer.h"

void pippin_add_printable(pippin_buffer *out, const char *text, size_t size, bool keep_newlines);
/* One such line on standard error, in place of any progress that is showing there. */
PIPPIN_PRINTF(1) void pippin_note_printable(const char *format, ...);
void pippin_make_printable(pippin_error *err);

#endif
