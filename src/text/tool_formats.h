/* How models spell their calls. The grammar, the parser and the writer of past calls all follow this table:
 *
 *   calls     = mark open call (between call)* close
 *   call      = before_name NAME after_name arguments after_arguments
 *   arguments = a JSON object, or with `after_key`: (argument (separator argument)*)?
 *   argument  = before_key KEY after_key VALUE after_value */
#ifndef PIPPIN_TEXT_TOOL_FORMATS_H
#define PIPPIN_TEXT_TOOL_FORMATS_H

#include "base/json.h"

#define PIPPIN_CALL_ID "\x01" /* Stands for a call's id, of so many letters and digits. */
enum { PIPPIN_CALL_ID_SIZE = 9 };
#define PIPPIN_CDATA_OPEN "<![CDATA["
#define PIPPIN_CDATA_CLOSE "]]>"

typedef struct {
    const char *mark; /* Ends the text. If it is empty, only a whole answer can be a call. */
    const char *open, *close;
    const char *between; /* NULL: there is one call at most. */
    const char *before_name, *after_name, *after_arguments;
    const char *before_key, *after_key, *after_value, *separator;
    /* With `after_value`, a VALUE that is a string is bare. With `quote`, strings stand between two of it and have no
     * escapes, and keys are bare. With neither, a VALUE is a Python literal. */
    const char *quote;
    bool cdata;       /* A bare string may be wrapped in CDATA. */
    const char *hint; /* Gives the format away in the prompt of a template that does not write calls. */
} pippin_tool_format;

/* The first serves templates that know nothing of tools. */
extern const pippin_tool_format pippin_tool_formats[];
extern const size_t pippin_tool_format_count;

/* Whether an empty list says that no call is needed. */
static inline bool pippin_tool_format_is_list(const pippin_tool_format *format) { return *format->open == '['; }

#endif
