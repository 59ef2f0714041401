#include "slots.h"

#include <stdlib.h>

enum {
    COPIES_PER_TOKEN = 256, /* Copying this many tokens of a cache takes no longer than computing one. */
    TEMPLATE_SLACK = 8      /* Templates may rewrite the last few tokens of a prompt when its turn becomes history. */
};

static size_t index_of(const pippin_slots *slots, const pippin_served *served) {
    return (size_t)(served - slots->catalog->models);
}

/* A session counts with its cache full, so a request that was admitted can run to its end. */
static uint64_t charge(const pippin_slots *slots, const pippin_served *served) {
    return pippin_model_describe(served->model)->state_bytes + slots->models[index_of(slots, served)].working_bytes;
}

size_t pippin_slots_count(const pippin_slots *slots) {
    size_t count = 0;
    for (size_t i = 0; i < slots->capacity; i++) count += slots->slots[i].served != NULL;
    return count;
}

static uint64_t held_bytes(const pippin_slots *slots, bool only_busy) {
    uint64_t bytes = 0;
    for (const pippin_slot *at = slots->slots; at < slots->slots + slots->capacity; at++)
        if (at->served && (at->busy || !only_busy)) bytes += charge(slots, at->served);
    for (size_t i = 0; i < slots->catalog->count; i++)
        if (slots->models[i].decider) bytes += charge(slots, &slots->catalog->models[i]);
    return bytes;
}

uint64_t pippin_slots_bytes(const pippin_slots *slots) { return held_bytes(slots, false); }

static void vacate(pippin_slot *slot) {
    pippin_session_destroy(slot->session);
    *slot = (pippin_slot){0};
}

static pippin_slot *oldest_idle(const pippin_slots *slots) {
    pippin_slot *oldest = NULL;
    for (pippin_slot *at = slots->slots; at < slots->slots + slots->capacity; at++)
        if (at->served && !at->busy && (!oldest || at->last_use < oldest->last_use)) oldest = at;
    return oldest;
}

static void shrink_to_bound(pippin_slots *slots) {
    pippin_slot *oldest;
    while (pippin_slots_bytes(slots) > slots->bound && (oldest = oldest_idle(slots))) vacate(oldest);
}

void pippin_slots_measure(pippin_slots *slots, const pippin_slot *slot) {
    uint64_t *most = &slots->models[index_of(slots, slot->served)].working_bytes;
    uint64_t bytes = pippin_session_working_bytes(slot->session);
    if (bytes <= *most) return;
    *most = bytes;
    shrink_to_bound(slots);
}

static pippin_status occupy(pippin_slots *slots, const pippin_served *served, pippin_slot **out, pippin_error *err) {
    pippin_slot *slot = slots->slots;
    while (slot->served) slot++;
    PIPPIN_TRY(pippin_session_create(served->model, &slot->session, err));
    slot->served = served;
    *out = slot;
    return PIPPIN_OK;
}

/* A new session while there is room, and otherwise the one that has been idle longest. */
static pippin_status find_spare(pippin_slots *slots, const pippin_served *served, pippin_slot **out,
                                pippin_error *err) {
    for (;;) {
        size_t count = pippin_slots_count(slots);
        if (!count || (count < slots->capacity && pippin_slots_bytes(slots) + charge(slots, served) <= slots->bound))
            return occupy(slots, served, out, err);
        *out = oldest_idle(slots);
        if (!*out || (*out)->served == served) return PIPPIN_OK;
        vacate(*out);
    }
}

static bool has_room(const pippin_slots *slots, const pippin_served *served) {
    bool any_busy = false;
    for (size_t i = 0; i < slots->capacity; i++) any_busy |= slots->slots[i].busy;
    return !any_busy || held_bytes(slots, true) + charge(slots, served) <= slots->bound;
}

/* Of equals, an idle one wins. NULL when nothing is cached. */
static pippin_slot *longest_match(const pippin_slots *slots, const pippin_served *served, const int32_t *prompt,
                                  size_t count, size_t *length) {
    pippin_slot *best = NULL;
    *length = 0;
    for (pippin_slot *at = slots->slots; at < slots->slots + slots->capacity; at++) {
        size_t cached = at->served == served ? pippin_session_cached(at->session, prompt, count) : 0;
        if (cached < *length || !cached || (cached == *length && at->busy)) continue;
        best = at;
        *length = cached;
    }
    return best;
}

