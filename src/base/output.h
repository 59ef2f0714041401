/* The one way in which a file is written: under a temporary name, then synced and renamed, so that a kill or a power
 * cut leaves the old content or the new. A symbolic link stays, and the file behind it is replaced, keeping its mode.
 * Pipes, devices and open descriptors (/dev/stdout, /dev/fd/3) are written through. */
#ifndef PIPPIN_BASE_OUTPUT_H
#define PIPPIN_BASE_OUTPUT_H

#include <stdint.h>

#include "base/status.h"

/* The caller closes it whatever the result of opening. A zeroed one may be closed too. */
typedef struct {
    char *path;     /* With links followed. */
    char *partial;  /* The temporary name. NULL once committed, and for what is written through. */
    int descriptor; /* A partial file can be read as well, with pread. */
    uint64_t size;
} pippin_outfile;

pippin_status pippin_outfile_open(pippin_outfile *file, const char *path, pippin_error *err);
/* The partial file is `path` plus `suffix`. What an earlier run left in it is kept, `size` bytes, and writing goes on
 * after that. It is refused while another process has it open. */
pippin_status pippin_outfile_resume(pippin_outfile *file, const char *path, const char *suffix, pippin_error *err);
/* A new file in a stage (stage.h), which gives it its final name, so there is nothing to commit. */
pippin_status pippin_outfile_create(pippin_outfile *file, const char *path, pippin_error *err);
/* Not buffered. After a failure, a partial file holds nothing of `data`. */
pippin_status pippin_outfile_write(pippin_outfile *file, const void *data, size_t size, pippin_error *err);
/* Keeps the first `size` bytes of a partial file. */
pippin_status pippin_outfile_truncate(pippin_outfile *file, uint64_t size, pippin_error *err);
pippin_status pippin_outfile_commit(pippin_outfile *file, pippin_error *err);
/* What was not committed stays under its temporary name if `keep`, and is removed otherwise. */
void pippin_outfile_close(pippin_outfile *file, bool keep);

/* Open, write, commit and close. */
pippin_status pippin_write_file(const char *path, const void *data, size_t size, pippin_error *err);
/* Makes the names in a folder last through a power cut. */
pippin_status pippin_sync_folder(const char *path, pippin_error *err);
/* The same for everything in and under it, content included. */
pippin_status pippin_sync_tree(const char *path, pippin_error *err);

/* Unlike realpath, this follows a link to what is yet to be made. The caller frees `*out` whatever the result. */
pippin_status pippin_follow_links(const char *path, char **out, pippin_error *err);
/* By identity, whatever the names. False if either is missing. */
bool pippin_same_file(const char *a, const char *b);
/* PIPPIN_ERR_ARGUMENT if `output` is the regular file `input`. "-" is the standard stream, and NULL is no file. */
pippin_status pippin_check_not_input(const char *output, const char *input, pippin_error *err);

#endif
