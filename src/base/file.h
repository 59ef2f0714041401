/* Files and paths. Every message starts with the path. */
#ifndef PIPPIN_BASE_FILE_H
#define PIPPIN_BASE_FILE_H

#include "base/arena.h"
#include "base/mapping.h"

/* Starts the name of a stage (stage.h). A link into one that leads nowhere stands for a missing entry, here too. */
#define PIPPIN_STAGE_PREFIX ".pippin-partial-"

pippin_status pippin_fail_errno(const char *path, pippin_error *err); /* "<path>: <strerror(errno)>" */

pippin_status pippin_make_folders(const char *path, pippin_error *err);
pippin_status pippin_make_parent(const char *path, pippin_error *err); /* The folders that `path` lies in. */
void pippin_remove_tree(const char *path);                             /* As far as possible; links are not followed. */

/* The names in a folder, but for "." and "..", sorted bytewise. */
pippin_status pippin_list_folder(pippin_arena *arena, const char *path, const char ***names, size_t *count,
                                 pippin_error *err);
/* Everything under a folder that is no folder itself, as paths that start with `path` and a slash, sorted bytewise. */
pippin_status pippin_list_files(pippin_arena *arena, const char *path, const char ***files, size_t *count,
                                pippin_error *err);

bool pippin_is_file(const char *path);
bool pippin_is_folder(const char *path);
bool pippin_folder_has(const char *folder, const char *name); /* An entry of any kind, even a broken link. */
/* Whether a path from a stranger's file is relative and free of "..". Links are allowed: hub caches are made of them.
 */
bool pippin_path_stays_inside(const char *relative);
bool pippin_ends_with(const char *text, const char *suffix);
/* The caller frees these; NULL when out of memory. */
char *pippin_path_join(const char *folder, const char *name);
char *pippin_path_parent(const char *path);
/* The same in an arena. */
const char *pippin_arena_join(pippin_arena *arena, const char *folder, const char *name);
const char *pippin_arena_parent(pippin_arena *arena, const char *path);

#endif
