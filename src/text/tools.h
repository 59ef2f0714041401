/* The tools on offer, and what a chat template can do with them. */
#ifndef PIPPIN_TEXT_TOOLS_H
#define PIPPIN_TEXT_TOOLS_H

#include "pippin/tools.h"
#include "text/tool_formats.h"

typedef struct {
    const char *name;
    const pippin_json *parameters; /* A JSON Schema; NULL takes no arguments. */
} pippin_tool;

struct pippin_tools {
    pippin_arena arena;
    const pippin_tokenizer *tokenizer;
    const pippin_json *list; /* As it was given. */
    pippin_tool *items;
    size_t count;

    const pippin_tool_format *format;
    const char *variable; /* Through which the template takes the list. NULL: a message describes the tools. */
    bool writes_calls, writes_results, writes_system;
};

/* Fills in the list and its items. */
pippin_status pippin_tools_read(pippin_tools *tools, const pippin_json *list, pippin_error *err);
const pippin_tool *pippin_tools_find(const pippin_tools *tools, const char *name, size_t size); /* NULL if none. */

/* A bit for each pippin_json_kind that may fit a part of the schema `root`. */
unsigned pippin_schema_kinds(const pippin_json *root, const pippin_json *part);

#endif
