/* What a job has produced, on its way from the scheduler's thread to a connection's. */
#ifndef PIPPIN_SERVER_OUTPUT_H
#define PIPPIN_SERVER_OUTPUT_H

#include <pippin.h>

#include "refusal.h"

typedef struct {
    /* Since it was last taken. A decision's reply is its `content`. */
    pippin_buffer content, reasoning;
    pippin_buffer logprobs; /* Of pippin_token_value: each token, followed by its `top_count` alternatives. */

    /* Since the start. */
    pippin_progress counts; /* Only its numbers: what it pointed to is the session's. */
    double queue_seconds, first_token_seconds;
    bool started, done;
    server_refusal refusal;
    server_refusal problem; /* Of a decision's first unanswered question, if there is one. */
} server_output;

/* Adds what the session's last step gave. */
void server_output_add(server_output *output, const pippin_progress *progress, bool logprobs);
/* Takes what pippin_decide gave. */
void server_output_set_decision(server_output *output, const pippin_decider *decider, pippin_status status,
                                const char *reply, const pippin_error *err);
static inline bool server_output_has_news(const server_output *output) {
    return output->done || output->content.size || output->reasoning.size || output->logprobs.size;
}
/* `to` becomes what `from` was; `from` keeps its totals, and gets the emptied buffers of `to`. */
void server_output_move(server_output *to, server_output *from);
void server_output_free(server_output *output);

#endif
