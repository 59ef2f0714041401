/* A decision runs on its caller's thread, and hands the processor on between two ops. So even one long pass holds
 * nobody up. Reading the request and tokenising it need no turn. */
#include <math.h>

#include "base/clock.h"
#include "base/status.h"
#include "tasks/generate/scheduler.h"

static const double TURN_SECONDS = 0.05, LONGEST_TURN_SECONDS = 0.5;
/* A waiting decision keeps its request and its pass in memory, so only a few large ones are under way at a time. */
enum { LARGE_REQUEST_BYTES = 256 << 10, LONG_PASS_TOKENS = 512, LARGE_AT_ONCE = 2 };

void pippin_turns_init(pippin_turns *turns, size_t parallel) {
    *turns = (pippin_turns){.processor = PIPPIN_GATE(1),
                            .decisions = PIPPIN_GATE(parallel),
                            .large_requests = PIPPIN_GATE(LARGE_AT_ONCE),
                            .long_passes = PIPPIN_GATE(LARGE_AT_ONCE)};
}

/* A step of the generations cannot be cut short, so what it takes beyond its turn is made up to the next. */
void pippin_turn_take(pippin_turns *turns) {
    pippin_gate_enter(&turns->processor, NULL, NULL);
    turns->ends = pippin_seconds() + fmin(fmax(turns->overrun, TURN_SECONDS), LONGEST_TURN_SECONDS);
}

void pippin_turn_end(pippin_turns *turns) {
    turns->overrun = pippin_seconds() - turns->ends;
    pippin_gate_leave(&turns->processor);
}

bool pippin_turn_share(pippin_turns *turns) {
    if (pippin_seconds() < turns->ends) return false;
    pippin_turn_end(turns);
    pippin_turn_take(turns);
    return true;
}

typedef struct {
    pippin_turns *turns;
    pippin_decide_options given;
    bool has_turn, in_long_pass;
} decision;

static bool is_wanted(void *context) {
    const decision *d = context;
    return !d->given.callback || d->given.callback(d->given.context);
}

static bool between_ops(void *context) {
    decision *d = context;
    return (d->has_turn && !pippin_turn_share(d->turns)) || is_wanted(d);
}

static void stand_aside(decision *d) {
    if (d->has_turn) pippin_turn_end(d->turns);
    if (d->in_long_pass) pippin_gate_leave(&d->turns->long_passes);
    d->has_turn = d->in_long_pass = false;
}

static bool before_pass(void *context, size_t tokens) {
    decision *d = context;
    if (d->in_long_pass || tokens > LONG_PASS_TOKENS) stand_aside(d);
    if (tokens > LONG_PASS_TOKENS) {
        d->in_long_pass = pippin_gate_enter(&d->turns->long_passes, is_wanted, d);
        if (!d->in_long_pass) return false;
    }
    if (!d->has_turn) pippin_turn_take(d->turns);
    d->has_turn = true;
    return is_wanted(d) && (!d->given.before_pass || d->given.before_pass(d->given.context, tokens));
}

pippin_status pippin_scheduler_decide(pippin_scheduler *scheduler, pippin_decider *decider, const char *request,
                                      size_t size, const pippin_decide_options *options, char **reply,
                                      pippin_error *err) {
    *reply = NULL;
    decision d = {.turns = &scheduler->turns, .given = PIPPIN_DECIDE_OPTIONS_INIT};
    PIPPIN_TRY(pippin_options_merge(&d.given, sizeof d.given, options, err));
    pippin_decide_options own = d.given;
    own.callback = between_ops;
    own.before_pass = before_pass;
    own.context = &d;
    own.cache = scheduler->cache;

    pippin_gate *gates[] = {&d.turns->decisions, &d.turns->large_requests};
    size_t needed = size > LARGE_REQUEST_BYTES ? 2 : 1, left = needed;
    while (left && pippin_gate_enter(gates[left - 1], is_wanted, &d)) left--;
    pippin_status status = left ? pippin_fail(err, PIPPIN_ERR_CANCELLED, "cancelled")
                                : pippin_decide(decider, request, size, &own, reply, err);
    scheduler->may_admit = true; /* Its pages may be what a waiting generation lacked. */
    stand_aside(&d);
    while (left < needed) pippin_gate_leave(gates[left++]);
    return status;
}

typedef struct {
    decision turn;
    pippin_embed_options given;
    size_t done, max_tokens;
} embedding;

static bool embedding_is_wanted(void *context) {
    const embedding *e = context;
    return !e->given.callback || e->given.callback(e->given.context, e->done);
}

/* The texts of the next pass are tokenised after the call that counts the last, and so outside any turn. */
static bool around_passes(void *context, size_t done) {
    embedding *e = context;
    if (done == e->done) return e->turn.has_turn ? between_ops(&e->turn) : before_pass(&e->turn, e->max_tokens);
    e->done = done;
    stand_aside(&e->turn);
    return true;
}

pippin_status pippin_scheduler_embed(pippin_scheduler *scheduler, pippin_embedder *embedder,
                                     const pippin_embed_text *texts, size_t count, const pippin_embed_options *options,
                                     float *embeddings, pippin_error *err) {
    embedding e = {.turn = {.turns = &scheduler->turns, .given = {.callback = embedding_is_wanted, .context = &e}},
                   .given = PIPPIN_EMBED_OPTIONS_INIT,
                   .max_tokens = pippin_embedder_describe(embedder)->max_tokens};
    PIPPIN_TRY(pippin_options_merge(&e.given, sizeof e.given, options, err));
    pippin_embed_options own = e.given;
    own.callback = around_passes;
    own.context = &e;
    if (!pippin_gate_enter(&scheduler->turns.decisions, is_wanted, &e.turn))
        return pippin_fail(err, PIPPIN_ERR_CANCELLED, "cancelled");
    pippin_status status = pippin_embed(embedder, texts, count, &own, embeddings, err);
    stand_aside(&e.turn);
    pippin_gate_leave(&scheduler->turns.decisions);
    return status;
}
