/* Turns a MODEL argument into local paths, downloading into the standard Hugging Face cache if need be. The Python
 * package asks too, through `pippin pull`. */
#ifndef PIPPIN_CLI_HUB_H
#define PIPPIN_CLI_HUB_H

#include "cli.h"

typedef enum {
    PIPPIN_WANT_MODEL, /* A package or a checkpoint, whichever the repository is about. */
    PIPPIN_WANT_PACKAGE,
    PIPPIN_WANT_RELEASE, /* A package, and whatever else its inventory may list. */
    PIPPIN_WANT_CHECKPOINT,
    PIPPIN_WANT_TOKENIZER, /* No weights. */
    PIPPIN_WANT_EVERYTHING
} pippin_hub_want;

typedef struct {
    const char *name;     /* owner/name[@revision]; for pippin_hub_locate, also a path. */
    const char *revision; /* Optional; used when the name has none. */
    const char *package;  /* Optional: a package's path in the repository, or a part that only one has. */
    const char *base;     /* Optional: a model to stand for the base that an adapter names. */
    pippin_hub_want want;
} pippin_hub_request;

/* The text lasts until the command returns. For a local path, `repository` and `commit` are NULL. */
typedef struct {
    const char *path;      /* What to open: the chosen package, the wanted tokenizer's folder, or else the folder. */
    const char *folder;    /* The snapshot, or the local path as given. */
    const char *tokenizer; /* The folder of the tokenizer when it is not beside the package; else NULL. */
    const char *base;      /* The folder of the base of an adapter alone; else NULL. */
    const char *repository, *commit;
} pippin_hub_result;

pippin_status pippin_hub_pull(pippin_cli *cli, const pippin_hub_request *request, pippin_hub_result *out);
/* A path that exists wins; anything else of the form owner/name is pulled. */
pippin_status pippin_hub_locate(pippin_cli *cli, const pippin_hub_request *request, pippin_hub_result *out);

/* By the name alone. */
bool pippin_hub_is_package(const char *path);
bool pippin_hub_is_manifest(const char *name); /* Of a model in parts. */

#endif
