/* The files beside a model that belong to it. */
#ifndef PIPPIN_TASKS_CONVERT_COMPANIONS_H
#define PIPPIN_TASKS_CONVERT_COMPANIONS_H

#include "base/arena.h"
#include "base/buffer.h"

typedef enum {
    PIPPIN_COMPANION_TOKENIZER = 1 << 0, /* With its templates. */
    PIPPIN_COMPANION_GENERATION = 1 << 1,
    PIPPIN_COMPANION_DECISION = 1 << 2,
    PIPPIN_COMPANION_INERT = 1 << 3 /* It changes no answer. */
} pippin_companion_kind;

typedef struct {
    const char *name; /* From the folder. NULL ends a list. */
    pippin_companion_kind kind;
} pippin_companion;

/* Whether a file of that name holds a licence, a notice or a policy of use. */
bool pippin_is_license_file(const char *name);

/* Those that `folder` holds. The list lives in `arena`. */
pippin_status pippin_companions_list(pippin_arena *arena, const char *folder, const pippin_companion **out,
                                     pippin_error *err);

#endif
