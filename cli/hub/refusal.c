#include "hub/refusal.h"

#include <stdio.h>
#include <string.h>

enum { MAX_REASON_BYTES = 400 };

static const pippin_json *first(const pippin_json *value) {
    return pippin_json_is(value, PIPPIN_JSON_ARRAY) && value->count ? &value->items[0] : value;
}

/* {"error": TEXT or [TEXT]}, {"errors": [{"message": TEXT}]}, or any text but a web page. */
static const char *reason_in_body(pippin_cli *cli, const pippin_refusal *refusal) {
    const pippin_json *body;
    if (pippin_json_parse(&cli->arena, refusal->body, refusal->body_size, &body, NULL) != PIPPIN_OK)
        return refusal->type && strcasestr(refusal->type, "html") ? NULL : refusal->body;
    const char *error = pippin_json_string(first(pippin_json_get(body, "error")));
    return error ? error : pippin_json_string(pippin_json_get(first(pippin_json_get(body, "errors")), "message"));
}

pippin_status pippin_refusal_explain(pippin_cli *cli, const pippin_refusal *refusal) {
    const char *given = refusal->message ? refusal->message : reason_in_body(cli, refusal);
    char *reason = pippin_cli_format(cli, "%.*s", MAX_REASON_BYTES, given ? given : "");
    for (char *at = reason; (at = strpbrk(at, "\r\n\t"));) *at = ' ';
    while (strlen(reason) && strchr(" .", reason[strlen(reason) - 1])) reason[strlen(reason) - 1] = 0;

    bool denied = refusal->status == 401 || refusal->status == 403;
    const char *summary = denied ? "no access" : refusal->status == 404 ? "not found on the hub" : "the hub refuses";
    return pippin_fail(cli->err, PIPPIN_ERR_IO, "%s (HTTP %ld%s%.64s)%s%s%s", summary, refusal->status,
                       refusal->code ? ", " : "", refusal->code ? refusal->code : "", *reason ? ": " : "", reason,
                       denied ? "; check the name; " PIPPIN_HUB_ACCESS_HINT : "");
}

long pippin_refusal_wait(const pippin_refusal *refusal) {
    /* A quota is "name";r=REQUESTS LEFT;t=SECONDS until it is renewed, which may have been rounded down. */
    for (const char *at = refusal->status == 429 ? refusal->rate_limit : NULL; at && (at = strchr(at, '"')); at++) {
        long left, seconds;
        // NOLINTNEXTLINE(cert-err34-c): nine digits fit
        if (sscanf(at, "\" ; r = %9ld ; t = %9ld", &left, &seconds) == 2 && !left && seconds >= 0) return seconds + 1;
    }
    return refusal->retry_after;
}
