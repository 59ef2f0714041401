/* A built-in question as a prompt, for the tasks that run a model on chats of their own. */
#ifndef PIPPIN_MODEL_QUESTION_H
#define PIPPIN_MODEL_QUESTION_H

#include "decoder/decoder.h"
#include "pippin/chat.h"

/* The same on any day. Fails without a template that works, and for ids that the decoder lacks. The caller frees
 * `*out`, which is NULL on failure. */
pippin_status pippin_question_encode(const pippin_chat *chat, const pippin_decoder *decoder, const char *question,
                                     pippin_prompt **out, pippin_error *err);

#endif
