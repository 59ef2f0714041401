/* What a conversion changes in its folder, and whether it may. */
#ifndef PIPPIN_TASKS_CONVERT_CHANGES_H
#define PIPPIN_TASKS_CONVERT_CHANGES_H

#include "tasks/convert/release.h"

/* Lists of names, each followed by a NUL. */
typedef struct {
    pippin_buffer all; /* For pippin_stage_commit. */
    pippin_buffer replaced, removed;
    pippin_buffer kept; /* The user's card or example, which stays in place of the staged one. */
} pippin_changes;

/* Compares the stage with the folder. The package need not be staged yet. Whatever `force` says, this refuses to touch
 * what pippin did not write for this package, to change another model's answers, and to leave a file in place that
 * would make this one's differ from its source's. */
pippin_status pippin_changes_plan(pippin_changes *changes, pippin_release *release, pippin_error *err);
/* Adds the staged inventory or report. They only describe the rest, and so need no `force`. */
pippin_status pippin_changes_add_record(pippin_changes *changes, pippin_release *release, const char *name,
                                        pippin_error *err);
/* Adds the card or an example, or its removal if it is not staged, unless the folder has one that is not as pippin
 * sealed it (seal.h). */
pippin_status pippin_changes_add_sealed(pippin_changes *changes, pippin_release *release, const char *name,
                                        pippin_error *err);
void pippin_changes_free(pippin_changes *changes);

#endif
