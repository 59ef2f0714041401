/* Keeps control codes from the terminal. A model's words, a package's names and a server's messages all pass through
 * stdout or stderr, so those streams spell control codes out, and no command has to remember to. */
#ifndef PIPPIN_CLI_SCREEN_H
#define PIPPIN_CLI_SCREEN_H

#include <stdio.h>

#include "base/buffer.h"

#define PIPPIN_CLEAR_LINE "\r\033[K"

/* Guards stderr, and stdout if it is a terminal. Call it before anything is printed. */
void pippin_screen_guard(void);
/* Guards stdout wherever it leads: a report for a person may reach the terminal through `head` or `tee`. */
void pippin_screen_guard_report(void);

/* The unguarded stream behind stdout or stderr, for its descriptor or for a line editor. */
FILE *pippin_screen_raw(FILE *stream);
/* Sends one of pippin's own control sequences, if `stream` leads to a terminal. */
void pippin_screen_control(FILE *stream, const char *sequence);

void pippin_add_printable(pippin_buffer *out, const char *text, size_t size, bool keep_newlines);
/* One such line on standard error, in place of any progress that is showing there. */
PIPPIN_PRINTF(1) void pippin_note_printable(const char *format, ...);
void pippin_make_printable(pippin_error *err);

#endif
