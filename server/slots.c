#include "slots.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/memory.h"

enum { COPIES_PER_TOKEN = 256 }; /* Copying this many tokens of a cache takes no longer than computing one. */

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
    free(slot->tokens);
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
    if (!(slot->tokens = calloc(pippin_model_describe(served->model)->context, sizeof *slot->tokens))) {
        vacate(slot);
        return pippin_fail_nomem(err);
    }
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

static size_t shareable(const pippin_slot *slot, const pippin_served *served, const pippin_conversation *asking) {
    return slot->served == served ? pippin_shareable_tokens(&slot->held, asking, served->message_end) : 0;
}

/* Of the first `count` tokens, those that the session would not have to compute. */
static size_t reusable(const pippin_slot *slot, const pippin_conversation *asking, size_t count) {
    return count ? pippin_session_cached(slot->session, asking->tokens, pippin_min(count + 1, asking->count)) : 0;
}

/* Of equals, an idle one wins. NULL when nothing is cached. */
static pippin_slot *longest_match(const pippin_slots *slots, const pippin_served *served,
                                  const pippin_conversation *asking) {
    pippin_slot *best = NULL;
    size_t length = 0;
    for (pippin_slot *at = slots->slots; at < slots->slots + slots->capacity; at++) {
        size_t cached = reusable(at, asking, shareable(at, served, asking));
        if (cached < length || !cached || (cached == length && at->busy)) continue;
        best = at;
        length = cached;
    }
    return best;
}

/* Whether it repeats all the slot's messages. What follows the last may be rewritten when its turn becomes history. */
static bool continues(const pippin_slot *slot, const pippin_conversation *asking) {
    size_t end = slot->held.prompt_count;
    while (end && slot->tokens[end - 1] != slot->served->message_end) end--;
    return shareable(slot, slot->served, asking) >= (end ? end : slot->held.prompt_count);
}

/* Leaves the slot with the better of its own cache and that of `from`, and with no more than may be reused. */
static pippin_status take_prefix(pippin_slot *slot, const pippin_slot *from, const pippin_conversation *asking,
                                 pippin_error *err) {
    size_t allowed = shareable(slot, slot->served, asking), offered = from ? shareable(from, slot->served, asking) : 0;
    size_t ours = reusable(slot, asking, allowed), theirs = reusable(from, asking, offered);
    if (theirs > ours && (theirs - ours) * COPIES_PER_TOKEN >= from->held.count) {
        PIPPIN_TRY(pippin_session_copy_cache(slot->session, from->session, err));
        allowed = offered;
    }
    pippin_session_trim_cache(slot->session, allowed);
    slot->held = *asking;
    slot->held.tokens = memcpy(slot->tokens, asking->tokens, asking->count * sizeof *slot->tokens);
    return PIPPIN_OK;
}

pippin_status pippin_slots_acquire(pippin_slots *slots, const pippin_task_request *request, pippin_slot **out,
                                   pippin_error *err) {
    *out = NULL;
    if (!has_room(slots, request->served)) return PIPPIN_OK;
    const pippin_conversation asking = {.owner = request->owner,
                                        .tokens = request->prompt,
                                        .prompt_count = request->prompt_count,
                                        .count = request->prompt_count};
    pippin_slot *best = longest_match(slots, request->served, &asking), *slot = best;
    /* A conversation goes on in its own session. One that shares only a beginning gets a copy, and both stay cached. */
    if (!best || best->busy || !continues(best, &asking)) PIPPIN_TRY(find_spare(slots, request->served, &slot, err));
    if (!slot) return PIPPIN_OK;
    PIPPIN_TRY(take_prefix(slot, best, &asking, err));
    if (!request->cache_prompt) pippin_session_trim_cache(slot->session, 0);
    slot->busy = true;
    *out = slot;
    return PIPPIN_OK;
}

void pippin_slots_release(pippin_slots *slots, pippin_slot *slot) {
    pippin_session_cancel(slot->session);
    const pippin_progress *progress = pippin_session_progress(slot->session);
    for (size_t i = 0; i < progress->token_count; i++) slot->tokens[slot->held.count++] = progress->tokens[i];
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

size_t pippin_slots_begin_decision(pippin_slots *slots, const pippin_task_request *request) {
    pippin_cache_owner *last = &slots->models[index_of(slots, request->served)].last_asker;
    bool same = pippin_cache_owner_equal(last, &request->owner);
    *last = request->owner;
    return same ? PIPPIN_SHARING_STEP : SIZE_MAX;
}

static pippin_status ready(pippin_slots *slots, const pippin_served *served, pippin_error *err) {
    pippin_decider *decider;
    if (served->is_decision) return pippin_slots_decider(slots, served, &decider, err);
    pippin_slot trial = {served};
    PIPPIN_TRY(pippin_model_prepare(served->model, err));
    PIPPIN_TRY(pippin_session_create(served->model, &trial.session, err));
    const char *notice = pippin_session_notice(trial.session);
    if (notice) fprintf(stderr, "pippin: %s\n", notice);
    pippin_slots_measure(slots, &trial);
    vacate(&trial);
    return PIPPIN_OK;
}

static pippin_status check_fit(const pippin_slots *slots, const pippin_served *served, uint64_t container,
                               pippin_error *err) {
    uint64_t bytes = charge(slots, served);
    if (bytes > container)
        return pippin_fail(err, PIPPIN_ERR_LIMIT,
                           "one session of %s needs %.0f MB, but this container has %.0f MB left; lower --context",
                           served->name, (double)bytes / 1e6 + 0.5, (double)container / 1e6);
    if (bytes <= slots->bound) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_LIMIT,
                       "one session of %s needs %.0f MB; raise --cache-memory or lower --context", served->name,
                       (double)bytes / 1e6 + 0.5);
}

pippin_status pippin_slots_open(pippin_slots *slots, const pippin_catalog *catalog, size_t capacity, uint64_t bound,
                                pippin_error *err) {
    *slots = (pippin_slots){catalog, calloc(capacity, sizeof(pippin_slot)), .bound = bound};
    if (!slots->slots) return pippin_fail_nomem(err);
    slots->capacity = capacity;
    for (size_t i = 0; i < catalog->count; i++) PIPPIN_TRY(ready(slots, &catalog->models[i], err));
    size_t container = pippin_container_memory_left();
    for (size_t i = 0; i < catalog->count; i++) PIPPIN_TRY(check_fit(slots, &catalog->models[i], container, err));
    slots->bound = pippin_min(bound, container / 4 * 3); /* The rest is for requests and replies. */
    return PIPPIN_OK;
}

void pippin_slots_close(pippin_slots *slots) {
    for (size_t i = 0; i < slots->capacity; i++) vacate(&slots->slots[i]);
    for (size_t i = 0; i < PIPPIN_COUNT(slots->models); i++) pippin_decider_destroy(slots->models[i].decider);
    free(slots->slots);
}
