/* Answers. Each route has a writer, which sees a choice as its reasoning, its text and its calls, in that order. As
 * JSON, log-probabilities take ten times their memory, so they are spelled only as the client reads them. */
#ifndef PIPPIN_SERVER_REPLY_H
#define PIPPIN_SERVER_REPLY_H

#include "output.h"

/* A choice so far. The `fresh` bytes of its texts have not been sent. */
typedef struct {
    pippin_buffer content_text, reasoning_text;
    pippin_call_parser *parser;
    pippin_text reasoning;
    pippin_answer answer;
    bool fresh;                /* There is something to send. */
    size_t begun, ended;       /* Its parts that a stream has come to. */
    bool opened, closed;       /* Its first and its last event have been written. */
    size_t offset, characters; /* Where in the text its listed tokens end. */
} server_answer;

typedef struct server_reply server_reply;

/* Writes a list's item for one token. `values` is the token and its alternatives. */
typedef void server_item_writer(pippin_json_writer *json, const server_reply *reply, server_answer *answer,
                                const pippin_token_value *values, size_t count);

typedef struct {
    size_t offset, choice;
    server_item_writer *put;
} server_token_list;

struct server_reply {
    const server_task_request *request;
    const char *id;
    int64_t created;
    server_answer *answers;
    size_t events; /* Written so far, where they have names. */

    pippin_buffer outline;      /* The text, but for the items of these lists. */
    pippin_buffer lists;        /* Of server_token_list. */
    size_t written, list, item; /* How far it has come. */
};

/* Begins the whole reply. In a stream: the server-sent events for what `output` holds, and the closing ones once it is
 * done. A failure of its own ends `output` with a refusal. */
void server_reply_begin(server_reply *reply, server_output *output);
/* Adds the next piece for the same `output`, or nothing after the last. Only log-probabilities make several. */
void server_reply_continue(server_reply *reply, const server_output *output, pippin_buffer *out);
void server_reply_free(server_reply *reply);

/* The writers, which add to the outline. */
void server_write_completion(server_reply *reply, const server_output *output);
void server_write_response(server_reply *reply, const server_output *output);
void server_write_message(server_reply *reply, const server_output *output);

/* ---- What they share. */

typedef enum { SERVER_PART_REASONING, SERVER_PART_TEXT, SERVER_PART_CALL } server_part_kind;

typedef struct {
    server_part_kind kind;
    size_t index;     /* Among the answer's parts, of which empty texts are none. */
    pippin_text text; /* Of a call: its arguments. */
    const char *name;
    bool cut_off;
} server_part;

/* False past the last. */
bool server_answer_part(const server_answer *answer, size_t index, server_part *out);
/* Whether the model stopped for the results of its calls. */
bool server_answer_awaits_results(const server_answer *answer, const server_choice *choice);

typedef enum { SERVER_PART_BEGINS, SERVER_PART_GROWS, SERVER_PART_ENDS } server_part_event;
typedef void server_part_writer(server_reply *reply, server_part_event event, const server_part *part);
/* Reports what has happened to the first choice's parts since the last call. */
void server_reply_walk(server_reply *reply, const server_output *output, server_part_writer *write);

/* An event whose name is also the `type` of its object. */
pippin_json_writer server_event_begin(server_reply *reply, const char *type);
void server_event_end(pippin_json_writer *json);

void server_put_id(pippin_json_writer *json, const char *key, const server_reply *reply, const char *prefix,
                   size_t choice, size_t part);
/* Text that is JSON already. It ends in a NUL. */
void server_put_json(pippin_json_writer *json, const char *key, const char *text);
static inline void server_put_fresh(pippin_json_writer *json, const char *key, pippin_text text) {
    pippin_json_put_text(json, key, text.data + text.fresh, text.size - text.fresh);
}
/* The member "logprobs" of a choice. */
void server_put_logprobs(pippin_json_writer *json, server_reply *reply, size_t choice, bool listed);

#endif
