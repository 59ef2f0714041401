#include "tasks/decide/plan.h"

#include "base/bytes.h"

static size_t common_tokens(const pippin_question *a, const pippin_question *b, size_t at_most) {
    size_t end = pippin_min(at_most, pippin_min(a->token_count, b->token_count)), common = 0;
    while (common < end && a->tokens[common] == b->tokens[common]) common++;
    return common;
}

pippin_group pippin_plan_group(const pippin_capacity *capacity, pippin_question *const *questions, size_t count) {
    pippin_group group = {.questions = questions, .prefix = SIZE_MAX};
    size_t room = capacity->tokens, all_tokens = 0;
    if (capacity->flexible)
        room = pippin_min(room, pippin_max(PIPPIN_FLEXIBLE_CALL_TOKENS, 2 * questions[0]->token_count));
    while (group.count < count) {
        const pippin_question *next = questions[group.count];
        pippin_group grown = {
            .questions = questions, .count = group.count + 1, .slots = group.slots + next->option_count};
        grown.prefix = common_tokens(questions[0], next, pippin_min(group.prefix, (size_t)next->candidates[0]));
        all_tokens += next->token_count;
        grown.rest = all_tokens - grown.count * grown.prefix;
        if (grown.prefix + grown.rest > room || grown.prefix > capacity->prefix || grown.rest > capacity->rest ||
            grown.slots > capacity->slots)
            break;
        group = grown;
    }
    return group;
}

typedef struct {
    size_t calls, tokens;
} work;

/* No calls when a question does not fit. */
static work measure(const pippin_capacity *function, pippin_question *const *questions, size_t count) {
    work total = {0};
    for (size_t done = 0; done < count;) {
        pippin_group group = pippin_plan_group(function, questions + done, count - done);
        if (!group.count) return (work){0};
        done += group.count;
        total.calls++;
        total.tokens += group.prefix + group.rest;
    }
    return total;
}

int pippin_plan_function(const pippin_capacity *functions, size_t function_count, pippin_question *const *questions,
                         size_t count) {
    int best = -1;
    size_t best_tokens = SIZE_MAX;
    double best_cost = 0;
    for (size_t i = 0; i < function_count; i++) {
        work needed = measure(&functions[i], questions, count);
        double cost = (double)needed.calls * functions[i].cost;
        if (needed.calls == 1) return (int)i;
        if (!needed.calls || needed.tokens > best_tokens || (needed.tokens == best_tokens && cost >= best_cost))
            continue;
        best = (int)i;
        best_tokens = needed.tokens;
        best_cost = cost;
    }
    return best;
}
