/* A tokenizer's parts, in the order in which text meets them. */
#ifndef PIPPIN_TEXT_TOKENIZER_PARTS_H
#define PIPPIN_TEXT_TOKENIZER_PARTS_H

#include "text/tokenizer/added.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/model.h"
#include "text/tokenizer/split.h"

struct pippin_tokenizer {
    pippin_added_tokens added;
    pippin_normalizer normalizer;
    pippin_splitter splitter;
    const pippin_tokenizer_model *model;
    const void *model_state;
    pippin_arena model_arena;
    pippin_vocabulary vocabulary;
    bool split_special;                     /* The config's split_special_tokens: no text spells a special token. */
    pippin_buffer opening_ids, closing_ids; /* The post-processor's, as int32_t. */
    pippin_token_decoder decoder;
    struct pippin_token_trie *_Atomic trie; /* Built when a grammar first needs it. */
};

#endif
