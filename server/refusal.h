/* Why a request gets no answer. */
#ifndef PIPPIN_SERVER_REFUSAL_H
#define PIPPIN_SERVER_REFUSAL_H

#include "base/json.h"

typedef struct {
    unsigned status;  /* Of HTTP; 0 while nothing is refused. */
    const char *code; /* Static text. */
    char field[64];   /* The request's member at fault, or empty. */
    pippin_error error;
} server_refusal;

PIPPIN_PRINTF(5)
void server_refusal_set(server_refusal *out, unsigned status, const char *code, const char *field, const char *format,
                        ...);
/* Chooses the HTTP status for a failure of the library. `field` is blamed if the fault is the request's. */
void server_refusal_from(server_refusal *out, pippin_status status, const char *field, const char *message);

/* These evaluate to false. They are macros so that the analyser sees that. */
#define server_refuse(...) (server_refusal_set(__VA_ARGS__), false)
#define server_refuse_nomem(out) server_refuse((out), 500, "internal_error", NULL, "out of memory")

/* OpenAI's error shape, whose message TypeSafe's clients read too. */
void server_refusal_write(const server_refusal *refusal, pippin_buffer *out);
void server_refusal_put(pippin_json_writer *json, const server_refusal *refusal); /* Its one member. */
void server_refusal_write_anthropic(const server_refusal *refusal, pippin_buffer *out);

#endif
