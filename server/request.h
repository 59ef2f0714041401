/* A request's body, checked and turned into the library's terms. Every route that writes text is read into this one
 * form. Knows nothing of connections. */
#ifndef PIPPIN_SERVER_REQUEST_H
#define PIPPIN_SERVER_REQUEST_H

#include <string.h>

#include "access.h"
#include "catalog.h"
#include "refusal.h"

typedef enum {
    SERVER_TASK_CHAT = 1,
    SERVER_TASK_COMPLETION = 2,
    SERVER_TASK_DECISION = 4,
    SERVER_TASK_RESPONSE = 8, /* OpenAI's Responses API. */
    SERVER_TASK_MESSAGE = 16, /* Anthropic's Messages API. */
    SERVER_TASK_TOKEN_COUNT = 32,
    SERVER_TASK_EMBEDDING = 64
} server_task_kind;

enum { SERVER_MAX_CHOICES = 256 };

typedef struct {
    const int32_t *ids;
    size_t count;
    const char *text; /* With `echo`. */
    size_t size;
} server_prompt;

/* A member that a reply of the Responses API repeats. */
typedef struct {
    const char *name, *json;
} server_setting;

typedef enum { SERVER_REASONING_DEFAULT, SERVER_REASONING_OFF, SERVER_REASONING_ON } server_reasoning;

typedef struct {
    pippin_arena arena; /* Holds all that the fields point to, but for `tools` and `grammar`. */
    server_task_kind kind;
    const server_served *served;
    const char *cache_key, *user; /* As JSON, or NULL. */
    server_cache_owner owner;     /* The caller sets this. */

    const server_prompt *prompts;
    size_t prompt_count, n; /* Each prompt gets `n` choices. */
    pippin_generate_options generate;
    bool stream, stream_usage, cache_prompt;
    bool echo, no_answer;

    pippin_tools *tools; /* NULL unless the answer may have calls. */
    pippin_grammar *grammar;
    pippin_tool_choice choice; /* Its schema holds without tools too. */
    bool no_calls, continues, opens_turn;
    server_reasoning reasoning;
    const char *schema_field, *reasoning_field; /* Static text: the members to blame. */
    const server_setting *settings;             /* Up to one without a name. */

    const char *body; /* Of a decision. */
    size_t body_size; /* Its size, or that of what else may be large: a list of prompts, or settings. */
    double temperature;

    struct {
        const pippin_embed_text *texts;
        size_t count, dimensions;
        const char *prompt_name;
        bool truncate, base64;
    } embed;
} server_task_request;

/* Free `out`, whatever the result. */
bool server_task_request_read(const server_catalog *catalog, server_task_kind kind, const char *body, size_t size,
                              server_task_request *out, server_refusal *refusal);
void server_task_request_free(server_task_request *request);

static inline size_t server_task_request_choices(const server_task_request *request) {
    return request->prompt_count * request->n;
}

/* The parts of reading: `root` is the body's object. */
bool server_task_request_read_fields(const pippin_json *root, server_task_request *request, server_refusal *refusal);
bool server_task_request_read_prompts(const pippin_json *root, server_task_request *request, server_refusal *refusal);
/* The most tokens that a prompt is encoded to. */
size_t server_prompt_room(const server_task_request *request);
/* Copies a prompt's ids, if they fit. `field` is the member that gave them. */
bool server_prompt_keep(server_prompt *prompt, const int32_t *ids, size_t count, const char *field,
                        server_task_request *request, server_refusal *refusal);
/* Evaluates to false, after the library has failed to encode a prompt. */
bool server_refuse_prompt(server_refusal *refusal, pippin_status status, const char *field, const pippin_error *err);
/* A value's compact text in the request's arena, or NULL. */
const char *server_task_request_keep(server_task_request *request, const pippin_json *value);

static inline bool server_is_word(const pippin_json *value, const char *word) {
    return pippin_json_string(value) && value->count == strlen(word) && !strcmp(value->text, word);
}

#endif
