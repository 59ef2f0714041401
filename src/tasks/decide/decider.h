/* What the library needs of a decider beyond the public functions. */
#ifndef PIPPIN_TASKS_DECIDE_DECIDER_H
#define PIPPIN_TASKS_DECIDE_DECIDER_H

#include "pippin/decide.h"
#include "tasks/decide/request.h"

/* pippin_decide for a row of a data set, without the reply's text. */
pippin_status pippin_decider_answer_record(pippin_decider *decider, const char *text, size_t size, pippin_error *err);
/* Of the last request. NULL past its end, when it failed as a whole, and for no decider. */
const pippin_question *pippin_decider_question(const pippin_decider *decider, size_t index);

#endif
