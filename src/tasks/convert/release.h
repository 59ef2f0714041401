/* A release folder. Everything is written in a hidden folder inside it, and renamed into place at the end. */
#ifndef PIPPIN_TASKS_CONVERT_RELEASE_H
#define PIPPIN_TASKS_CONVERT_RELEASE_H

#include "formats/inventory.h"

/* Names are paths from the release folder, and may hold slashes. */
typedef struct {
    pippin_arena arena;
    const char *folder, *stage;
    bool force, made_folder;
    int stage_lock;
    pippin_buffer entries; /* What is to be renamed. */
    pippin_buffer files;   /* Of pippin_file_record: what the inventory is to list. */
} pippin_release;

/* Makes the folder if need be. The caller closes the release whatever the result. */
pippin_status pippin_release_open(pippin_release *release, const char *folder, bool force, pippin_error *err);
/* Removes whatever was not committed. */
void pippin_release_close(pippin_release *release);

/* Where the caller is to make the file or folder `name`, which replaces an older one as a whole. */
pippin_status pippin_release_stage(pippin_release *release, const char *name, const char **path, pippin_error *err);
/* Lists a file that the caller wrote inside the staged folder `name`. */
pippin_status pippin_release_list(pippin_release *release, const char *name, pippin_file_record inner,
                                  pippin_error *err);

/* These refuse at once to replace other content without `force`. */
pippin_status pippin_release_add(pippin_release *release, const char *name, const void *data, size_t size,
                                 pippin_error *err);
pippin_status pippin_release_copy(pippin_release *release, const char *name, const char *from, pippin_error *err);
/* Those of the tokenizer, configs, templates, licence, notice and use-policy files that `source` has. */
pippin_status pippin_release_copy_companions(pippin_release *release, const char *source, pippin_error *err);

/* Writes the member "files" of a report. */
void pippin_release_put_files(pippin_release *release, pippin_json_writer *json);
/* Adds the export report of `package`, merges the inventory, and moves everything into place, or nothing. */
pippin_status pippin_release_commit(pippin_release *release, const char *package, const pippin_buffer *report,
                                    pippin_error *err);

#endif
