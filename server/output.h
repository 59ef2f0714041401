/* What a job has produced, on its way from the scheduler's thread to a connection's. */
#ifndef PIPPIN_SERVER_OUTPUT_H
#define PIPPIN_SERVER_OUTPUT_H

#include "request.h"

typedef struct {
    /* Since it was last taken. */
    pippin_buffer content, reasoning;
    /* Of pippin_token_value: each token, followed by its `top_count` alternatives. A prompt's first has a NaN. */
    pippin_buffer logprobs;

    /* Since the start. */
    pippin_progress counts; /* Only its numbers: what it pointed to is the session's. */
    const char *stop;       /* The request's stop string that ended it. */
    bool echoed, done;
} server_choice;

typedef struct {
    server_choice *choices;
    size_t choice_count;
    pippin_buffer content; /* A decision's reply. */

    pippin_progress counts; /* The choices' sums, in which a prompt counts once; the longest times; the first seed. */
    double queue_seconds, first_token_seconds;
    bool started, news, done;
    server_refusal refusal;
    server_refusal problem; /* Of a decision's first unanswered question, if there is one. */
} server_output;

/* False when out of memory. */
bool server_output_open(server_output *output, const server_task_request *request);
/* Adds what the last step of a choice's session gave. */
void server_output_add(server_output *output, const server_task_request *request, size_t index,
                       const pippin_progress *progress);
/* Takes what pippin_decide gave. */
void server_output_set_decision(server_output *output, const pippin_decider *decider, pippin_status status,
                                const char *reply, const pippin_error *err);
static inline bool server_choice_has_news(const server_choice *choice) {
    return choice->content.size || choice->reasoning.size || choice->logprobs.size;
}
/* `to` becomes what `from` was; `from` keeps its totals, and gets the emptied buffers of `to`. Both were opened for one
 * request. */
void server_output_move(server_output *to, server_output *from);
void server_output_free(server_output *output);

#endif
