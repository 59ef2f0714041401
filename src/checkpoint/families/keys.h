/* The keys of a config.json. Messages name the key, not the file. */
#ifndef PIPPIN_CHECKPOINT_FAMILIES_KEYS_H
#define PIPPIN_CHECKPOINT_FAMILIES_KEYS_H

#include "base/json.h"

typedef struct {
    const pippin_json *objects[4]; /* Searched in order; any may be NULL. */
    pippin_error *err;
} pippin_keys;

const pippin_json *pippin_look_up(const pippin_keys *keys, const char *key); /* NULL when absent or null. */
bool pippin_is_absent(const pippin_keys *keys, const char *key);             /* Not even null. */
bool pippin_is_in_use(const pippin_json *value);                             /* Not null, false, 0 or empty. */

/* `*out` comes in as the default. Where the key is required, it comes in as -1, 0.0 or NULL. */
pippin_status pippin_read_int(const pippin_keys *keys, const char *key, int32_t low, int32_t high, int32_t *out);
pippin_status pippin_read_positive(const pippin_keys *keys, const char *key, double *out);
/* For a key in which 0 leaves the default, as null does. */
pippin_status pippin_read_unless_zero(const pippin_keys *keys, const char *key, double *out);
pippin_status pippin_read_switch(const pippin_keys *keys, const char *key, bool *out);
pippin_status pippin_read_name(const pippin_keys *keys, const char *key, const char **out);

#endif
