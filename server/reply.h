/* Answers, in OpenAI's shapes. */
#ifndef PIPPIN_SERVER_REPLY_H
#define PIPPIN_SERVER_REPLY_H

#include "output.h"
#include "request.h"

typedef struct {
    const pippin_task_request *request;
    const char *id;
    int64_t created;
    bool opened;        /* The stream's first event has been written. */
    size_t text_offset; /* Characters in the tokens so far. */
} pippin_reply;

void pippin_reply_write_whole(pippin_reply *reply, const pippin_output *output, pippin_buffer *out);
/* The server-sent events for what `output` holds, and the closing ones once it is done. */
void pippin_reply_write_events(pippin_reply *reply, const pippin_output *output, pippin_buffer *out);

#endif
