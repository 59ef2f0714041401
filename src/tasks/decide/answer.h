/* From logits to probabilities to the reply, all in double. */
#ifndef PIPPIN_TASKS_DECIDE_ANSWER_H
#define PIPPIN_TASKS_DECIDE_ANSWER_H

#include "tasks/decide/request.h"

/* Applies offsets and the temperature (0: the request's, or the config's), or rejects a question with a logit that is
 * not finite. */
void pippin_answer_settle(pippin_request *request, pippin_question *question, const pippin_decision_config *config,
                          double temperature);
/* The likeliest option; on a tie, no or the earliest. */
size_t pippin_answer_best(const pippin_question *question);
void pippin_reply_write(pippin_buffer *out, const pippin_request *request, const char *model_name);

#endif
