/* A YAML file's first document, as JSON. Every scalar is a string, and an alias is null. */
#ifndef PIPPIN_FORMATS_YAML_H
#define PIPPIN_FORMATS_YAML_H

#include "base/json.h"

/* The result lives in `arena`. Messages start with the path. */
pippin_status pippin_yaml_read_file(pippin_arena *arena, const char *path, const pippin_json **out, pippin_error *err);
/* The same for what a Markdown file holds between two lines of "---" at its top. */
pippin_status pippin_yaml_read_front_matter(pippin_arena *arena, const char *path, const pippin_json **out,
                                            pippin_error *err);

#endif
