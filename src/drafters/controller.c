#include "drafters/controller.h"

#include <math.h>

enum {
    CHEAP_ROWS = 12, /* Up to about here, a pass is bound by reading the weights. */
    PROBE_TOKENS = 4,
    FIRST_PLAIN_INTERVAL = 6,
    LAST_PLAIN_INTERVAL = 96
};

static const size_t knots[PIPPIN_CONTROLLER_KNOTS] = {1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 512, 2048};

/* What is assumed until it has been measured. The costs are on the low side, so that larger blocks get tried. */
static const double FIRST_CHANCES[PIPPIN_DRAFT_GRADES] = {0.3, 0.45, 0.6, 0.85};
static const double LATER_CHANCES[PIPPIN_DRAFT_GRADES] = {0.5, 0.6, 0.75, 0.9};
static const double ASSUMED_TRIALS = 2, CHEAP_ROW_COST = 0.03, DEAR_ROW_COST = 0.05, ASSUMED_DRAFT_COST = 0.15;

static const double MEMORY = 0.92, LATER_MEMORY = 0.98, PROBE_MEMORY = 0.75; /* What a trial leaves of older ones. */
static const double MARGIN = 1.04;        /* Drafting has to promise this much, since the estimates are noisy. */
static const double PROBE_SHARE = 0.01;   /* Of the time. */
static const double FORGIVENESS = 0.9995; /* A size that one slow pass made look dear is tried again in the end. */

void pippin_controller_init(pippin_controller *controller) {
    *controller = (pippin_controller){.costs = {1}, .plain_interval = FIRST_PLAIN_INTERVAL};
    for (int grade = 0; grade < PIPPIN_DRAFT_GRADES; grade++) {
        controller->first[grade] = (pippin_tally){ASSUMED_TRIALS * FIRST_CHANCES[grade], ASSUMED_TRIALS};
        controller->later[grade] = (pippin_tally){ASSUMED_TRIALS * LATER_CHANCES[grade], ASSUMED_TRIALS};
    }
}

void pippin_controller_restart(pippin_controller *controller) {
    controller->watch.count = controller->watch.scored = controller->last_rows = 0;
    controller->savings = fmax(controller->savings, 0);
}

static void count_trial(pippin_tally *tally, bool hit, double memory) {
    *tally = (pippin_tally){tally->hits * memory + hit, tally->trials * memory + 1};
}

static double chance(pippin_tally tally) { return tally.hits / tally.trials; }

static void score(pippin_controller *controller, const int32_t *tokens, size_t length) {
    while (controller->watch.scored < controller->watch.count &&
           controller->watch.position + controller->watch.scored < length) {
        size_t at = controller->watch.scored++;
        bool hit = controller->watch.tokens[at] == tokens[controller->watch.position + at];
        /* Probes that cost something are rare, so each has to count for more, and a hit earns the next one. */
        bool rare = controller->watch.probe && controller->draft_cost > PROBE_SHARE;
        if (at)
            count_trial(&controller->later[controller->watch.grade], hit, rare ? MEMORY : LATER_MEMORY);
        else
            count_trial(&controller->first[controller->watch.grade], hit, rare ? PROBE_MEMORY : MEMORY);
        if (!hit) controller->watch.count = 0;
        if (hit && at == 1 && rare) controller->savings = fmax(controller->savings, 0) + controller->draft_cost;
    }
}

/* On the line between the measured sizes on either side, or onward from the largest. */
static double cost_of(const pippin_controller *controller, size_t rows) {
    size_t below = 0;
    for (size_t at = 1; at < PIPPIN_CONTROLLER_KNOTS; at++) {
        if (!controller->costs[at]) continue;
        if (knots[at] >= rows) {
            double share = (double)(rows - knots[below]) / (double)(knots[at] - knots[below]);
            return controller->costs[below] + share * (controller->costs[at] - controller->costs[below]);
        }
        below = at;
    }
    double slope = below ? (controller->costs[below] - 1) / (double)(knots[below] - 1) : 0;
    size_t bend = pippin_max(knots[below], pippin_min(rows, CHEAP_ROWS));
    return controller->costs[below] + fmax(slope, CHEAP_ROW_COST) * (double)(bend - knots[below]) +
           fmax(slope, DEAR_ROW_COST) * (double)(rows - bend);
}

