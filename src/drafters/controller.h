/* The speculation controller: how many tokens to draft. A pass with k drafts yields an expected number of tokens and
 * has a cost; both are learnt from the session's own passes, and the best ratio wins, which may be that of no drafts.
 * This file does no timing and knows no model. Costs are in units of a pass of one row. */
#ifndef PIPPIN_DRAFTERS_CONTROLLER_H
#define PIPPIN_DRAFTERS_CONTROLLER_H

#include "drafters/drafter.h"

enum { PIPPIN_CONTROLLER_KNOTS = 16 };

typedef struct {
    double hits, trials; /* Older ones count for less. */
} pippin_tally;

typedef struct {
    /* How often a draft's first token is right, and a later one after a right one. */
    pippin_tally first[PIPPIN_DRAFT_GRADES], later[PIPPIN_DRAFT_GRADES];
    /* The last draft. It is scored against the tokens as they come, so it need not have been verified. */
    struct {
        int32_t tokens[PIPPIN_MAX_DRAFT_BLOCK];
        size_t position, count, scored;
        int grade;
        bool probe;
    } watch;

    double unit_seconds;                   /* 0 before the first pass. */
    double costs[PIPPIN_CONTROLLER_KNOTS]; /* Of passes of some sizes; 0 where none was seen. */
    size_t last_rows;
    double draft_cost;
    size_t drafts_timed;
    size_t until_plain, plain_interval; /* In passes. */
    double savings;                     /* What probes may spend. */
} pippin_controller;

typedef struct {
    size_t drafted, verified; /* A probe drafts, and verifies none. */
} pippin_draft_plan;

void pippin_controller_init(pippin_controller *controller);
void pippin_controller_restart(pippin_controller *controller); /* For a new request; what was learnt stays. */

/* Once before each pass. `tokens` is the request so far, and `sessions` share the pass. At most `most` are drafted. */
pippin_draft_plan pippin_controller_choose(pippin_controller *controller, const int32_t *tokens, size_t length,
                                           int grade, size_t most, size_t sessions);
/* The drafts for the tokens from `position` on took `seconds`, after `extra_seconds` of catching up. */
void pippin_controller_drafted(pippin_controller *controller, pippin_draft_plan plan, int grade, const int32_t *drafts,
                               size_t position, double seconds, double extra_seconds);
/* A pass in which all sessions were decoding; `rows` counts those of all. */
void pippin_controller_passed(pippin_controller *controller, size_t rows, double seconds);

#endif
