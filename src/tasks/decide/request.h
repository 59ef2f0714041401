/* A request's questions, on their way from JSON to answers. */
#ifndef PIPPIN_TASKS_DECIDE_REQUEST_H
#define PIPPIN_TASKS_DECIDE_REQUEST_H

#include "checkpoint/decision_config.h"

#define PIPPIN_INVALID_QUESTION "invalid_question"
#define PIPPIN_MAX_LENGTH_EXCEEDED "max_length_exceeded"
#define PIPPIN_INVALID_MODEL_OUTPUT "invalid_model_output"

typedef struct {
    const char *key; /* Ends in a NUL, and may hold more. */
    size_t key_size;
    const pippin_json *description; /* NULL for a yes or a no that the caller did not describe. */
    double logit, probability;
} pippin_option;

typedef struct pippin_request pippin_request;

typedef struct {
    pippin_request *request;
    const pippin_json_member *source;
    const char *error;   /* One of the codes above, or NULL. Once it is set, what follows means nothing. */
    const char *problem; /* The same for a person. */
    pippin_question_type type;
    const pippin_json *instructions; /* NULL when there are none. */
    pippin_option *options;          /* In the order of the prompt. */
    size_t option_count;

    /* The prompt. The arrays are valid only until the question has its logits. */
    const int32_t *tokens;
    size_t token_count;
    const int32_t *candidates; /* For a decision head: the position of each option's last token. */
    void *prompt;              /* Whatever else the backend needs. */
} pippin_question;

struct pippin_request {
    pippin_arena arena;
    const pippin_json *state;
    pippin_question *questions;
    size_t count, input_tokens;
    double temperature; /* 0 when it gives none. */

    /* The caller sets these. */
    const pippin_json *own_questions; /* A fitted model's, for a request that has none; or NULL. */
    bool parse_special;
    bool is_record;    /* It is a row of a data set, which may hold anything else. */
    size_t max_tokens; /* Encoding gives up far past this; 0 for no limit. */
};

/* `request` starts zeroed but for those, and must not move; the caller frees its arena whatever the result. A bad
 * question is marked, not a failure. */
pippin_status pippin_request_parse(pippin_request *request, const char *text, size_t size, pippin_error *err);

/* A question's type, or PIPPIN_QUESTION_TYPES, and how many options or levels it lists. It need not be valid. */
pippin_question_type pippin_question_outline(const pippin_json *json, size_t *listed);

/* Gives a question an error. Its `problem` stays NULL when out of memory. */
PIPPIN_PRINTF(4)
void pippin_question_reject(pippin_request *request, pippin_question *question, const char *code, const char *format,
                            ...);

/* A string as it is, NULL as nothing; anything else as JSON, either compact with sorted keys or as Python writes it by
 * default. */
typedef enum { PIPPIN_PAYLOAD_CANONICAL, PIPPIN_PAYLOAD_SPACED } pippin_payload_style;
void pippin_payload_write(pippin_buffer *out, const pippin_json *payload, pippin_payload_style style);

#endif
