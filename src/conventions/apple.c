/* The recipes of Apple's article on on-device LLMs, which Dolphin follows and checkpoints become. */
#include "conventions/table.h"

#define STATEFUL_PORTS                                                                                                 \
    [PIPPIN_ROLE_TOKENS] = {.name = "inputIds", .alias = "input_ids"},                                                 \
    [PIPPIN_ROLE_CAUSAL_MASK] = {.name = "causalMask", .alias = "causal_mask"},                                        \
    [PIPPIN_ROLE_KEYS] = {.name = "keyCache", .alias = "key_cache"},                                                   \
    [PIPPIN_ROLE_VALUES] = {.name = "valueCache", .alias = "value_cache"},                                             \
    [PIPPIN_ROLE_KV] = {.name = PIPPIN_SLIDING_CACHE, .optional = true},                                               \
    [PIPPIN_ROLE_LOGITS] = {.name = PIPPIN_LOGITS}

const pippin_convention pippin_stateful_convention = {
    .name = "stateful",
    .contract = "causalMask is [1, 1, Q, E], where E counts all tokens so far. Row r is 0 up to column "
                "E - Q + r and -65504 after it. A new conversation takes a new state.",
    .ports = {STATEFUL_PORTS},
    .blocked = -PIPPIN_FP16_MAX,
};

/* With recurrent layers beside it. A function of fixed size is told how many of its rows are real. */
const pippin_convention pippin_hybrid_convention = {
    .name = "hybrid",
    .contract = "Pad inputIds on the right to the function's Q; valid_length counts its real tokens. causalMask is "
                "[1, 1, Q, E], where E is Q plus the real tokens before. Row r is 0 up to column E - Q + r and -65504 "
                "after it. Pass each output new_NAME as the input NAME of the next call, and zeros at first.",
    .ports = {STATEFUL_PORTS, [PIPPIN_ROLE_RECURRENT] = {.name = PIPPIN_RECURRENT_PREFIX},
              [PIPPIN_ROLE_VALID_LENGTH] = {.name = "valid_length", .optional = true}},
    .blocked = -PIPPIN_FP16_MAX,
};

/* A decoder that pads would need hidden states for the padding. */
static bool takes_any_length(const pippin_ports *ports) {
    const pippin_feature *ids = ports->of[PIPPIN_ROLE_TOKENS], *mask = ports->of[PIPPIN_ROLE_CAUSAL_MASK];
    return pippin_shape_count(&ids->lower) == 1 && pippin_shape_count(&mask->lower) == 1 && !ids->choice_count &&
           !mask->choice_count;
}

const pippin_convention *pippin_convention_of_mtp(void) {
    static const pippin_convention mtp = {.name = PIPPIN_MTP_FUNCTION,
                                          .ports = {[PIPPIN_ROLE_TOKENS] = {.name = "inputIds"},
                                                    [PIPPIN_ROLE_CAUSAL_MASK] = {.name = "causalMask"},
                                                    [PIPPIN_ROLE_HIDDEN] = {.name = "hiddenStates"},
                                                    [PIPPIN_ROLE_KEYS] = {.name = "mtpKeyCache"},
                                                    [PIPPIN_ROLE_VALUES] = {.name = "mtpValueCache"},
                                                    [PIPPIN_ROLE_LOGITS] = {.name = PIPPIN_LOGITS}},
                                          .blocked = -PIPPIN_FP16_MAX,
                                          .check = takes_any_length};
    return &mtp;
}

/* The article's baseline, and Dolphin's legacy function. */
const pippin_convention pippin_stateless_convention = {
    .name = "stateless",
    .contract = "Pass the whole prefix, padded on the right. attention_mask is 1 for a token and 0 for "
                "padding; cache_position counts from 0.",
    .ports = {[PIPPIN_ROLE_TOKENS] = {.name = "input_ids", .alias = "inputIds"},
              [PIPPIN_ROLE_POSITIONS] = {.name = "cache_position", .alias = "position_ids", .optional = true},
              [PIPPIN_ROLE_PADDING_MASK] = {.name = "attention_mask", .alias = "attentionMask", .optional = true},
              [PIPPIN_ROLE_LOGITS] = {.name = PIPPIN_LOGITS}},
};