static pippin_status take_prefix(pippin_slot *slot, const pippin_slot *from, const int32_t *prompt, size_t count,
                                 pippin_error *err) {
    if (!from || from == slot || from->served != slot->served) return PIPPIN_OK;
    const pippin_progress *source = pippin_session_progress(from->session);
    size_t theirs = pippin_session_cached(from->session, prompt, count);
    size_t ours = pippin_session_cached(slot->session, prompt, count);
    if (theirs <= ours || (theirs - ours) * COPIES_PER_TOKEN < source->prompt_tokens + source->token_count)
        return PIPPIN_OK;
    return pippin_session_copy_cache(slot->session, from->session, err);
}

pippin_status pippin_slots_acquire(pippin_slots *slots, const pippin_served *served, const int32_t *prompt,
                                   size_t count, pippin_slot **out, pippin_error *err) {
    *out = NULL;
    if (!has_room(slots, served)) return PIPPIN_OK;
    size_t length;
    pippin_slot *best = longest_match(slots, served, prompt, count, &length), *slot = best;
    /* A conversation goes on in its own session. One that shares only a beginning gets a copy, and both stay cached. */
    bool continues = best && !best->busy && length > TEMPLATE_SLACK &&
                     length + TEMPLATE_SLACK >= pippin_session_progress(best->session)->prompt_tokens;
    if (!continues) PIPPIN_TRY(find_spare(slots, served, &slot, err));
    if (!slot) return PIPPIN_OK;
    PIPPIN_TRY(take_prefix(slot, best, prompt, count, err));
    slot->busy = true;
    *out = slot;
    return PIPPIN_OK;
}

void pippin_slots_release(pippin_slots *slots, pippin_slot *slot) {
    pippin_session_cancel(slot->session);
    slot->busy = false;
    slot->last_use = ++slots->clock;
    shrink_to_bound(slots);
}

pippin_status pippin_slots_decider(pippin_slots *slots, const pippin_served *served, pippin_decider **out,
                                   pippin_error *err) {
    pippin_decider **decider = &slots->models[index_of(slots, served)].decider;
    if (!*decider) PIPPIN_TRY(pippin_decider_create(served->model, decider, err));
    shrink_to_bound(slots);
    *out = *decider;
    return PIPPIN_OK;
}

static pippin_status ready(pippin_slots *slots, const pippin_served *served, pippin_error *err) {
    pippin_decider *decider;
    if (served->is_decision) return pippin_slots_decider(slots, served, &decider, err);
    pippin_slot trial = {served};
    PIPPIN_TRY(pippin_model_prepare(served->model, err));
    PIPPIN_TRY(pippin_session_create(served->model, &trial.session, err));
    pippin_slots_measure(slots, &trial);
    vacate(&trial);
    if (charge(slots, served) <= slots->bound) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_LIMIT,
                       "one session of %s needs %.0f MB; raise --cache-memory or lower --context", served->name,
                       (double)charge(slots, served) / 1e6 + 0.5);
}

pippin_status pippin_slots_open(pippin_slots *slots, const pippin_catalog *catalog, size_t capacity, uint64_t bound,
                                pippin_error *err) {
    *slots = (pippin_slots){catalog, calloc(capacity, sizeof(pippin_slot)), .bound = bound};
    if (!slots->slots) return pippin_fail_nomem(err);
    slots->capacity = capacity;
    for (size_t i = 0; i < catalog->count; i++) PIPPIN_TRY(ready(slots, &catalog->models[i], err));
    return PIPPIN_OK;
}

void pippin_slots_close(pippin_slots *slots) {
    for (size_t i = 0; i < slots->capacity; i++) vacate(&slots->slots[i]);
    for (size_t i = 0; i < PIPPIN_COUNT(slots->models); i++) pippin_decider_destroy(slots->models[i].decider);
    free(slots->slots);
}
