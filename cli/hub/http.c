#include "hub/http.h"

#include <ctype.h>
#include <curl/curl.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

enum { MAX_REDIRECTS = 10, MAX_IGNORED_BODY = 1 << 20, RECEIVE_BUFFER = 1 << 19 };

typedef struct {
    pippin_http *http;
    pippin_http_request *request;
    uint64_t received;
    pippin_status status; /* Of the receiver. */
} exchange;

static long response_code(const pippin_http *http) {
    long code = 0;
    curl_easy_getinfo(http->curl, CURLINFO_RESPONSE_CODE, &code);
    return code;
}

static size_t on_body(char *data, size_t unit, size_t count, void *context) {
    exchange *current = context;
    size_t size = unit * count;
    long code = response_code(current->http);
    uint64_t offset = (code == 206 ? current->request->from : 0) + current->received;
    current->received += size;
    if (code != 200 && code != 206) return current->received > MAX_IGNORED_BODY ? 0 : size;
    current->status = current->request->receive(current->request->context, offset, data, size);
    return current->status == PIPPIN_OK ? size : 0;
}

static size_t on_header(char *data, size_t unit, size_t count, void *context) {
    const exchange *current = context;
    size_t size = unit * count;
    if (size < 5 || strncasecmp(data, "link:", 5) != 0) return size;
    char *line = pippin_cli_format(current->http->cli, "%.*s", (int)size, data);
    char *relation = strstr(line, "rel=\"next\"");
    if (!relation) return size;
    *relation = 0;
    char *open = strrchr(line, '<'), *close = open ? strchr(open, '>') : NULL;
    if (close) *close = 0, current->request->next_page = open + 1;
    return size;
}

static void open_handle(pippin_http *http) {
    const pippin_hub_settings *settings = http->settings;
    CURL *curl = http->curl = pippin_cli_need(curl_easy_init());
    curl_easy_setopt(curl, CURLOPT_USERAGENT, pippin_cli_format(http->cli, "pippin/%s", pippin_version()));
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)RECEIVE_BUFFER);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    if (settings->ca_file) curl_easy_setopt(curl, CURLOPT_CAINFO, settings->ca_file);
    if (settings->ca_folder) curl_easy_setopt(curl, CURLOPT_CAPATH, settings->ca_folder);
}

void pippin_http_close(pippin_http *http) {
    if (http->curl) curl_easy_cleanup(http->curl);
    http->curl = NULL;
}

static bool has_origin_of(const char *url, const char *endpoint) {
    const char *host = strstr(endpoint, "//") + 2;
    size_t size = (size_t)(host - endpoint) + strcspn(host, "/");
    return !strncasecmp(url, endpoint, size) && url[size] == '/';
}

/* Whether the scheme is HTTP, and no less secure than the endpoint's. */
static bool may_visit(const char *url, const char *endpoint) {
    return !strncasecmp(url, "https://", 8) || (!strncasecmp(url, "http://", 7) && !strncmp(endpoint, "http://", 7));
}

static pippin_status perform(pippin_http *http, pippin_http_request *request, const char *url) {
    pippin_cli *cli = http->cli;
    const pippin_hub_settings *settings = http->settings;
    struct curl_slist *headers = NULL;
    if (settings->token && has_origin_of(url, settings->endpoint))
        headers = pippin_cli_need(
            curl_slist_append(NULL, pippin_cli_format(cli, "Authorization: Bearer %s", settings->token)));
    exchange current = {http, request};
    CURL *curl = http->curl;
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_RANGE,
                     request->from ? pippin_cli_format(cli, "%llu-", (unsigned long long)request->from) : NULL);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, request->timeout);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, request->timeout);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &current);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, &current);
    request->next_page = NULL;
    CURLcode result = curl_easy_perform(curl);
    curl_slist_free_all(headers);
    if (current.status != PIPPIN_OK || result == CURLE_OK) return current.status;
    request->transient = true;
    const char *host = strstr(url, "//") + 2; /* The rest of a redirected address is a signature. */
    size_t size = strcspn(host, "/?");
    for (const char *at; (at = memchr(host, '@', size)); host = at + 1) size -= (size_t)(at + 1 - host);
    return pippin_fail(cli->err, PIPPIN_ERR_IO, "%.*s: %s", (int)size, host, curl_easy_strerror(result));
}

static pippin_status explain(pippin_http_request *request, long code, pippin_error *err) {
    if (code == 200 || code == 206) return PIPPIN_OK;
    if (code == 401 || code == 403)
        return pippin_fail(err, PIPPIN_ERR_IO, "no access (HTTP %ld): check the name; " PIPPIN_HUB_ACCESS_HINT, code);
    if (code == 404) return pippin_fail(err, PIPPIN_ERR_IO, "not found on the hub (HTTP 404)");
    request->transient = code == 408 || code == 429 || code >= 500;
    return pippin_fail(err, PIPPIN_ERR_IO, "the hub answered HTTP %ld", code);
}

pippin_status pippin_http_get(pippin_http *http, pippin_http_request *request) {
    if (!http->curl) open_handle(http);
    pippin_error *err = http->cli->err;
    request->transient = false;
    /* Redirects are followed here because libcurl before 7.83 passes the token on to another port or scheme. */
    const char *url = request->url;
    for (int hop = 0; hop <= MAX_REDIRECTS; hop++) {
        if (!may_visit(url, http->settings->endpoint))
            return pippin_fail(err, PIPPIN_ERR_IO, "the hub points to an address that is not HTTPS");
        PIPPIN_TRY(perform(http, request, url));
        const char *target = NULL;
        curl_easy_getinfo(http->curl, CURLINFO_REDIRECT_URL, &target);
        if (!target) return explain(request, response_code(http), err);
        url = pippin_cli_format(http->cli, "%s", target);
    }
    return pippin_fail(err, PIPPIN_ERR_IO, "more than %d redirects", MAX_REDIRECTS);
}

const char *pippin_http_escape(pippin_cli *cli, const char *text, const char *keep) {
    char *escaped = pippin_cli_need(pippin_arena_alloc(&cli->arena, strlen(text) + 1, 3)), *end = escaped;
    for (; *text; text++) {
        unsigned char byte = (unsigned char)*text;
        if ((byte < 0x80 && isalnum(byte)) || strchr("-._~", byte) || strchr(keep, byte))
            *end++ = *text;
        else
            end += snprintf(end, 4, "%%%02X", byte);
    }
    return escaped;
}
