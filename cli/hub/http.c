#include "hub/http.h"

#include <ctype.h>
#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

#include "base/bytes.h"
#include "hub/refusal.h"

enum { MAX_REDIRECTS = 10, MAX_IGNORED_BODY = 1 << 20, RECEIVE_BUFFER = 1 << 19 };
enum { MAX_RETRIES = 5, MAX_BACKOFF_SECONDS = 8, MAX_WAIT_SECONDS = 3600 };

typedef struct {
    pippin_http *http;
    pippin_http_request *request;
    pippin_refusal *refusal;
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
    if (code != 200 && code != 206) {
        pippin_refusal *refusal = current->refusal;
        size_t kept = pippin_min(size, sizeof refusal->body - 1 - refusal->body_size);
        memcpy(refusal->body + refusal->body_size, data, kept);
        refusal->body_size += kept;
        return current->received > MAX_IGNORED_BODY ? 0 : size;
    }
    current->status = current->request->receive(current->request->context, offset, data, size);
    return current->status == PIPPIN_OK ? size : 0;
}

static void read_link(pippin_http_request *request, char *value) {
    char *relation = strstr(value, "rel=\"next\"");
    if (!relation) return;
    *relation = 0;
    char *open = strrchr(value, '<'), *close = open ? strchr(open, '>') : NULL;
    if (close) *close = 0, request->next_page = open + 1;
}

static size_t on_header(char *data, size_t unit, size_t count, void *context) {
    const exchange *current = context;
    size_t size = unit * count;
    char *value = pippin_cli_format(current->http->cli, "%.*s", (int)size, data);
    const char *name = strsep(&value, ":");
    if (!value) return size;
    value += strspn(value, " \t");
    value[strcspn(value, "\r\n")] = 0;
    if (!*value) return size;
    pippin_refusal *refusal = current->refusal;
    if (!strcasecmp(name, "Link")) read_link(current->request, value);
    if (!strcasecmp(name, "X-Error-Code")) refusal->code = value;
    if (!strcasecmp(name, "X-Error-Message")) refusal->message = value;
    if (!strcasecmp(name, "Content-Type")) refusal->type = value;
    if (!strcasecmp(name, "RateLimit")) refusal->rate_limit = value;
    if (!strcasecmp(name, "Retry-After")) {
        long seconds = strtol(value, NULL, 10); /* Or else it is a date. */
        if (!isdigit((unsigned char)*value)) seconds = (long)(curl_getdate(value, NULL) - time(NULL));
        refusal->retry_after = seconds < 0 ? -1 : seconds;
    }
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

static pippin_status perform(pippin_http *http, pippin_http_request *request, const char *url,
                             pippin_refusal *refusal) {
    pippin_cli *cli = http->cli;
    const pippin_hub_settings *settings = http->settings;
    struct curl_slist *headers = NULL;
    if (settings->token && has_origin_of(url, settings->endpoint))
        headers = pippin_cli_need(
            curl_slist_append(NULL, pippin_cli_format(cli, "Authorization: Bearer %s", settings->token)));
    *refusal = (pippin_refusal){.retry_after = -1};
    exchange current = {.http = http, .request = request, .refusal = refusal};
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
    refusal->status = response_code(http);
    if (current.status != PIPPIN_OK || result == CURLE_OK) return current.status;
    request->setback = PIPPIN_SETBACK_NETWORK;
    const char *host = strstr(url, "//") + 2; /* The rest of a redirected address is a signature. */
    size_t size = strcspn(host, "/?");
    for (const char *at; (at = memchr(host, '@', size)); host = at + 1) size -= (size_t)(at + 1 - host);
    return pippin_fail(cli->err, PIPPIN_ERR_IO, "%.*s: %s", (int)size, host, curl_easy_strerror(result));
}

/* Succeeds whatever the last reply's status is. */
static pippin_status follow_redirects(pippin_http *http, pippin_http_request *request, pippin_refusal *refusal) {
    pippin_error *err = http->cli->err;
    /* Redirects are followed here because libcurl before 7.83 passes the token on to another port or scheme. */
    const char *url = request->url;
    for (int hop = 0; hop <= MAX_REDIRECTS; hop++) {
        if (!may_visit(url, http->settings->endpoint))
            return pippin_fail(err, PIPPIN_ERR_IO, "the hub points to an address that is not HTTPS");
        PIPPIN_TRY(perform(http, request, url, refusal));
        const char *target = NULL;
        curl_easy_getinfo(http->curl, CURLINFO_REDIRECT_URL, &target);
        if (!target) return PIPPIN_OK;
        url = pippin_cli_format(http->cli, "%s", target);
    }
    return pippin_fail(err, PIPPIN_ERR_IO, "more than %d redirects", MAX_REDIRECTS);
}

/* Sets the pause before the next try, if one is worth making. The statuses and pauses are huggingface_hub's. */
static pippin_setback judge(pippin_http *http, const pippin_refusal *refusal) {
    if (refusal->code && !strcmp(refusal->code, "RevisionNotFound")) return PIPPIN_SETBACK_NONE;
    long status = refusal->status, asked = pippin_refusal_wait(refusal);
    bool busy = status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504);
    if (!busy || http->retries == MAX_RETRIES) return PIPPIN_SETBACK_REFUSED;
    if (asked > MAX_WAIT_SECONDS) {
        pippin_error_prepend(http->cli->err, "try again in %ld minutes", asked / 60 + 1);
        return PIPPIN_SETBACK_REFUSED;
    }
    http->pause = asked >= 0 ? asked : (long)pippin_min((size_t)1 << http->retries, MAX_BACKOFF_SECONDS);
    http->retries++;
    return PIPPIN_SETBACK_BUSY;
}

pippin_status pippin_http_get(pippin_http *http, pippin_http_request *request) {
    if (!http->curl) open_handle(http);
    pippin_status status;
    do {
        if (http->pause) {
            if (request->progress) pippin_bar_end(request->progress);
            pippin_cli_note("the hub is busy; waiting %ld s before retry %d of %d", http->pause, http->retries,
                            MAX_RETRIES);
            sleep((unsigned)http->pause);
            http->pause = 0;
        }
        request->setback = PIPPIN_SETBACK_NONE;
        pippin_refusal refusal;
        status = follow_redirects(http, request, &refusal);
        if (status == PIPPIN_OK && refusal.status != 200 && refusal.status != 206) {
            status = pippin_refusal_explain(http->cli, &refusal);
            request->setback = judge(http, &refusal);
        }
    } while (request->setback == PIPPIN_SETBACK_BUSY && !request->impatient);
    if (request->setback != PIPPIN_SETBACK_BUSY) http->retries = 0;
    return status;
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
