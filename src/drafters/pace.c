#include "drafters/pace.h"

#include <math.h>

enum {
    CHEAP_ROWS = 12, /* Up to about here, a pass is bound by reading the weights. */
    PROBE_TOKENS = 4,
    FIRST_PLAIN_INTERVAL = 6,
    LAST_PLAIN_INTERVAL = 96
};

static const size_t knots[PIPPIN_PACE_KNOTS] = {1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 512, 2048};

/* What is assumed until it has been measured. The costs are on the low side, so that larger blocks get tried. */
static const double FIRST_CHANCES[PIPPIN_DRAFT_GRADES] = {0.3, 0.45, 0.6, 0.85};
static const double LATER_CHANCES[PIPPIN_DRAFT_GRADES] = {0.5, 0.6, 0.75, 0.9};
static const double ASSUMED_TRIALS = 2, CHEAP_ROW_COST = 0.03, DEAR_ROW_COST = 0.05, ASSUMED_DRAFT_COST = 0.15;

static const double MEMORY = 0.92, LATER_MEMORY = 0.98, PROBE_MEMORY = 0.75; /* What a trial leaves of older ones. */
static const double MARGIN = 1.04;        /* Drafting has to promise this much, since the estimates are noisy. */
static const double PROBE_SHARE = 0.01;   /* Of the time. */
static const double FORGIVENESS = 0.9995; /* A size that one slow pass made look dear is tried again in the end. */

void pippin_pace_init(pippin_pace *pace) {
    *pace = (pippin_pace){.costs = {1}, .plain_interval = FIRST_PLAIN_INTERVAL};
    for (int grade = 0; grade < PIPPIN_DRAFT_GRADES; grade++) {
        pace->first[grade] = (pippin_tally){ASSUMED_TRIALS * FIRST_CHANCES[grade], ASSUMED_TRIALS};
        pace->later[grade] = (pippin_tally){ASSUMED_TRIALS * LATER_CHANCES[grade], ASSUMED_TRIALS};
    }
}

void pippin_pace_restart(pippin_pace *pace) {
    pace->watch.count = pace->watch.scored = pace->last_rows = 0;
    pace->savings = fmax(pace->savings, 0);
}

static void count_trial(pippin_tally *tally, bool hit, double memory) {
    *tally = (pippin_tally){tally->hits * memory + hit, tally->trials * memory + 1};
}

static double chance(pippin_tally tally) { return tally.hits / tally.trials; }

static void score(pippin_pace *pace, const int32_t *tokens, size_t length) {
    while (pace->watch.scored < pace->watch.count && pace->watch.position + pace->watch.scored < length) {
        size_t at = pace->watch.scored++;
        bool hit = pace->watch.tokens[at] == tokens[pace->watch.position + at];
        /* Probes that cost something are rare, so each has to count for more, and a hit earns the next one. */
        bool rare = pace->watch.probe && pace->draft_cost > PROBE_SHARE;
        if (at)
            count_trial(&pace->later[pace->watch.grade], hit, rare ? MEMORY : LATER_MEMORY);
        else
            count_trial(&pace->first[pace->watch.grade], hit, rare ? PROBE_MEMORY : MEMORY);
        if (!hit) pace->watch.count = 0;
        if (hit && at == 1 && rare) pace->savings = fmax(pace->savings, 0) + pace->draft_cost;
    }
}

/* On the line between the measured sizes on either side, or onward from the largest. */
static double cost_of(const pippin_pace *pace, size_t rows) {
    size_t below = 0;
    for (size_t at = 1; at < PIPPIN_PACE_KNOTS; at++) {
        if (!pace->costs[at]) continue;
        if (knots[at] >= rows) {
            double share = (double)(rows - knots[below]) / (double)(knots[at] - knots[below]);
            return pace->costs[below] + share * (pace->costs[at] - pace->costs[below]);
        }
        below = at;
    }
    double slope = below ? (pace->costs[below] - 1) / (double)(knots[below] - 1) : 0;
    size_t bend = pippin_max(knots[below], pippin_min(rows, CHEAP_ROWS));
    return pace->costs[below] + fmax(slope, CHEAP_ROW_COST) * (double)(bend - knots[below]) +
           fmax(slope, DEAR_ROW_COST) * (double)(rows - bend);
}

