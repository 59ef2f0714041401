/* GET requests to the hub. The token goes to the endpoint's own scheme, host and port, and nowhere else. */
#ifndef PIPPIN_CLI_HUB_HTTP_H
#define PIPPIN_CLI_HUB_HTTP_H

#include "hub/settings.h"

/* Set the first two members; the connection is opened by the first request, and kept. */
typedef struct {
    pippin_cli *cli;
    const pippin_hub_settings *settings;
    void *curl;
} pippin_http;

typedef struct {
    const char *url;
    uint64_t from; /* The first byte wanted. */
    long timeout;
    /* Gets the body of a successful reply. `offset` starts at 0, not at `from`, if the server ignored the range. */
    pippin_status (*receive)(void *context, uint64_t offset, const char *data, size_t size);
    void *context;

    /* Results */
    bool transient;        /* The failure lay with the network or the server, so another try may do better. */
    const char *next_page; /* NULL on the last. */
} pippin_http_request;

pippin_status pippin_http_get(pippin_http *http, pippin_http_request *request);
void pippin_http_close(pippin_http *http);
/* Percent-encodes all but the characters in `keep`. */
const char *pippin_http_escape(pippin_cli *cli, const char *text, const char *keep);

#define PIPPIN_HUB_ACCESS_HINT                                                                                         \
    "a private or gated model needs HF_TOKEN set to the token of an account that has been given access"

#endif
