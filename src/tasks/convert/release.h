/* A release folder. Everything is written in a stage, and takes its place in one step at the end. */
#ifndef PIPPIN_TASKS_CONVERT_RELEASE_H
#define PIPPIN_TASKS_CONVERT_RELEASE_H

#include "base/stage.h"
#include "formats/inventory.h"

/* Names are paths from the release folder. */
typedef struct {
    /* The caller sets these, and zeroes the rest. */
    const char *name;     /* Of the package, or of the bundle's folder. For parts it only names the report. */
    const char *manifest; /* Unless NULL, the model is parts that lie in the folder itself, and this file lists them. */
    const char *source, *calibration_file;
    const char *base;      /* Of an adapter alone, for the companions that it lacks; or NULL. */
    const char *tokenizer; /* Whichever of the two has the tokenizer. */
    unsigned reads;        /* The kinds of companion (companions.h) on which its answers depend. */
    bool force;

    pippin_stage stage;
    const char *path; /* Where the caller is to make the model. */
    const char *report_name;
    pippin_buffer files; /* Of pippin_file_record: what the inventory is to list. */
} pippin_release;

/* Makes the folder if need be, and stages the source's companions, but for a decision model's settings. The caller
 * closes the release whatever the result. */
pippin_status pippin_release_open(pippin_release *release, const char *folder, pippin_error *err);
/* Removes whatever was not committed. */
void pippin_release_close(pippin_release *release);

/* Lists a file that the caller wrote inside the staged folder `name`. */
pippin_status pippin_release_list(pippin_release *release, const char *name, pippin_file_record inner,
                                  pippin_error *err);
/* Further files. The first frees `text` whatever the result. */
pippin_status pippin_release_add_text(pippin_release *release, const char *name, pippin_buffer *text,
                                      pippin_error *err);
/* The same in place of a companion that is staged. */
pippin_status pippin_release_replace_text(pippin_release *release, const char *name, pippin_buffer *text,
                                          pippin_error *err);
pippin_status pippin_release_copy(pippin_release *release, const char *name, const char *from, pippin_error *err);
/* A file that the inventory does not list. */
pippin_status pippin_release_save(pippin_release *release, const char *name, const pippin_buffer *text,
                                  pippin_error *err);
/* With the companions staged: refuses now what would be refused after the work of making the package. */
pippin_status pippin_release_check(pippin_release *release, pippin_error *err);

/* `report` is inside its top object. Ends it, stores it, merges the inventory, adds the card and the examples, and puts
 * everything in place, or nothing. The caller's copy of the report also names what was "replaced", "removed" and
 * "kept". */
pippin_status pippin_release_commit(pippin_release *release, pippin_json_writer *report, pippin_error *err);

#endif
