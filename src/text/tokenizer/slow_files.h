/* vocab.json and merges.txt, as transformers' slow tokenizers saved them. They hold only the model: the other steps
 * belong to the tokenizer's class. */
#ifndef PIPPIN_TEXT_TOKENIZER_SLOW_FILES_H
#define PIPPIN_TEXT_TOKENIZER_SLOW_FILES_H

#include "text/side_files.h"

/* `*root` is the tokenizer.json that transformers would make, without a post-processor. Sets `files->defaults`.
 * Messages start with a path. */
pippin_status pippin_slow_files_read(pippin_arena *arena, const char *folder, pippin_side_files *files,
                                     const pippin_json **root, pippin_error *err);

/* What stands for the post-processor: the text of the token to put before a text, or after it. NULL for none. */
const pippin_json *pippin_slow_files_wrapper(const pippin_side_files *files, bool after);

#endif
