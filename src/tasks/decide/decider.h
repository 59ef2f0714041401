/* What the library needs of a decider beyond the public functions. */
#ifndef PIPPIN_TASKS_DECIDE_DECIDER_H
#define PIPPIN_TASKS_DECIDE_DECIDER_H

#include "pippin/decide.h"
#include "tasks/decide/request.h"

/* pippin_decide without the reply's text. */
pippin_status pippin_decider_answer(pippin_decider *decider, const char *text, size_t size,
                                    const pippin_decide_options *options, pippin_error *err);
/* Of the last request. NULL past its end, when it failed as a whole, and for no decider. */
const pippin_question *pippin_decider_question(const pippin_decider *decider, size_t index);

#endif
