#include "hub/settings.h"

#include <ctype.h>
#include <pwd.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/file.h"

enum { DEFAULT_LISTING_TIMEOUT = 10, DEFAULT_DOWNLOAD_TIMEOUT = 30, MAX_TIMEOUT = 3600 };

static const char *variable(const char *name, const char *otherwise) {
    const char *value = getenv(name);
    return value && *value ? value : otherwise;
}

static bool is_on(const char *name) {
    const char *value = variable(name, "");
    return !strcmp(value, "1") || !strcasecmp(value, "on") || !strcasecmp(value, "yes") || !strcasecmp(value, "true");
}

static long timeout(const char *name, long otherwise) {
    long seconds = strtol(variable(name, ""), NULL, 10);
    return seconds <= 0 ? otherwise : seconds > MAX_TIMEOUT ? MAX_TIMEOUT : seconds;
}

static const char *expand_home(pippin_cli *cli, const char *path) {
    if (strncmp(path, "~/", 2) != 0) return path;
    const char *home = variable("HOME", NULL);
    const struct passwd *user = home ? NULL : getpwuid(getuid());
    return pippin_cli_format(cli, "%s%s", home ? home : user ? user->pw_dir : ".", path + 1);
}

static pippin_status read_token(pippin_cli *cli, const char *home, const char **out) {
    const char *path = expand_home(cli, variable("HF_TOKEN_PATH", pippin_cli_format(cli, "%s/token", home)));
    const char *token = variable("HF_TOKEN", variable("HUGGING_FACE_HUB_TOKEN", NULL));
    size_t size = token ? strlen(token) : 0;
    if (!token && pippin_is_file(path))
        PIPPIN_TRY(pippin_cli_read_encoded(cli, path, (pippin_encoding){0}, false, &token, &size));
    while (size && isspace((unsigned char)*token)) token++, size--;
    while (size && isspace((unsigned char)token[size - 1])) size--;
    for (size_t i = 0; i < size; i++)
        if (!isgraph((unsigned char)token[i]))
            return pippin_fail(cli->err, PIPPIN_ERR_ARGUMENT,
                               "the token in HF_TOKEN or %s holds a space or a control character", path);
    if (size) *out = pippin_cli_need(pippin_arena_copy(&cli->arena, token, size));
    return PIPPIN_OK;
}

pippin_status pippin_hub_read_settings(pippin_cli *cli, pippin_hub_settings *out) {
    const char *home =
        variable("HF_HOME", pippin_cli_format(cli, "%s/huggingface", variable("XDG_CACHE_HOME", "~/.cache")));
    const char *cache =
        variable("HF_HUB_CACHE", variable("HUGGINGFACE_HUB_CACHE", pippin_cli_format(cli, "%s/hub", home)));
    char *endpoint = pippin_cli_format(cli, "%s", variable("HF_ENDPOINT", "https://huggingface.co"));
    while (pippin_ends_with(endpoint, "/")) endpoint[strlen(endpoint) - 1] = 0;
    *out = (pippin_hub_settings){
        .endpoint = endpoint,
        .cache = expand_home(cli, cache),
        .ca_file = variable("REQUESTS_CA_BUNDLE", variable("CURL_CA_BUNDLE", variable("SSL_CERT_FILE", NULL))),
        .ca_folder = variable("SSL_CERT_DIR", NULL),
        .listing_timeout = timeout("HF_HUB_ETAG_TIMEOUT", DEFAULT_LISTING_TIMEOUT),
        .download_timeout = timeout("HF_HUB_DOWNLOAD_TIMEOUT", DEFAULT_DOWNLOAD_TIMEOUT),
        .offline = is_on("HF_HUB_OFFLINE") || is_on("TRANSFORMERS_OFFLINE"),
        .quiet = is_on("HF_HUB_DISABLE_PROGRESS_BARS"),
    };
    if (strncmp(endpoint, "https://", 8) != 0 && strncmp(endpoint, "http://", 7) != 0)
        return pippin_fail(cli->err, PIPPIN_ERR_ARGUMENT, "HF_ENDPOINT must start with https:// or http://");
    return out->offline || is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") ? PIPPIN_OK : read_token(cli, home, &out->token);
}
