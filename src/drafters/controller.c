#include "drafters/controller.h"

#include <math.h>

#include "base/bytes.h"

enum {
    CHEAP_ROWS = 12, /* Up to about here, a pass is bound by reading the weights. */
    PROBE_TOKENS = 2,
    LARGEST_LEAP = 4, /* A pass has at most so many times the rows of any that was timed. */
    FIRST_PLAIN_INTERVAL = 6,
    LAST_PLAIN_INTERVAL = 96
};

static const size_t knots[PIPPIN_CONTROLLER_KNOTS] = {1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 512, 2048};

/* What is assumed until it has been measured. The costs are on the low side, so that larger blocks get tried. */
static const double FIRST_CHANCE = 0.6, LATER_CHANCE = 0.75, ASSUMED_TRIALS = 2, ASSUMED_GRADE_TRIALS = 6;
static const double CHEAP_ROW_COST = 0.03, DEAR_ROW_COST = 0.05, ASSUMED_DRAFT_COST = 0.15;

static const double MEMORY = 0.92, LONG_MEMORY = 0.98, PROBE_MEMORY = 0.75; /* What a trial leaves of older ones. */
static const double MARGIN = 1.04;       /* Drafting has to promise this much, since the estimates are noisy. */
static const double CLEAR_GAIN = 1.4;    /* From here on, the time of a plain pass hardly matters. */
static const double PROBE_SHARE = 0.006; /* Of the time. */
/* The share that each pass takes off the cost of further rows, so that a size that one slow pass made look dear is
 * tried again. Where rows really are dear that try loses several passes, which only a clear gain can often pay for. */
static const double FORGIVENESS = 0.001, RICH_FORGIVENESS = 0.01;

void pippin_controller_init(pippin_controller *controller, bool stepwise) {
    *controller = (pippin_controller){.stepwise = stepwise, .costs = {1}, .plain_interval = FIRST_PLAIN_INTERVAL};
    pippin_controller_restart(controller, true);
}

void pippin_controller_restart(pippin_controller *controller, bool forget) {
    if (forget)
        controller->lookup = controller->network =
            (pippin_draft_record){.first = {ASSUMED_TRIALS * FIRST_CHANCE, ASSUMED_TRIALS},
                                  .later = {ASSUMED_TRIALS * LATER_CHANCE, ASSUMED_TRIALS}};
    controller->lookup.watched.count = controller->network.watched.count = controller->last_rows = 0;
    controller->savings = fmax(controller->savings, 0);
}

/* ---- Acceptance. */

static void count_trial(pippin_tally *tally, bool hit, double trials, double memory) {
    *tally = (pippin_tally){tally->hits * memory + hit, tally->trials * memory + trials};
}

static double chance(pippin_tally tally) { return tally.hits / tally.trials; }

static double chance_of_grade(const pippin_draft_record *record, int grade) {
    double trust = (record->claims.hits + ASSUMED_TRIALS) / (record->claims.trials + ASSUMED_TRIALS);
    double claimed = pippin_grade_confidence(grade);
    double assumed = trust < 1 ? claimed * trust : 1 - (1 - claimed) / trust;
    pippin_tally seen = record->grades[grade];
    return (seen.hits + ASSUMED_GRADE_TRIALS * assumed) / (seen.trials + ASSUMED_GRADE_TRIALS);
}

static double chance_of_token(const pippin_draft_record *record, const pippin_draft *draft, size_t at) {
    return chance_of_grade(record, pippin_draft_grade(draft->confidences[at]));
}

static void watch(pippin_draft_record *record, const pippin_draft *draft) {
    record->watched = *draft;
    record->scored = 0;
}

/* Against the text of a later draft. `rare` trials have to count for more. True when a second token was right. */
static bool score(pippin_draft_record *record, const pippin_draft *now, bool rare) {
    pippin_draft *watched = &record->watched;
    bool second_hit = false;
    while (record->scored < watched->count && watched->length + record->scored < now->length) {
        size_t at = record->scored++;
        int grade = pippin_draft_grade(watched->confidences[at]);
        bool hit = watched->ids[at] == now->tokens[watched->length + at];
        if (at)
            count_trial(&record->later, hit, 1, rare ? MEMORY : LONG_MEMORY);
        else
            count_trial(&record->first, hit, 1, rare ? PROBE_MEMORY : MEMORY);
        count_trial(&record->grades[grade], hit, 1, rare ? PROBE_MEMORY : LONG_MEMORY);
        count_trial(&record->claims, hit, pippin_grade_confidence(grade), rare ? PROBE_MEMORY : LONG_MEMORY);
        if (!hit) watched->count = 0;
        second_hit |= hit && at == 1;
    }
    return second_hit;
}

/* ---- Choosing. */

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
static double pass_cost(const pippin_controller *controller, size_t drafts, size_t sessions) {
    return cost_of(controller, sessions * (drafts + 1));
}

static size_t most_to_try(const pippin_controller *controller, size_t sessions) {
    size_t largest = PIPPIN_CONTROLLER_KNOTS - 1;
    while (!controller->costs[largest]) largest--;
    return LARGEST_LEAP * pippin_max(knots[largest] / sessions, 1) - 1;
}

static double drafting_cost(const pippin_controller *controller, size_t drafts) {
    return controller->draft_cost * (double)(controller->stepwise ? drafts : 1);
}

typedef struct {
    size_t count;
    double speed; /* Tokens of one session, over the cost. */
} offer;

