/* The string formats of JSON Schema. */
#ifndef PIPPIN_GRAMMAR_SCHEMA_FORMATS_H
#define PIPPIN_GRAMMAR_SCHEMA_FORMATS_H

/* A pattern for the whole string, "" for a format that cannot be enforced, or NULL for one that the standard lacks. */
const char *pippin_format_pattern(const char *name);

#endif
