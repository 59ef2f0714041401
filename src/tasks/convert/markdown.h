/* Strangers' text in Markdown and its front matter, spelled so that it shows as it is and never becomes markup. */
#ifndef PIPPIN_TASKS_CONVERT_MARKDOWN_H
#define PIPPIN_TASKS_CONVERT_MARKDOWN_H

#include "base/buffer.h"

/* These two stay on their line, with U+FFFD for a control character. */
void pippin_markdown_text(pippin_buffer *out, const char *text);
void pippin_markdown_cell_code(pippin_buffer *out, const char *text); /* For a table, where a bar needs escaping. */
/* A paragraph of its own. */
void pippin_markdown_block(pippin_buffer *out, const char *language, const char *text);
/* A string for YAML 1.1 and 1.2 alike. `text` is valid UTF-8. */
void pippin_yaml_string(pippin_buffer *out, const char *text);

#endif
