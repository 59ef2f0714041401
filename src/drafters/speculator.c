#include "drafters/speculator.h"

#include <assert.h>
#include <stdlib.h>

#include "base/clock.h"

const pippin_drafter_kind pippin_no_network = {0};

pippin_status pippin_speculator_init(pippin_speculator *speculator, const pippin_drafter *drafter,
                                     const pippin_decoder *decoder, pippin_error *err) {
    const pippin_drafter_kind *kind = speculator->kind = drafter ? drafter->kind : &pippin_no_network;
    speculator->drafter = drafter;
    if (!drafter) return PIPPIN_OK;
    pippin_controller_init(&speculator->controller, kind->stepwise);
    speculator->fixed = drafter->fixed;
    speculator->most = pippin_min(drafter->fixed ? drafter->block : PIPPIN_MAX_DRAFT_BLOCK, decoder->max_tentative) - 1;
    if (!(speculator->lookup = pippin_lookup_create(decoder->context))) return pippin_fail_nomem(err);
    if (kind->create) PIPPIN_TRY(kind->create(drafter, &speculator->state, err));
    if (kind->sequence) speculator->sequence = kind->sequence(speculator->state);
    return PIPPIN_OK;
}

void pippin_speculator_free(pippin_speculator *speculator) {
    if (speculator->state) speculator->kind->destroy(speculator->state);
    free(speculator->lookup);
}

void pippin_speculator_restart(pippin_speculator *speculator, const pippin_sharing *sharing, bool recompute) {
    if (!speculator->drafter) return;
    /* A reply's counts of drafts must say nothing of another client's text. */
    uint64_t client = pippin_hash(PIPPIN_HASH_START, sharing->client, strlen(sharing->client));
    pippin_controller_restart(&speculator->controller, client != speculator->client);
    speculator->client = client;
    pippin_lookup_restart(speculator->lookup);
    if (speculator->kind->restart) speculator->kind->restart(speculator->state);
    if (!speculator->sequence) return;
    pippin_kv *kv = pippin_sequence_kv(speculator->sequence);
    if (sharing->cache || recompute) pippin_sequence_rewind(speculator->sequence, 0);
    kv->sharing = kv->layout->page_count ? *sharing : (pippin_sharing){0};
}

size_t pippin_speculator_bytes(const pippin_speculator *speculator) {
    return speculator->kind->bytes ? speculator->kind->bytes(speculator->state) : 0;
}

size_t pippin_speculator_shortfall(const pippin_speculator *speculator, size_t end) {
    const pippin_kv *kv = speculator->sequence ? pippin_sequence_kv(speculator->sequence) : NULL;
    return kv ? pippin_kv_shortfall(kv, kv->length, end) : 0;
}

/* ---- Sharing. */

/* `*out` is pinned, and counts in `cache` unless that is NULL. It stays NULL where there is nothing to save. */
static pippin_status save(const pippin_speculator *speculator, pippin_cache *cache, pippin_page **out,
                          pippin_error *err) {
    if (!speculator->kind->save) return PIPPIN_OK;
    size_t bytes = speculator->kind->save(speculator->state, NULL);
    PIPPIN_TRY(pippin_page_create(&pippin_host_pages, bytes, true, pippin_cache_account(cache), out, err));
    speculator->kind->save(speculator->state, (*out)->data);
    return PIPPIN_OK;
}

static void restore(pippin_speculator *speculator, pippin_page **saved) {
    if (speculator->kind->restore) speculator->kind->restore(speculator->state, *saved ? (*saved)->data : NULL);
    pippin_page_pin(saved, NULL);
}

pippin_status pippin_speculator_copy(pippin_speculator *to, const pippin_speculator *from, pippin_error *err) {
    pippin_page *saved = NULL;
    PIPPIN_TRY(save(from, NULL, &saved, err));
    restore(to, &saved);
    if (!to->sequence) return PIPPIN_OK;
    pippin_sequence_fork(to->sequence, from->sequence);
    pippin_sequence_kv(to->sequence)->sharing = (pippin_sharing){0};
    return PIPPIN_OK;
}

