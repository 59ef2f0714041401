/* A request's body, checked and turned into the library's terms. Knows nothing of connections. */
#ifndef PIPPIN_SERVER_REQUEST_H
#define PIPPIN_SERVER_REQUEST_H

#include "access.h"
#include "catalog.h"
#include "refusal.h"

typedef enum { SERVER_TASK_CHAT = 1, SERVER_TASK_COMPLETION = 2, SERVER_TASK_DECISION = 4 } server_task_kind;

typedef struct {
    pippin_arena arena; /* Holds all that the fields point to. */
    server_task_kind kind;
    const server_served *served;
    const char *cache_key, *user; /* As JSON, or NULL. */
    server_cache_owner owner;     /* The caller sets this. */

    const int32_t *prompt;
    size_t prompt_count;
    pippin_generate_options generate;
    bool stream, stream_usage, cache_prompt;

    const char *body; /* Of a decision. */
    size_t body_size;
    double temperature;
} server_task_request;

/* Free `out->arena`, whatever the result. */
bool server_task_request_read(const server_catalog *catalog, server_task_kind kind, const char *body, size_t size,
                              server_task_request *out, server_refusal *refusal);

/* The parts of that: `root` is the body's object. */
bool server_task_request_read_fields(const pippin_json *root, server_task_request *request, server_refusal *refusal);
bool server_task_request_read_prompt(const pippin_json *root, server_task_request *request, server_refusal *refusal);

#endif
