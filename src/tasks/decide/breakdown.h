/* Labelled answers by question id: each label's precision and recall, and what is taken for what. */
#ifndef PIPPIN_TASKS_DECIDE_BREAKDOWN_H
#define PIPPIN_TASKS_DECIDE_BREAKDOWN_H

#include "base/map.h"
#include "learning/evidence.h"
#include "tasks/decide/request.h"

/* Zeroed at first. Running out of memory is sticky, and shows in what it writes. */
typedef struct {
    pippin_arena arena;
    pippin_map by_id;
    struct pippin_question_tally *first, *last;
    bool failed;
} pippin_breakdown;

/* Options are numbered as in label.h; `answer` may be none. */
void pippin_breakdown_add(pippin_breakdown *breakdown, const pippin_question *question, int label, int answer,
                          pippin_prediction prediction);
/* The member `by_question`. */
void pippin_breakdown_put(const pippin_breakdown *breakdown, pippin_json_writer *json, double target);
void pippin_breakdown_free(pippin_breakdown *breakdown);

#endif