/* As if every session in the pass chose the same, since they share its cost. */
static size_t best_count(const pippin_controller *controller, int grade, size_t most, size_t sessions) {
    double best = MARGIN / cost_of(controller, sessions), tokens = 1, reach = chance(controller->first[grade]);
    /* Later drafts are scored only after a hit, so misses alone would leave their chance at what was assumed. */
    double later = fmin(chance(controller->later[grade]), 2 * reach);
    size_t chosen = 0;
    for (size_t count = 1; count <= most; count++) {
        tokens += reach;
        reach *= later;
        double speed =
            tokens / (cost_of(controller, sessions * (count + 1)) + (double)sessions * controller->draft_cost);
        if (speed <= best) continue;
        best = speed;
        chosen = count;
    }
    return chosen;
}

pippin_draft_plan pippin_controller_choose(pippin_controller *controller, const int32_t *tokens, size_t length,
                                           int grade, size_t most, size_t sessions) {
    score(controller, tokens, length);
    controller->savings =
        fmin(controller->savings + PROBE_SHARE / (double)sessions, controller->draft_cost + PROBE_SHARE);
    size_t count = grade == PIPPIN_NO_DRAFT ? 0 : best_count(controller, grade, most, sessions);
    /* Only a plain pass now and then shows what the others are to be compared with. */
    if (count && controller->until_plain) {
        controller->until_plain--;
        return (pippin_draft_plan){pippin_min(count + 1, most), count}; /* One more shows whether more would pay. */
    }
    if (!controller->until_plain) {
        controller->until_plain = controller->plain_interval;
        controller->plain_interval = pippin_min(2 * controller->plain_interval, LAST_PLAIN_INTERVAL);
        return (pippin_draft_plan){0};
    }
    bool watching = controller->watch.scored < controller->watch.count;
    bool probe = grade != PIPPIN_NO_DRAFT && !watching && controller->savings >= controller->draft_cost;
    return (pippin_draft_plan){probe ? pippin_min(PROBE_TOKENS, most) : 0};
}

void pippin_controller_drafted(pippin_controller *controller, pippin_draft_plan plan, int grade, const int32_t *drafts,
                               size_t position, double seconds, double extra_seconds) {
    memcpy(controller->watch.tokens, drafts, plan.drafted * sizeof *drafts);
    controller->watch.position = position;
    controller->watch.count = plan.drafted;
    controller->watch.scored = 0;
    controller->watch.grade = grade;
    controller->watch.probe = !plan.verified;
    if (!controller->unit_seconds) return;
    double cost = seconds / controller->unit_seconds;
    if (!plan.verified) controller->savings -= cost + extra_seconds / controller->unit_seconds;
    /* The first draft also pays for its memory. Later, a disturbance only ever adds time. */
    if (controller->drafts_timed++ < 2)
        controller->draft_cost = controller->drafts_timed == 1 ? fmin(cost, ASSUMED_DRAFT_COST) : cost;
    else
        controller->draft_cost += (cost < controller->draft_cost ? 0.5 : 0.2) *
                                  (fmin(cost, 2 * controller->draft_cost) - controller->draft_cost);
}

/* A pass of `rows` took `surprise` times as long as was thought. */
static void revise_cost(pippin_controller *controller, size_t rows, double surprise) {
    size_t at = 1;
    while (at + 1 < PIPPIN_CONTROLLER_KNOTS && knots[at] < rows) at++;
    double factor = pow(fmin(fmax(surprise, 0.25), controller->costs[at] ? 2 : 4), controller->costs[at] ? 0.4 : 0.8);
    controller->costs[at] = fmin(fmax(cost_of(controller, knots[at]) * factor, 1), (double)knots[at]);
}

/* All passes slow down as the context grows or the machine gets busy. So sizes are only compared between one pass and
 * the next, and every other change goes into the unit. */
void pippin_controller_passed(pippin_controller *controller, size_t rows, double seconds) {
    if (!(seconds > 0)) return;
    size_t last = controller->last_rows;
    controller->last_rows = rows;
    if (!last) {
        controller->unit_seconds = seconds / cost_of(controller, rows);
        return;
    }
    double surprise = seconds / (controller->unit_seconds * cost_of(controller, rows));
    if (3 * rows >= 4 * last) revise_cost(controller, rows, surprise);
    if (3 * last >= 4 * rows) {
        double last_seconds = controller->unit_seconds * cost_of(controller, last);
        revise_cost(controller, last, 1 / surprise);
        controller->unit_seconds = last_seconds / cost_of(controller, last);
    }
    controller->unit_seconds +=
        0.4 * (fmin(seconds / cost_of(controller, rows), 2 * controller->unit_seconds) - controller->unit_seconds);
    for (size_t at = 1; at < PIPPIN_CONTROLLER_KNOTS; at++)
        if (controller->costs[at]) controller->costs[at] = 1 + (controller->costs[at] - 1) * FORGIVENESS;
}
