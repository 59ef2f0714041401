/* Answers, in OpenAI's shapes. As JSON, log-probabilities take ten times their memory, so they are spelled only as the
 * client reads them. */
#ifndef PIPPIN_SERVER_REPLY_H
#define PIPPIN_SERVER_REPLY_H

#include "output.h"
#include "request.h"

typedef struct pippin_reply pippin_reply;

/* Writes a list's item for one token. `values` is the token and its alternatives. */
typedef void pippin_item_writer(pippin_json_writer *json, pippin_reply *reply, const pippin_token_value *values,
                                size_t count);

struct pippin_reply {
    const pippin_task_request *request;
    const char *id;
    int64_t created;
    bool opened;        /* The stream's first event has been written. */
    size_t text_offset; /* Characters in the tokens so far. */

    pippin_buffer outline; /* The text, but for the items of these lists. */
    struct {
        size_t offset;
        pippin_item_writer *put;
    } lists[4];
    size_t list_count;
    size_t written, list, item; /* How far it has come. */
};

/* Begins the whole reply. In a stream: the server-sent events for what `output` holds, and the closing ones once it is
 * done. */
void pippin_reply_begin(pippin_reply *reply, const pippin_output *output);
/* Adds the next piece for the same `output`, or nothing after the last. Only log-probabilities make several. */
void pippin_reply_continue(pippin_reply *reply, const pippin_output *output, pippin_buffer *out);
void pippin_reply_free(pippin_reply *reply);

#endif
