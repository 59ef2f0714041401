/* The lists of files in a release folder: coreml_artifacts.json, and an export report per package under validation/.
 *
 * Ours hold "files": [{"path", "bytes", "sha256"}], with paths from the folder. No standard exists, so the reader takes
 * any nesting in which a SHA-256 stands with a file's name, and paths that start inside the package named around them.
 */
#ifndef PIPPIN_FORMATS_INVENTORY_H
#define PIPPIN_FORMATS_INVENTORY_H

#include "base/json.h"
#include "formats/digest.h"

#define PIPPIN_INVENTORY_NAME "coreml_artifacts.json"
#define PIPPIN_LINKED_NAME "linked" /* In reports, after the parts of a model: all of them together. */
#define PIPPIN_REPORT_FOLDER "validation"

typedef struct {
    const char *path;          /* Of the JSON file; NULL when there is none. */
    const pippin_json *json;   /* All of it. */
    pippin_file_record *files; /* Sorted by path. Paths are relative to the release folder, and stay inside it. */
    size_t count;
} pippin_inventory;

/* The results live in `arena`. A missing file is no failure. `package` is a name in the folder, "X.mlpackage": the
 * inventory's paths that start inside an unnamed package are taken to be its. It may be NULL for the inventory. */
pippin_status pippin_inventory_read(pippin_arena *arena, const char *folder, const char *package, pippin_inventory *out,
                                    pippin_error *err);
/* Finds the report that lists files of `package` (or of a bundle's folder), among those with "export" in their name. */
pippin_status pippin_export_report_read(pippin_arena *arena, const char *folder, const char *package,
                                        pippin_inventory *out, pippin_error *err);
/* "validation/X-<kind>.json" for "X.mlpackage"; NULL when out of memory. */
const char *pippin_report_name(pippin_arena *arena, const char *package, const char *kind);

/* Whether `path` is `entry` or lies under it. */
bool pippin_path_is_under(const char *path, const char *entry);

/* Writes the member "files", after sorting them. */
void pippin_inventory_put_files(pippin_json_writer *json, pippin_file_record *files, size_t count);
/* The text of `old` with `files` added. What it said of them is dropped, and of anything under the `outdated` names,
 * each of which is followed by a NUL. Running out of memory shows in `out`. */
void pippin_inventory_merge(pippin_arena *arena, const pippin_inventory *old, const pippin_file_record *files,
                            size_t count, const pippin_buffer *outdated, pippin_buffer *out);

#endif
