/* One repository at one commit: what the parts of the downloader share. */
#ifndef PIPPIN_CLI_HUB_REPOSITORY_H
#define PIPPIN_CLI_HUB_REPOSITORY_H

#include "hub/http.h"
#include "hub/hub.h"
#include "progress.h"

enum { PIPPIN_SHA1_DIGITS = 40, PIPPIN_SHA256_DIGITS = 64 };

typedef struct {
    const char *path;
    uint64_t size;
    const char *git_hash; /* NULL when the listing was made from a snapshot's own content. */
    const char *sha256;   /* Only large files have one. */
    const char *xet_hash; /* Not used here, but kept for other users of the cache. */
    bool wanted;
    bool dispensable; /* Wanted, but no answer depends on it. */
} pippin_hub_file;

typedef struct {
    pippin_cli *cli;
    pippin_hub_settings settings;
    pippin_http http;
    const char *name, *revision, *commit;
    const char *folder, *locks, *snapshot;
    const char *offline;    /* Why only the cache is used, or NULL. */
    pippin_setback setback; /* Why the hub gave no listing. */
    bool patient;           /* The cache cannot serve, so a busy hub is worth waiting for. */
    pippin_hub_file *files;
    size_t file_count;
} pippin_hub_repository;

/* listing.c. Sets the commit, the snapshot and the files, from the hub or, when offline, from the cache. */
pippin_status pippin_hub_list(pippin_hub_repository *repository);
/* Records that the revision means this commit, once its files are in place. */
void pippin_hub_save_revision(const pippin_hub_repository *repository);
pippin_hub_file *pippin_hub_find(const pippin_hub_repository *repository, const char *path);

/* choose.c. Marks the wanted files. `*package` is set when a single package was chosen. */
pippin_status pippin_hub_choose(pippin_hub_repository *repository, const pippin_hub_request *request,
                                const char **package);
/* Marks the shards that the wanted indexes name; those must be in the snapshot by now. */
pippin_status pippin_hub_choose_shards(pippin_hub_repository *repository);
/* The path of the package that `name` picks from `packages`, which belong to `owner`. If none matches, `*out` is left
 * alone. */
pippin_status pippin_hub_match_package(pippin_cli *cli, const char *owner, const char *const *packages, size_t count,
                                       const char *name, const char **out);
/* The one subfolder that holds all the packages that `name` matches, if it matches by that folder's path; or NULL. */
const char *pippin_hub_match_parts(pippin_cli *cli, const char *const *packages, size_t count, const char *name);

/* download.c */
bool pippin_hub_is_cached(const pippin_hub_repository *repository, const pippin_hub_file *file);
/* Brings every wanted file into the snapshot. */
pippin_status pippin_hub_download(pippin_hub_repository *repository);

#endif
