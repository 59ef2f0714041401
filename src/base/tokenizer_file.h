/* Where a folder keeps its tokenizer. The library and the command both ask. */
#ifndef PIPPIN_BASE_TOKENIZER_FILE_H
#define PIPPIN_BASE_TOKENIZER_FILE_H

#include "base/file.h"

/* "tokenizer.json", or else "vocab.json" if merges.txt is beside it, or else NULL. */
static inline const char *pippin_tokenizer_file_in(const char *folder) {
    if (pippin_folder_has(folder, "tokenizer.json")) return "tokenizer.json";
    return pippin_folder_has(folder, "vocab.json") && pippin_folder_has(folder, "merges.txt") ? "vocab.json" : NULL;
}

#endif