/* As if every session in the pass chose the same, since they share its cost. */
static size_t best_count(const pippin_pace *pace, int grade, size_t most, size_t sessions) {
    double best = MARGIN / cost_of(pace, sessions), tokens = 1, reach = chance(pace->first[grade]);
    /* Later drafts are scored only after a hit, so misses alone would leave their chance at what was assumed. */
    double later = fmin(chance(pace->later[grade]), 2 * reach);
    size_t chosen = 0;
    for (size_t count = 1; count <= most; count++) {
        tokens += reach;
        reach *= later;
        double speed = tokens / (cost_of(pace, sessions * (count + 1)) + (double)sessions * pace->draft_cost);
        if (speed <= best) continue;
        best = speed;
        chosen = count;
    }
    return chosen;
}

pippin_pace_plan pippin_pace_choose(pippin_pace *pace, const int32_t *tokens, size_t length, int grade, size_t most,
                                    size_t sessions) {
    score(pace, tokens, length);
    pace->savings = fmin(pace->savings + PROBE_SHARE / (double)sessions, pace->draft_cost + PROBE_SHARE);
    size_t count = grade == PIPPIN_NO_DRAFT ? 0 : best_count(pace, grade, most, sessions);
    /* Only a plain pass now and then shows what the others are to be compared with. */
    if (count && pace->until_plain) {
        pace->until_plain--;
        return (pippin_pace_plan){pippin_min(count + 1, most), count}; /* One more shows whether more would pay. */
    }
    if (!pace->until_plain) {
        pace->until_plain = pace->plain_interval;
        pace->plain_interval = pippin_min(2 * pace->plain_interval, LAST_PLAIN_INTERVAL);
        return (pippin_pace_plan){0};
    }
    bool watching = pace->watch.scored < pace->watch.count;
    bool probe = grade != PIPPIN_NO_DRAFT && !watching && pace->savings >= pace->draft_cost;
    return (pippin_pace_plan){probe ? pippin_min(PROBE_TOKENS, most) : 0};
}

void pippin_pace_drafted(pippin_pace *pace, pippin_pace_plan plan, int grade, const int32_t *drafts, size_t position,
                         double seconds, double extra_seconds) {
    memcpy(pace->watch.tokens, drafts, plan.drafted * sizeof *drafts);
    pace->watch.position = position;
    pace->watch.count = plan.drafted;
    pace->watch.scored = 0;
    pace->watch.grade = grade;
    pace->watch.probe = !plan.verified;
    if (!pace->unit_seconds) return;
    double cost = seconds / pace->unit_seconds;
    if (!plan.verified) pace->savings -= cost + extra_seconds / pace->unit_seconds;
    /* The first draft also pays for its memory. Later, a disturbance only ever adds time. */
    if (pace->drafts_timed++ < 2)
        pace->draft_cost = pace->drafts_timed == 1 ? fmin(cost, ASSUMED_DRAFT_COST) : cost;
    else
        pace->draft_cost +=
            (cost < pace->draft_cost ? 0.5 : 0.2) * (fmin(cost, 2 * pace->draft_cost) - pace->draft_cost);
}

/* A pass of `rows` took `surprise` times as long as was thought. */
static void revise_cost(pippin_pace *pace, size_t rows, double surprise) {
    size_t at = 1;
    while (at + 1 < PIPPIN_PACE_KNOTS && knots[at] < rows) at++;
    double factor = pow(fmin(fmax(surprise, 0.25), pace->costs[at] ? 2 : 4), pace->costs[at] ? 0.4 : 0.8);
    pace->costs[at] = fmin(fmax(cost_of(pace, knots[at]) * factor, 1), (double)knots[at]);
}

/* All passes slow down as the context grows or the machine gets busy. So sizes are only compared between one pass and
 * the next, and every other change goes into the unit. */
void pippin_pace_passed(pippin_pace *pace, size_t rows, double seconds) {
    if (!(seconds > 0)) return;
    size_t last = pace->last_rows;
    pace->last_rows = rows;
    if (!last) {
        pace->unit_seconds = seconds / cost_of(pace, rows);
        return;
    }
    double surprise = seconds / (pace->unit_seconds * cost_of(pace, rows));
    if (3 * rows >= 4 * last) revise_cost(pace, rows, surprise);
    if (3 * last >= 4 * rows) {
        double last_seconds = pace->unit_seconds * cost_of(pace, last);
        revise_cost(pace, last, 1 / surprise);
        pace->unit_seconds = last_seconds / cost_of(pace, last);
    }
    pace->unit_seconds += 0.4 * (fmin(seconds / cost_of(pace, rows), 2 * pace->unit_seconds) - pace->unit_seconds);
    for (size_t at = 1; at < PIPPIN_PACE_KNOTS; at++)
        if (pace->costs[at]) pace->costs[at] = 1 + (pace->costs[at] - 1) * FORGIVENESS;
}
