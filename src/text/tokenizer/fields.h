/* Reading the steps of a tokenizer.json. */
#ifndef PIPPIN_TEXT_TOKENIZER_FIELDS_H
#define PIPPIN_TEXT_TOKENIZER_FIELDS_H

#include <string.h>

#include "base/json.h"

static inline bool pippin_step_flag(const pippin_json *step, const char *key, bool otherwise) {
    pippin_json_bool(pippin_json_get(step, key), &otherwise);
    return otherwise;
}

static inline bool pippin_step_is(const pippin_json *step, const char *type) {
    const char *name = pippin_json_string(pippin_json_get(step, "type"));
    return name && !strcmp(name, type);
}

/* The failure for a step of a type that its reader does not know. */
pippin_status pippin_step_refuse(const pippin_json *step, const char *role, pippin_error *err);

/* A member that must be a string. */
pippin_status pippin_step_string(const pippin_json *step, const char *key, const pippin_json **out, pippin_error *err);

/* Metaspace, which is both a pre-tokenizer and a decoder. */
typedef struct {
    char replacement[4]; /* The character that stands for a space. */
    size_t size;
    enum { PIPPIN_PREPEND_ALWAYS, PIPPIN_PREPEND_FIRST, PIPPIN_PREPEND_NEVER } prepend;
    bool splits;
} pippin_metaspace;

pippin_status pippin_metaspace_read(pippin_metaspace *metaspace, const pippin_json *step, pippin_error *err);

typedef pippin_status pippin_step_reader(void *context, const pippin_json *step, pippin_error *err);

/* Calls `read` on a step, or on each step of a Sequence, whose list is named `list_key`. Null is no step. */
pippin_status pippin_steps_read(const pippin_json *step, const char *list_key, pippin_step_reader *read, void *context,
                                pippin_error *err);

#endif
