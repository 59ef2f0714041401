/* Drafts what followed the text's own end when that last occurred, which suits copying, editing and quoting. */
#include <stdlib.h>

#include "drafters/drafter.h"

enum {
    BUCKET_BITS = 14,
    SHORTEST_MATCH = 2,
    LONGEST_MATCH = 32, /* A longer one is no better a sign. */
    MAX_CANDIDATES = 64 /* Bounds a step's work in repetitive text. */
};

/* A place is the position after a pair of tokens. Places with the same hash form a chain, latest first, ended by 0. */
typedef struct {
    size_t indexed; /* The places below this are in the chains. */
    size_t source;  /* Of the next draft. */
    uint32_t latest[1 << BUCKET_BITS];
    uint32_t earlier[]; /* By place. */
} lookup;

static pippin_status create(const pippin_drafter *drafter, size_t context, pippin_draft_state **out,
                            pippin_error *err) {
    (void)drafter;
    *out = calloc(1, sizeof(lookup) + context * sizeof(uint32_t));
    return *out ? PIPPIN_OK : pippin_fail_nomem(err);
}

static void destroy(pippin_draft_state *state) { free(state); }

static void restart(pippin_draft_state *state) { memset(state, 0, sizeof(lookup)); }

static uint32_t *chain_of(lookup *index, const int32_t *tokens, size_t place) {
    uint64_t pair = (uint64_t)tokens[place - 2] << 32 | (uint32_t)tokens[place - 1];
    return &index->latest[pair * 0x9e3779b97f4a7c15u >> (64 - BUCKET_BITS)];
}

static int assess(pippin_draft_state *state, const int32_t *tokens, size_t length) {
    lookup *index = (lookup *)state;
    if (length <= SHORTEST_MATCH) return PIPPIN_NO_DRAFT;
    for (size_t place = pippin_max(index->indexed, SHORTEST_MATCH); place < length; place++) {
        uint32_t *chain = chain_of(index, tokens, place);
        index->earlier[place] = *chain;
        *chain = (uint32_t)place;
    }
    index->indexed = length;

    size_t best = 0, place = *chain_of(index, tokens, length);
    for (int tried = 0; place && tried < MAX_CANDIDATES && best < LONGEST_MATCH;
         tried++, place = index->earlier[place]) {
        size_t matched = 0, most = pippin_min(place, LONGEST_MATCH);
        while (matched < most && tokens[place - 1 - matched] == tokens[length - 1 - matched]) matched++;
        if (matched <= best) continue;
        best = matched;
        index->source = place;
    }
    return best < SHORTEST_MATCH ? PIPPIN_NO_DRAFT : (best >= 3) + (best >= 4) + (best >= 8);
}

/* A copy that reaches the end of the text goes on into itself, as a repeating text would. */
static pippin_status propose(pippin_draft_state *state, const int32_t *tokens, size_t length, int32_t *out,
                             size_t *count, pippin_error *err) { // NOLINT(readability-non-const-parameter): a callback.
    (void)err;
    size_t source = ((lookup *)state)->source;
    for (size_t i = 0; i < *count; i++) out[i] = tokens[source + i % (length - source)];
    return PIPPIN_OK;
}

const pippin_drafter_kind pippin_lookup_kind = {
    .create = create, .destroy = destroy, .restart = restart, .assess = assess, .propose = propose};
