/* The speculation controller: who drafts, and how many tokens. A pass with k drafts yields an expected number of tokens
 * and has a cost; both are learnt from the session's own passes, and the best ratio wins, which may be that of no
 * drafts. This file does no timing and knows no model. Costs are in units of a pass of one row. */
#ifndef PIPPIN_DRAFTERS_CONTROLLER_H
#define PIPPIN_DRAFTERS_CONTROLLER_H

#include "drafters/draft.h"

enum { PIPPIN_CONTROLLER_KNOTS = 16 };

typedef struct {
    double hits, trials; /* Older ones count for less. */
} pippin_tally;

/* How one source's drafts have fared. */
typedef struct {
    pippin_tally first, later; /* A draft's first token, and a later one after a right one. */
    pippin_tally grades[PIPPIN_DRAFT_GRADES];
    pippin_tally claims; /* Hits against the sum of the confidences, for the grades that have few trials. */
    /* The last draft. It is scored against the tokens as they come, so it need not have been verified. */
    pippin_draft watched;
    size_t scored;
} pippin_draft_record;

typedef struct {
    pippin_draft_record lookup, network;
    bool stepwise;     /* The network's cost is that of a token, and not of a draft. */
    bool probing;      /* Its last draft was not verified. */
    double speed;      /* What that draft promised before it was made. */
    double draft_cost; /* Of the network. */
    size_t drafts_timed;
    double savings; /* What probes may spend. */

    double unit_seconds;                   /* 0 before the first pass. */
    double costs[PIPPIN_CONTROLLER_KNOTS]; /* Of passes of some sizes; 0 where none was seen. */
    size_t last_rows;
    size_t until_plain, plain_interval; /* In passes. */
} pippin_controller;

void pippin_controller_init(pippin_controller *controller, bool stepwise);
/* For a new request. The costs stay, and so does what was learnt of the text, unless it is to `forget` that. */
void pippin_controller_restart(pippin_controller *controller, bool forget);

/* Once before each pass, which `sessions` share. Returns how many tokens to verify of what lookup has `found`. Where it
 * leaves `draft->most` above 0, the network is to make that draft instead. */
size_t pippin_controller_choose(pippin_controller *controller, const pippin_draft *found, pippin_draft *draft,
                                size_t sessions);
/* The draft took `seconds`, after `extra_seconds` of catching up. Returns how many of its tokens to verify. */
size_t pippin_controller_drafted(pippin_controller *controller, const pippin_draft *draft, size_t sessions,
                                 double seconds, double extra_seconds);
/* A pass in which all sessions were decoding; `rows` counts those of all. */
void pippin_controller_passed(pippin_controller *controller, size_t rows, double seconds);

#endif
