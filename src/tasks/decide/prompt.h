/* Decision 2.0's prompt for one question. */
#ifndef PIPPIN_TASKS_DECIDE_PROMPT_H
#define PIPPIN_TASKS_DECIDE_PROMPT_H

#include "tasks/decide/request.h"
#include "text/tokenizer.h"

/* Sets the question's tokens and candidates, which live in `arena`. PIPPIN_ERR_LIMIT far past the request's limit. */
pippin_status pippin_decision_prompt(const pippin_tokenizer *tokenizer, const pippin_request *request,
                                     pippin_question *question, pippin_arena *arena, pippin_error *err);

#endif
