/* What the library needs of a decider beyond the public functions. */
#ifndef PIPPIN_TASKS_DECIDE_DECIDER_H
#define PIPPIN_TASKS_DECIDE_DECIDER_H

#include "pippin/decide.h"
#include "tasks/decide/request.h"

/* pippin_decide without the reply's text. `*out` is valid until the decider's next request. */
pippin_status pippin_decider_answer(pippin_decider *decider, const char *text, size_t size,
                                    const pippin_decide_options *options, const pippin_request **out,
                                    pippin_error *err);

#endif
