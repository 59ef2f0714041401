/* The texts of `pippin embed`: from the command line, the lines of a file, or a table's column. */
#ifndef PIPPIN_CLI_EMBEDDINGS_TEXTS_H
#define PIPPIN_CLI_EMBEDDINGS_TEXTS_H

#include "decisions/batch.h"

typedef struct {
    pippin_embed_text text;
    uint64_t line;   /* Or which --text it is, from 1. */
    const char *ids; /* JSON members, each followed by a comma. */
} pippin_text_row;

typedef struct {
    /* As the command line says. The path is "-" for standard input, and NULL for no file. */
    const char *path, *column;
    pippin_cli_list texts, ids;
    pippin_batch_options table;

    const char *name;   /* Of the file, for messages; or NULL. */
    pippin_buffer rows; /* The caller frees it. The texts last until the command returns. */
    size_t count;
} pippin_text_source;

/* Exits on wrong usage. */
void pippin_text_source_check(const pippin_cli *cli, const pippin_text_source *source);
/* Reads them all. No text at all, or a row without one, is a failure: a gap would shift the rows of an array. */
pippin_status pippin_text_source_read(pippin_cli *cli, pippin_text_source *source);

static inline const pippin_text_row *pippin_text_rows(const pippin_text_source *source) {
    return (const void *)source->rows.data;
}

#endif
