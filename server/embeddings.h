/* OpenAI's /v1/embeddings: its input, the work, and its reply. */
#ifndef PIPPIN_SERVER_EMBEDDINGS_H
#define PIPPIN_SERVER_EMBEDDINGS_H

#include "output.h"

/* Reads `input` and `encoding_format`. `root` is the body's object. */
bool server_embeddings_read(const pippin_json *root, server_task_request *request, server_refusal *refusal);
/* Runs on the caller's thread, and sets the output's content or, unless `callback` has, its refusal. */
void server_embeddings_answer(pippin_scheduler *scheduler, const server_task_request *request,
                              pippin_embed_callback *callback, void *context, server_output *output);

#endif
