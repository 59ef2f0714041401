/* What the hub says when it does not serve a request. */
#ifndef PIPPIN_CLI_HUB_REFUSAL_H
#define PIPPIN_CLI_HUB_REFUSAL_H

#include "cli.h"

typedef struct {
    long status;
    /* The headers X-Error-Code, X-Error-Message, RateLimit and Content-Type; each may be NULL. */
    const char *code, *message, *rate_limit, *type;
    long retry_after; /* In seconds; -1 without that header. */
    char body[2048];  /* Its start, followed by a NUL. */
    size_t body_size;
} pippin_refusal;

/* Sets `cli->err`, with the hub's own reason. */
pippin_status pippin_refusal_explain(pippin_cli *cli, const pippin_refusal *refusal);
/* The seconds that the hub asks for before the next request, or -1. */
long pippin_refusal_wait(const pippin_refusal *refusal);

#define PIPPIN_HUB_ACCESS_HINT                                                                                         \
    "a private or gated model needs HF_TOKEN set to the token of an account that has been given access"

#endif
