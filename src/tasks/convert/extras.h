/* What a release holds for its readers: the card and the examples. They follow from the folder's reports, so the order
 * in which its models were converted does not matter. */
#ifndef PIPPIN_TASKS_CONVERT_EXTRAS_H
#define PIPPIN_TASKS_CONVERT_EXTRAS_H

#include "tasks/convert/changes.h"

/* The files of examples/python and examples/swift, which the build puts in the library. NULL ends them. */
typedef struct {
    const char *name; /* In a release. */
    const char *text;
} pippin_example_file;

extern const pippin_example_file pippin_example_files[];

/* With the stage locked and the export report staged: stages them, and adds those that may change to `changes`. */
pippin_status pippin_extras_stage(pippin_release *release, pippin_changes *changes, pippin_error *err);

#endif
