/* Messages in OpenAI's form, rewritten for what a template can do. */
#ifndef PIPPIN_TEXT_MESSAGES_H
#define PIPPIN_TEXT_MESSAGES_H

#include "base/text_range.h"
#include "text/tools.h"

/* Ends the last message's content when that is to be continued, as in transformers. */
#define PIPPIN_CONTINUE_TAG "CONTINUE_FINAL_MESSAGE_TAG"

typedef struct {
    pippin_json list;
    const char **origins; /* For each message: NULL, or a pippin_text_origin for each byte of its content. */
} pippin_messages;

/* `given` is an array of objects, and `tools` may be NULL. The result lives in `arena`. */
pippin_status pippin_messages_adapt(pippin_arena *arena, const pippin_json *given, const pippin_tools *tools,
                                    bool continued, pippin_messages *out, pippin_error *err);

/* A system prompt may teach the model its tags, and the model's own earlier words hold them. */
pippin_text_origin pippin_message_origin(const pippin_json *message);

/* Whether `text` holds the calls of a message in that format. Their arguments are objects. */
bool pippin_text_has_calls(const char *text, const pippin_tool_format *format, const pippin_json *calls);

#endif