/* The best number of tokens that have these chances, each given those before it. It has to beat `least`. */
static offer best_offer(const pippin_controller *controller, const double *chances, size_t most, bool free,
                        size_t sessions, double least) {
    offer best = {.speed = least};
    double tokens = 1, reach = 1;
    for (size_t count = 1; count <= most; count++) {
        tokens += reach *= chances[count - 1];
        double drafting = free ? 0 : (double)sessions * drafting_cost(controller, count);
        double speed = tokens / (pass_cost(controller, count, sessions) + drafting);
        if (speed > best.speed) best = (offer){.count = count, .speed = speed};
    }
    return best;
}

/* One more token is worth drafting while its expected yield pays for its step and its row at the promised speed. */
static void set_bars(const pippin_controller *controller, double next_chance, size_t sessions, pippin_draft *draft) {
    double step = controller->stepwise ? (double)sessions * controller->draft_cost : 0;
    for (size_t count = 1; count < draft->most; count++) {
        double row = (pass_cost(controller, count + 2, sessions) - pass_cost(controller, count, sessions)) / 2;
        draft->bars[count] = (float)(controller->speed * (step + fmax(row, 0)) / next_chance);
    }
    for (int grade = 0; grade < PIPPIN_DRAFT_GRADES; grade++)
        draft->chances[grade] = (float)chance_of_grade(&controller->network, grade);
}

static void forgive(pippin_controller *controller, double gain) {
    double share = gain > CLEAR_GAIN ? RICH_FORGIVENESS : FORGIVENESS;
    for (size_t at = 1; at < PIPPIN_CONTROLLER_KNOTS; at++)
        if (controller->costs[at]) controller->costs[at] -= share * (controller->costs[at] - 1);
}

/* Only a plain pass now and then shows what the others are to be compared with. */
static bool plain_pass_is_due(pippin_controller *controller, double gain) {
    if (controller->until_plain) {
        controller->until_plain -= gain > MARGIN;
        return false;
    }
    controller->until_plain = controller->plain_interval;
    controller->plain_interval =
        pippin_min((gain > CLEAR_GAIN ? 4 : 2) * controller->plain_interval, LAST_PLAIN_INTERVAL);
    return true;
}

size_t pippin_controller_choose(pippin_controller *controller, const pippin_draft *found, pippin_draft *draft,
                                size_t sessions) {
    pippin_draft_record *network = &controller->network;
    double probe_cost = drafting_cost(controller, PROBE_TOKENS);
    bool rare = controller->probing && probe_cost > PROBE_SHARE;
    if (score(network, draft, rare) && rare) /* Success earns the next probe. */
        controller->savings = fmax(controller->savings, 0) + probe_cost;
    controller->savings = fmin(controller->savings + PROBE_SHARE / (double)sessions, probe_cost + PROBE_SHARE);
    score(&controller->lookup, found, false);
    watch(&controller->lookup, found);

    double chances[PIPPIN_MAX_DRAFT_BLOCK] = {0}, plain = 1 / pass_cost(controller, 0, sessions);
    for (size_t at = 0; at < found->count; at++) chances[at] = chance_of_token(&controller->lookup, found, at);
    size_t limit = most_to_try(controller, sessions), most = pippin_min(draft->most, limit);
    offer looked_up = best_offer(controller, chances, pippin_min(found->count, limit), true, sessions, MARGIN * plain);
    /* Later drafts are scored only after a hit, so misses alone would leave their chance at what was assumed. */
    double first = chance(network->first), later = fmin(chance(network->later), 2 * first);
    for (size_t at = 0; at < most; at++) {
        double own = at ? later : first;
        chances[at] = own + (1 - own) * own * chances[at]; /* A text that repeats is easier for a network too. */
    }
    offer drafted = best_offer(controller, chances, most, false, sessions, looked_up.speed);

    draft->most = 0;
    double gain = drafted.count || looked_up.count ? drafted.speed / plain : 1;
    forgive(controller, gain);
    if (plain_pass_is_due(controller, gain)) return 0;
    if (drafted.count) {
        controller->probing = false;
        controller->speed = drafted.speed;
        draft->most = most;
        set_bars(controller, later, sessions, draft);
        return 0;
    }
    if (most && !looked_up.count && network->scored >= network->watched.count && controller->savings >= probe_cost) {
        controller->probing = true;
        draft->most = pippin_min(PROBE_TOKENS, most);
    }
    return looked_up.count;
}

static void time_draft(pippin_controller *controller, const pippin_draft *draft, double cost, double extra_cost) {
    if (controller->probing) controller->savings -= cost + extra_cost;
    if (controller->stepwise) cost /= (double)pippin_max(draft->count, 1);
    /* The first draft also pays for its memory. Later, a disturbance only ever adds time. */
    if (controller->drafts_timed++ < 2)
        controller->draft_cost = controller->drafts_timed == 1 ? fmin(cost, ASSUMED_DRAFT_COST) : cost;
    else
        controller->draft_cost += (cost < controller->draft_cost ? 0.5 : 0.2) *
                                  (fmin(cost, 2 * controller->draft_cost) - controller->draft_cost);
}

size_t pippin_controller_drafted(pippin_controller *controller, const pippin_draft *draft, size_t sessions,
                                 double seconds, double extra_seconds) {
    watch(&controller->network, draft);
    if (controller->unit_seconds)
        time_draft(controller, draft, seconds / controller->unit_seconds, extra_seconds / controller->unit_seconds);
    /* The draft has been paid for, so a token is verified if it promises more than its row would yield elsewhere. */
    size_t verified = 0;
    double best = 0, tokens = 0, reach = 1;
    for (size_t count = 1; count <= draft->count && !controller->probing; count++) {
        tokens += reach *= chance_of_token(&controller->network, draft, count - 1);
        double rows = pass_cost(controller, count, sessions) - pass_cost(controller, 0, sessions);
        if (tokens - controller->speed * rows <= best) continue;
        best = tokens - controller->speed * rows;
        verified = count;
    }
    return verified;
}

/* ---- The cost of a pass. */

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
}
