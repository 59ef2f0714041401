#include "drafters/lookup.h"

#include <stdlib.h>

#include "base/bytes.h"

enum {
    BUCKET_BITS = 14,
    SHORTEST_MATCH = 2,
    LONGEST_MATCH = 32, /* A longer one is no better a sign. */
    MAX_CANDIDATES = 64 /* Bounds a step's work in repetitive text. */
};
static const float DOUBT = 1.4f; /* Over its length, about the chance that a match ends here. */

/* A place is the position after a pair of tokens. Places with the same hash form a chain, latest first, ended by 0. */
struct pippin_lookup {
    size_t indexed; /* The places below this are in the chains. */
    uint32_t latest[1 << BUCKET_BITS];
    uint32_t earlier[]; /* By place. */
};

pippin_lookup *pippin_lookup_create(size_t context) {
    return calloc(1, sizeof(pippin_lookup) + context * sizeof(uint32_t));
}

void pippin_lookup_restart(pippin_lookup *lookup) { memset(lookup, 0, sizeof *lookup); }

static uint32_t *chain_of(pippin_lookup *lookup, const int32_t *tokens, size_t place) {
    uint64_t pair = (uint64_t)tokens[place - 2] << 32 | (uint32_t)tokens[place - 1];
    return &lookup->latest[pair * 0x9e3779b97f4a7c15u >> (64 - BUCKET_BITS)];
}

/* Returns its length. `*source` is the place after it. */
static size_t longest_match(pippin_lookup *lookup, const int32_t *tokens, size_t length, size_t *source) {
    size_t best = 0, place = *chain_of(lookup, tokens, length);
    for (int tried = 0; place && tried < MAX_CANDIDATES && best < LONGEST_MATCH;
         tried++, place = lookup->earlier[place]) {
        size_t matched = 0, most = pippin_min(place, LONGEST_MATCH);
        while (matched < most && tokens[place - 1 - matched] == tokens[length - 1 - matched]) matched++;
        if (matched <= best) continue;
        best = matched;
        *source = place;
    }
    return best;
}

void pippin_lookup_draft(pippin_lookup *lookup, pippin_draft *draft) {
    const int32_t *tokens = draft->tokens;
    size_t length = draft->length, source = 0;
    if (length <= SHORTEST_MATCH) return;
    for (size_t place = pippin_max(lookup->indexed, SHORTEST_MATCH); place < length; place++) {
        uint32_t *chain = chain_of(lookup, tokens, place);
        lookup->earlier[place] = *chain;
        *chain = (uint32_t)place;
    }
    lookup->indexed = length;

    size_t matched = longest_match(lookup, tokens, length, &source);
    /* A copy that reaches the end of the text goes on into itself, as a repeating text would. */
    for (bool more = matched >= SHORTEST_MATCH; more; matched++)
        more = pippin_draft_add(draft, tokens[source + draft->count % (length - source)], 1 - DOUBT / (float)matched);
}
