#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "commands/commands.h"
#include "model.h"
#include "options.h"
#include "server.h"

enum { MEGABYTE = 1000 * 1000 };

typedef struct {
    pippin_cli_list models, names;
    pippin_cli_model_options opening;
    pippin_server_options server;
} serve_request;

static void parse_arguments(pippin_cli *cli, serve_request *serve) {
    pippin_server_options *server = &serve->server;
    int64_t port = 8080, cache = 4000, idle = 60;
    pippin_cli_list hosts = {0}, origins = {0};
    const char *key = getenv("PIPPIN_API_KEY");
    *server = (pippin_server_options){.host = "127.0.0.1", .limits = {.parallel = 8, .queue = 64}, .max_body = 8000000};
    const pippin_cli_option options[] = {
        {"host", "ADDRESS", "Where to listen (default: 127.0.0.1)", .text = &server->host},
        {"port", "N", "The port; 0 takes a free one (default: 8080)", .integer = &port, .max = UINT16_MAX},
        {"name", "NAME", "What clients call a model; give one for each MODEL, in order", .list = &serve->names},
        {"api-key", "KEY", "Clients must send this bearer token (default: $PIPPIN_API_KEY)", .text = &key},
        {"allow-origin", "ORIGIN", "Let web pages of this origin, or *, call the server; may repeat", .list = &origins},
        {"allow-host", "NAME", "Answer to this Host, or *, besides loopback's; may repeat", .list = &hosts},
        {"parallel", "N", "Generations at once (default: 8)", .size = &server->limits.parallel, .min = 1,
         .max = PIPPIN_MAX_PARALLEL},
        {"queue", "N", "Further requests that may wait (default: 64)", .size = &server->limits.queue, .max = 4096},
        {"cache-memory", "MB",
         "Bound on all sessions' caches and working memory (default: 4000, or less in a container)", .integer = &cache,
         .min = 1, .max = INT32_MAX},
        {"max-body", "BYTES", "The largest request (default: 8000000)", .size = &server->max_body, .min = 1,
         .max = 1 << 30},
        {"idle-timeout", "SECONDS", "Close a connection whose client is silent so long (default: 60)", .integer = &idle,
         .min = 1, .max = 86400},
        {"quiet", NULL, "Do not log requests", .flag = &server->quiet},
        PIPPIN_CLI_DRAFT_OPTIONS(&serve->opening, "auto"),
        PIPPIN_CLI_MODEL_OPTIONS(&serve->opening),
        {0},
    };
    serve->models = pippin_cli_parse(cli, options, 1, SERVER_CATALOG_MAX_MODELS);
    if (serve->names.count && serve->names.count != serve->models.count)
        pippin_cli_wrong_usage(cli, "give --name once for each MODEL, or not at all");
    /* Most likely a variable that was meant to be set, so not a wish for no key. */
    if (key && !*key) pippin_cli_wrong_usage(cli, "the API key is empty");
    server->port = (unsigned)port;
    server->access = (server_access){.key = key,
                                     .hosts = hosts.items,
                                     .host_count = hosts.count,
                                     .origins = origins.items,
                                     .origin_count = origins.count};
    server->limits.cache_bytes = (uint64_t)cache * MEGABYTE;
    server->idle_seconds = (unsigned)idle;
}

/* A hub name without its revision, or the last part of a path without the package's extension. */
static const char *default_name(pippin_cli *cli, const char *model) {
    char *path = realpath(model, NULL);
    if (!path) return pippin_cli_format(cli, "%.*s", (int)strcspn(model, "@"), model);
    char *name = pippin_cli_format(cli, "%s", strrchr(path, '/') + 1);
    free(path);
    char *extension = strrchr(name, '.');
    if (extension && pippin_hub_is_package(name)) *extension = 0;
    return name;
}

