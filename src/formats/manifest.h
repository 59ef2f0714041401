/* A package's Manifest.json, which says where under Data/ the model file is. */
#ifndef PIPPIN_FORMATS_MANIFEST_H
#define PIPPIN_FORMATS_MANIFEST_H

#include "base/arena.h"

#define PIPPIN_MANIFEST_NAME "Manifest.json"

/* The path of the root model's file, which lies inside `package`. It and the parsed manifest live in `arena`. */
pippin_status pippin_manifest_find_model(pippin_arena *arena, const char *package, const char **out, pippin_error *err);

#endif
