/* The files that transformers saves beside tokenizer.json. */
#ifndef PIPPIN_TEXT_SIDE_FILES_H
#define PIPPIN_TEXT_SIDE_FILES_H

#include "base/json.h"

/* Each is an object, or NULL where there is no such file or transformers would not read it. */
typedef struct {
    const pippin_json *config;         /* tokenizer_config.json */
    const pippin_json *special_tokens; /* special_tokens_map.json */
    const pippin_json *added_tokens;   /* added_tokens.json */
    const pippin_json *defaults;       /* Without a tokenizer.json: the special tokens of the tokenizer's class. */
} pippin_side_files;

pippin_status pippin_side_files_read(pippin_arena *arena, const char *folder, pippin_side_files *out,
                                     pippin_error *err);
/* One JSON object; `*out` is NULL when the folder has no such file. */
pippin_status pippin_side_file_read(pippin_arena *arena, const char *folder, const char *name, const pippin_json **out,
                                    pippin_error *err);

/* What the files give as "eos_token", say; or NULL. */
const pippin_json *pippin_named_token(const pippin_side_files *files, const char *name);

/* A token's text, which stands alone or as the "content" of an object. NULL for anything else. */
const pippin_json *pippin_token_content(const pippin_json *token);

#endif