/* The drafter skips no further than the target was allowed to. */
void pippin_speculator_adopt(pippin_speculator *speculator, const int32_t *tokens, size_t held, pippin_page **saved) {
    restore(speculator, saved);
    if (speculator->sequence && pippin_sequence_length(speculator->sequence) < held)
        pippin_sequence_adopt(speculator->sequence, tokens + speculator->kind->lag, held + 1, saved);
    assert(!*saved);
}

void pippin_speculator_publish(const pippin_speculator *speculator, pippin_cache *cache, pippin_publication *what) {
    pippin_kv *kv = speculator->sequence ? pippin_sequence_kv(speculator->sequence) : NULL;
    if (kv && kv->sharing.cache && kv->layout->paged && kv->length) {
        pippin_publication own = {.length = pippin_min(kv->length, what->length),
                                  .ends = {what->ends[0], what->ends[1]}};
        pippin_sequence_keep(speculator->sequence, own.length);
        pippin_cache_publish(kv, &own);
    }
    (void)save(speculator, cache, &what->draft, NULL); /* Without it, later requests only draft less well. */
}

void pippin_speculator_release(pippin_speculator *speculator) {
    if (speculator->sequence) pippin_sequence_rewind(speculator->sequence, 0);
}

/* ---- Drafting. */

static void take(pippin_speculator *speculator, const pippin_draft *draft, size_t count) {
    memcpy(speculator->drafts, draft->ids, count * sizeof *draft->ids);
    speculator->count = count;
}

bool pippin_speculator_plan(pippin_speculator *speculator, int32_t *tokens, size_t length, size_t room,
                            size_t sessions) {
    const pippin_drafter_kind *kind = speculator->kind;
    speculator->drafts = tokens + length;
    speculator->count = 0;
    size_t most = pippin_min(speculator->most, room);
    if (!most) return false;
    pippin_draft found = {.state = speculator->state, .tokens = tokens, .length = length, .most = most, .reach = 1};
    pippin_draft *draft = &speculator->draft;
    *draft = found;
    draft->most = kind->propose ? pippin_min(most, speculator->drafter->block - 1) : 0;
    if (kind->room) draft->most = pippin_min(draft->most, kind->room(speculator->state, tokens, length));
    if (!speculator->fixed || !kind->propose) pippin_lookup_draft(speculator->lookup, &found);
    take(speculator, &found,
         speculator->fixed ? found.count : pippin_controller_choose(&speculator->controller, &found, draft, sessions));
    return draft->most;
}

pippin_status pippin_speculators_draft(pippin_speculator *const *speculators, size_t count, size_t sessions,
                                       pippin_error *err) {
    assert(count && count <= PIPPIN_MAX_BATCH);
    const pippin_drafter_kind *kind = speculators[0]->kind;
    pippin_draft *drafts[PIPPIN_MAX_BATCH];
    double start = pippin_seconds();
    for (size_t i = 0; i < count; i++) {
        drafts[i] = &speculators[i]->draft;
        if (kind->catch_up) PIPPIN_TRY(kind->catch_up(drafts[i], err));
    }
    double ready = pippin_seconds();
    PIPPIN_TRY(kind->propose(drafts, count, err));
    double seconds = (pippin_seconds() - ready) / (double)count, extra_seconds = (ready - start) / (double)count;
    for (size_t i = 0; i < count; i++) {
        pippin_speculator *own = speculators[i];
        take(own, drafts[i],
             own->fixed ? drafts[i]->count
                        : pippin_controller_drafted(&own->controller, drafts[i], sessions, seconds, extra_seconds));
    }
    return PIPPIN_OK;
}

float *pippin_speculator_taps(pippin_speculator *speculator, size_t position) {
    return speculator->kind->taps ? speculator->kind->taps(speculator->state, position) : NULL;
}

pippin_status pippin_speculator_keep(pippin_speculator *speculator, const int32_t *tokens, size_t end, size_t horizon,
                                     pippin_error *err) {
    return speculator->kind->keep ? speculator->kind->keep(speculator->state, tokens, end, horizon, err) : PIPPIN_OK;
}
