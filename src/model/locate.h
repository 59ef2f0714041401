/* What a path that a user calls a model holds. */
#ifndef PIPPIN_MODEL_LOCATE_H
#define PIPPIN_MODEL_LOCATE_H

#include "base/arena.h"

typedef struct {
    const char *path; /* The package, or the folder of a model in parts or a checkpoint. */
    bool is_package;
} pippin_location;

/* The strings of both results live in `arena`. */
pippin_status pippin_locate_model(pippin_arena *arena, const char *path, pippin_location *out, pippin_error *err);
/* Where the tokenizer and configs for `path` belong: in a folder itself, but beside a package or a file.
 * NULL when out of memory. */
const char *pippin_locate_companions(pippin_arena *arena, const char *path);

/* What a path says of where a model came from. The hub's cache keeps each under models--OWNER--NAME/snapshots/COMMIT.
 */
typedef struct {
    const char *name;                /* The last part of the path, once links are followed. */
    const char *repository, *commit; /* NULL outside the cache. */
    bool is_snapshot;                /* The whole repository, and not a folder in it. */
} pippin_origin;

/* The strings live in `arena`. */
pippin_status pippin_locate_origin(pippin_arena *arena, const char *path, pippin_origin *out, pippin_error *err);

#endif
