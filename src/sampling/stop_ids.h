/* The ids that end an answer: one list for generation and for a package's metadata. */
#ifndef PIPPIN_SAMPLING_STOP_IDS_H
#define PIPPIN_SAMPLING_STOP_IDS_H

#include "pippin/tokenizer.h"
#include "sampling/settings_file.h"

enum { PIPPIN_MAX_STOP_IDS = 256 };

typedef struct {
    int32_t ids[PIPPIN_MAX_STOP_IDS];
    size_t count;
} pippin_stop_ids;

/* Adds those that the folder's configs name. Each file may be missing, but not damaged. Without a `tokenizer`, tokens
 * that are named by their text are left out. */
pippin_status pippin_stop_ids_read(pippin_stop_ids *stops, const char *folder, const pippin_tokenizer *tokenizer,
                                   pippin_error *err);
/* Adds the id, or the list of them, under one key. */
pippin_status pippin_stop_ids_add(pippin_stop_ids *stops, const pippin_settings_file *file, const char *key,
                                  pippin_error *err);
bool pippin_stop_ids_have(const pippin_stop_ids *stops, int32_t id);

#endif
