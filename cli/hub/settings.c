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

/* ~ or ~user at the start. An unknown user stays as written. */
static const char *expand_user(pippin_cli *cli, const char *path) {
    if (*path != '~') return path;
    int length = (int)strcspn(path + 1, "/");
    const char *home = length ? NULL : variable("HOME", NULL);
    if (!home) {
        const struct passwd *user =
            length ? getpwnam(pippin_cli_format(cli, "%.*s", length, path + 1)) : getpwuid(getuid());
        if (!user) return path;
        home = user->pw_dir;
    }
    return pippin_cli_format(cli, "%s%s", home, path + 1 + length);
}

/* $NAME and ${NAME}. One that is not set stays as written, and a value is not expanded again. */
static const char *expand_variables(pippin_cli *cli, const char *path) {
    pippin_buffer text = {0};
    for (const char *dollar; (dollar = strchr(path, '$'));) {
        const char *brace = dollar[1] == '{' ? strchr(dollar, '}') : NULL;
        const char *name = dollar + (brace ? 2 : 1), *end = brace ? brace : name;
        while (!brace && (isalnum((unsigned char)*end) || *end == '_')) end++;
        const char *value = getenv(pippin_cli_format(cli, "%.*s", (int)(end - name), name));
        if (brace) end++;
        pippin_buffer_format(&text, "%.*s%s", (int)((value ? dollar : end) - path), path, value ? value : "");
        path = end;
    }
    const char *expanded =
        pippin_cli_need(text.failed ? NULL : pippin_cli_format(cli, "%s%s", pippin_buffer_text(&text), path));
    pippin_buffer_free(&text);
    return expanded;
}

/* As huggingface_hub expands a path, so that both use one cache even where no shell has read the variable. */
static const char *expand(pippin_cli *cli, const char *path) {
    return expand_user(cli, expand_variables(cli, expand_user(cli, path)));
}

static pippin_status read_token(pippin_cli *cli, const char *home, const char **out) {
    const char *path = expand(cli, variable("HF_TOKEN_PATH", pippin_cli_format(cli, "%s/token", home)));
    const char *token = variable("HF_TOKEN", variable("HUGGING_FACE_HUB_TOKEN", NULL));
    if (token && !token[strspn(token, " \t\r\n")]) token = NULL;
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
    const char *home = expand(
        cli, variable("HF_HOME", pippin_cli_format(cli, "%s/huggingface", variable("XDG_CACHE_HOME", "~/.cache"))));
    const char *cache =
        variable("HF_HUB_CACHE", variable("HUGGINGFACE_HUB_CACHE", pippin_cli_format(cli, "%s/hub", home)));
    char *endpoint = pippin_cli_format(cli, "%s", variable("HF_ENDPOINT", "https://huggingface.co"));
    while (pippin_ends_with(endpoint, "/")) endpoint[strlen(endpoint) - 1] = 0;
    *out = (pippin_hub_settings){
        .endpoint = endpoint,
        .cache = expand(cli, cache),
        .ca_file = variable("REQUESTS_CA_BUNDLE", variable("CURL_CA_BUNDLE", variable("SSL_CERT_FILE", NULL))),
        .ca_folder = variable("SSL_CERT_DIR", NULL),
        .listing_timeout = timeout("HF_HUB_ETAG_TIMEOUT", DEFAULT_LISTING_TIMEOUT),
        .download_timeout = timeout("HF_HUB_DOWNLOAD_TIMEOUT", DEFAULT_DOWNLOAD_TIMEOUT),
        .offline = is_on(variable("HF_HUB_OFFLINE", NULL) ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE"),
        .quiet = is_on("HF_HUB_DISABLE_PROGRESS_BARS"),
        .no_symlinks = is_on("HF_HUB_DISABLE_SYMLINKS"),
    };
    if (strncmp(endpoint, "https://", 8) != 0 && strncmp(endpoint, "http://", 7) != 0)
        return pippin_fail(cli->err, PIPPIN_ERR_ARGUMENT, "HF_ENDPOINT must start with https:// or http://");
    return out->offline || is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") ? PIPPIN_OK : read_token(cli, home, &out->token);
}
