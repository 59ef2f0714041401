/* The JSON files beside a model, in which transformers looks for its settings. */
#ifndef PIPPIN_SAMPLING_SETTINGS_FILE_H
#define PIPPIN_SAMPLING_SETTINGS_FILE_H

#include "base/json.h"

#define PIPPIN_GENERATION_CONFIG_NAME "generation_config.json"

typedef struct {
    const char *path;
    const pippin_json *json; /* An object, or NULL when there is no such file. */
} pippin_settings_file;

/* The results live in `arena`. */
pippin_status pippin_settings_file_read(pippin_arena *arena, const char *folder, const char *name,
                                        pippin_settings_file *out, pippin_error *err);
/* generation_config.json, or config.json where there is none. transformers never mixes the two. */
pippin_status pippin_generation_settings_read(pippin_arena *arena, const char *folder, pippin_settings_file *out,
                                              pippin_error *err);

/* From the top, or else from text_config. NULL when absent or null. */
const pippin_json *pippin_setting(const pippin_settings_file *file, const char *key);
/* The same as an array: a lone value is a list of one, and an absent one a list of none. */
pippin_json pippin_setting_list(const pippin_settings_file *file, const char *key);

#endif
