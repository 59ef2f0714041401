/* Answers, in OpenAI's shapes. As JSON, log-probabilities take ten times their memory, so they are spelled only as the
 * client reads them. */
#ifndef PIPPIN_SERVER_REPLY_H
#define PIPPIN_SERVER_REPLY_H

#include "output.h"
#include "request.h"

typedef struct server_reply server_reply;

/* Writes a list's item for one token. `values` is the token and its alternatives. */
typedef void server_item_writer(pippin_json_writer *json, server_reply *reply, const pippin_token_value *values,
                                size_t count);

struct server_reply {
    const server_task_request *request;
    const char *id;
    int64_t created;
    bool opened;        /* The stream's first event has been written. */
    size_t text_offset; /* Characters in the tokens so far. */

    pippin_buffer outline; /* The text, but for the items of these lists. */
    struct {
        size_t offset;
        server_item_writer *put;
    } lists[4];
    size_t list_count;
    size_t written, list, item; /* How far it has come. */
};

/* Begins the whole reply. In a stream: the server-sent events for what `output` holds, and the closing ones once it is
 * done. */
void server_reply_begin(server_reply *reply, const server_output *output);
/* Adds the next piece for the same `output`, or nothing after the last. Only log-probabilities make several. */
void server_reply_continue(server_reply *reply, const server_output *output, pippin_buffer *out);
void server_reply_free(server_reply *reply);

#endif
