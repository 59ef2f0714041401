/* What a publisher's packages leave to the app, taken from the checkpoint that they were made of. */
#ifndef PIPPIN_MODEL_SOURCE_H
#define PIPPIN_MODEL_SOURCE_H

#include "conventions/link.h"

/* `path` is a folder with that checkpoint's config.json, and perhaps its weights. It may be NULL, and is not copied. */
pippin_source pippin_source_at(const char *path);

#endif
