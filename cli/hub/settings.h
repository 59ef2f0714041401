/* The environment variables that Hugging Face's own client reads. */
#ifndef PIPPIN_CLI_HUB_SETTINGS_H
#define PIPPIN_CLI_HUB_SETTINGS_H

#include "cli.h"

typedef struct {
    const char *endpoint; /* Without a final slash. */
    const char *cache;
    const char *token, *ca_file, *ca_folder; /* Each may be NULL. */
    long listing_timeout, download_timeout;  /* Seconds of silence. */
    bool offline, quiet, no_symlinks;
} pippin_hub_settings;

pippin_status pippin_hub_read_settings(pippin_cli *cli, pippin_hub_settings *out);

#endif
