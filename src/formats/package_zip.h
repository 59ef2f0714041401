/* A package or a compiled folder in a zip archive: in one folder there, or as its whole content. */
#ifndef PIPPIN_FORMATS_PACKAGE_ZIP_H
#define PIPPIN_FORMATS_PACKAGE_ZIP_H

#include "base/arena.h"

enum { PIPPIN_MAX_ZIPPED_FILES = 8192, PIPPIN_MAX_UNZIPPED_GIB = 16 };

typedef struct {
    const char *folder; /* New, under TMPDIR. Unless it is NULL the caller removes it, also after a failure. */
    const char *package;
} pippin_unzipped;

/* The paths live in `arena`. */
pippin_status pippin_package_unzip(pippin_arena *arena, const char *archive, pippin_unzipped *out, pippin_error *err);

#endif