static void name_models(pippin_cli *cli, const serve_request *serve, const char **names) {
    for (size_t i = 0; i < serve->models.count; i++) {
        names[i] = serve->names.count ? serve->names.items[i] : default_name(cli, serve->models.items[i]);
        for (size_t j = 0; j < i; j++)
            if (!strcmp(names[i], names[j]))
                pippin_cli_wrong_usage(cli, "two models are called '%s'; tell them apart with --name", names[i]);
    }
}

/* --draft and --kv-cache are for the models that write text. Opening is cheap, so a model is first opened to see its
 * kind. */
static pippin_status open_model(pippin_cli *cli, const char *name, const pippin_cli_model_options *options,
                                pippin_model **out) {
    pippin_cli_model_options plain = *options;
    plain.draft = NULL;
    plain.drafts_by_default = !options->draft;
    plain.draft_block = 0;
    plain.kv_cache = PIPPIN_KV_CACHE_DEFAULT;
    PIPPIN_TRY(pippin_cli_open_text_model(cli, name, &plain, out));
    if ((!options->draft && !options->draft_block && !options->kv_cache) || pippin_model_is_encoder(*out) ||
        pippin_model_is_decision(*out))
        return PIPPIN_OK;
    pippin_model_close(*out);
    pippin_cli_model_options given = *options;
    given.drafts_by_default = true;
    return pippin_cli_open_text_model(cli, name, &given, out);
}

static pippin_status open_models(pippin_cli *cli, const serve_request *serve, server_catalog *catalog) {
    const char *names[SERVER_CATALOG_MAX_MODELS];
    name_models(cli, serve, names);
    for (size_t i = 0; i < serve->models.count; i++) {
        pippin_model *model;
        PIPPIN_TRY(open_model(cli, serve->models.items[i], &serve->opening, &model));
        PIPPIN_TRY(server_catalog_add(catalog, names[i], model, cli->err));
    }
    return PIPPIN_OK;
}

static pippin_status announce(pippin_cli *cli, const server_catalog *catalog, const server_listener *listener) {
    pippin_buffer text = {0};
    if (cli->json) {
        pippin_json_writer json = {.out = &text};
        pippin_json_begin_object(&json, NULL);
        pippin_json_put_string(&json, "url", listener->url);
        pippin_json_put_int(&json, "port", listener->port);
        pippin_json_begin_array(&json, "models");
        for (size_t i = 0; i < catalog->count; i++) pippin_json_put_string(&json, NULL, catalog->models[i].name);
        pippin_json_end_array(&json);
        pippin_json_end_object(&json);
    } else {
        for (size_t i = 0; i < catalog->count; i++)
            pippin_buffer_format(&text, "%s%s", i ? ", " : "Serving ", catalog->models[i].name);
        pippin_buffer_format(&text, " at %s", listener->url);
    }
    return pippin_cli_print_buffer(cli, &text);
}

static pippin_status serve_until_signal(pippin_cli *cli, const serve_request *serve, const server_catalog *catalog) {
    sigset_t signals; /* Blocked before any thread starts, so that all inherit that. */
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);

    pippin_server *server;
    PIPPIN_TRY(pippin_server_start(catalog, &serve->server, &server, cli->err));
    if (!pippin_server_listener(server)->loopback && !serve->server.access.key)
        pippin_cli_note("other machines can use this server, and it has no --api-key");
    pippin_status status = announce(cli, catalog, pippin_server_listener(server));
    int received;
    if (status == PIPPIN_OK && !sigwait(&signals, &received) && !serve->server.quiet)
        pippin_cli_note("finishing the running requests; a second signal stops at once");
    pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
    pippin_server_stop(server);
    return status;
}

pippin_status pippin_command_serve(pippin_cli *cli) {
    serve_request serve = {0};
    parse_arguments(cli, &serve);
    server_catalog catalog = {0};
    pippin_status status = open_models(cli, &serve, &catalog);
    if (status == PIPPIN_OK) status = serve_until_signal(cli, &serve, &catalog);
    server_catalog_close(&catalog);
    return status;
}
