/* GET requests to the hub. The token goes to the endpoint's own scheme, host and port, and nowhere else. */
#ifndef PIPPIN_CLI_HUB_HTTP_H
#define PIPPIN_CLI_HUB_HTTP_H

#include "hub/settings.h"
#include "progress.h"

/* Set the first two members; the connection is opened by the first request, and kept. */
typedef struct {
    pippin_cli *cli;
    const pippin_hub_settings *settings;
    void *curl;
    int retries; /* Since the hub was last not busy. */
    long pause;  /* Seconds to wait before the next request. */
} pippin_http;

/* Whose fault a failure is, when it is not the request's. */
typedef enum {
    PIPPIN_SETBACK_NONE,
    PIPPIN_SETBACK_NETWORK, /* Another try may do better. */
    PIPPIN_SETBACK_BUSY,    /* Only for an impatient request. The next one first waits as the hub asked. */
    PIPPIN_SETBACK_REFUSED
} pippin_setback;

typedef struct {
    const char *url;
    uint64_t from; /* The first byte wanted. */
    long timeout;
    /* Gets the body of a successful reply. `offset` starts at 0, not at `from`, if the server ignored the range. */
    pippin_status (*receive)(void *context, uint64_t offset, const char *data, size_t size);
    void *context;
    bool impatient;       /* Does not wait for a busy hub, since the cache may serve. */
    pippin_bar *progress; /* Optional; ended before a note. */

    /* Results */
    pippin_setback setback;
    const char *next_page; /* NULL on the last. */
} pippin_http_request;

pippin_status pippin_http_get(pippin_http *http, pippin_http_request *request);
void pippin_http_close(pippin_http *http);
/* Percent-encodes all but the characters in `keep`. */
const char *pippin_http_escape(pippin_cli *cli, const char *text, const char *keep);

#endif
