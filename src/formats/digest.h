/* SHA-256 of bytes, of files, and of files while they are written. */
#ifndef PIPPIN_FORMATS_DIGEST_H
#define PIPPIN_FORMATS_DIGEST_H

#include "base/bytes.h"
#include "base/output.h"

typedef struct {
    char hex[65]; /* Lower case. */
} pippin_sha256;

#define PIPPIN_SIZE_UNKNOWN UINT64_MAX

typedef struct {
    const char *path;
    uint64_t bytes; /* PIPPIN_SIZE_UNKNOWN where an inventory gives none. */
    pippin_sha256 sha256;
} pippin_file_record;

/* A hash of several pieces. A failure is sticky, and finishing frees the hasher whatever the result. */
typedef struct {
    void *context;
    bool failed;
} pippin_hasher;

pippin_hasher pippin_hasher_start(void);
/* Bytes that are `mapped` leave resident memory as they are read. */
void pippin_hasher_add(pippin_hasher *hasher, pippin_bytes bytes, bool mapped);
pippin_status pippin_hasher_finish(pippin_hasher *hasher, pippin_sha256 *out, pippin_error *err);

pippin_status pippin_sha256_of(const void *data, size_t size, pippin_sha256 *out, pippin_error *err);
/* Reads a regular file in pieces. The record borrows `path`. */
pippin_status pippin_file_record_of(const char *path, pippin_file_record *out, pippin_error *err);

/* A new file in a stage, which is hashed as it is written. */
typedef struct {
    pippin_file_record record; /* Its hash is set by pippin_output_finish. */
    pippin_outfile file;
    pippin_hasher hasher;
} pippin_output;

/* `path` is not copied. The caller closes the output whatever the result. */
pippin_status pippin_output_open(pippin_output *output, const char *path, pippin_error *err);
pippin_status pippin_output_write(pippin_output *output, const void *data, size_t size, pippin_error *err);
pippin_status pippin_output_finish(pippin_output *output, pippin_error *err);
void pippin_output_close(pippin_output *output);
/* All four at once. */
pippin_status pippin_output_save(const char *path, const void *data, size_t size, pippin_file_record *out,
                                 pippin_error *err);

#endif
