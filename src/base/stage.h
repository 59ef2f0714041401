/* Replacing several entries of a folder as one step, which no kill can cut in two. The new ones are made in a hidden
 * folder inside it, the stage. */
#ifndef PIPPIN_BASE_STAGE_H
#define PIPPIN_BASE_STAGE_H

#include "base/arena.h"
#include "base/buffer.h"

typedef struct {
    pippin_arena arena;
    const char *folder;
    const char *fresh; /* Where the caller makes the new entries, under the names that they are to have. */
    const char *name;  /* The stage's own, in the folder. */
    int descriptor, own_lock;
    bool made_folder;
} pippin_stage;

/* Makes the folder if need be. The caller closes the stage whatever the result; a zeroed one may be closed too. */
pippin_status pippin_stage_open(pippin_stage *stage, const char *folder, pippin_error *err);
/* Removes whatever was not committed. */
void pippin_stage_close(pippin_stage *stage);

/* Keeps other stages from changing the folder, and tidies up after those whose process was killed. */
pippin_status pippin_stage_lock(pippin_stage *stage, pippin_error *err);
void pippin_stage_unlock(pippin_stage *stage);

/* Call this with the lock. `names` are paths from the folder with at most one slash, each followed by a NUL. Each gets
 * the file or folder of that name in `fresh`, or is removed if there is none.
 *
 * Where the file system cannot exchange two names, a kill may leave entries missing until the next stage is opened.
 * The first name is then the first to go and the last to come. */
pippin_status pippin_stage_commit(pippin_stage *stage, const pippin_buffer *names, pippin_error *err);

#endif
