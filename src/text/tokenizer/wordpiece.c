/* WordPiece: the longest token that starts the word, then the longest that continues it, and so on. */
#include "text/tokenizer/fields.h"
#include "text/tokenizer/model.h"

typedef struct {
    const pippin_vocabulary *vocabulary;
    pippin_token_stem continuation; /* The prefix of a token that continues a word. */
    int32_t unknown_id;
    size_t most_characters; /* A longer word is unknown. */
} wordpiece;

static pippin_status read_wordpiece(pippin_arena *arena, const pippin_vocabulary *vocabulary, const pippin_json *json,
                                    const void **state, pippin_error *err) {
    const pippin_json *prefix, *unknown;
    PIPPIN_TRY(pippin_step_string(json, "continuing_subword_prefix", &prefix, err));
    PIPPIN_TRY(pippin_step_string(json, "unk_token", &unknown, err));
    int64_t most;
    if (!pippin_json_int(pippin_json_get(json, "max_input_chars_per_word"), &most) || most < 0)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "the model has no valid max_input_chars_per_word");
    wordpiece *model = pippin_arena_new(arena, wordpiece, 1);
    const char *text = pippin_arena_copy(arena, prefix->text, prefix->count);
    if (!model || !text) return pippin_fail_nomem(err);
    *model = (wordpiece){.vocabulary = vocabulary,
                         .continuation = {text, prefix->count},
                         .unknown_id = pippin_vocabulary_find(vocabulary, unknown->text, unknown->count, false),
                         .most_characters = (size_t)most};
    *state = model;
    if (model->unknown_id >= 0) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "the unk_token is not in the vocabulary");
}

/* The longest token that is `stem` and a start of `text`, or -1. `*size` becomes the size of that start. */
static int32_t find_longest(const wordpiece *model, pippin_token_stem stem, const char *text, size_t *size,
                            const pippin_piece_output *out) {
    int32_t longest = -1;
    pippin_token_search search = pippin_token_search_start(model->vocabulary, stem, text, *size);
    for (int32_t id; (id = pippin_token_search_next(&search)) >= 0;) {
        if (pippin_output_bars(out, model->vocabulary, id)) continue;
        longest = id;
        *size = search.size;
    }
    return longest;
}

static pippin_status encode_word(const void *state, const char *word, size_t size, pippin_piece_output *out,
                                 pippin_error *err) {
    (void)err;
    const wordpiece *model = state;
    size_t characters = 0, size_before = out->ids->size;
    for (size_t i = 0; size > model->most_characters && i < size; i++) characters += (word[i] & 0xc0) != 0x80;
    size_t at = 0;
    while (characters <= model->most_characters && at < size) {
        size_t length = size - at;
        int32_t id = find_longest(model, at ? model->continuation : PIPPIN_NO_STEM, word + at, &length, out);
        if (id < 0) break;
        pippin_output_add(out, id);
        at += length;
    }
    if (at == size) return PIPPIN_OK;
    pippin_buffer_truncate(out->ids, size_before);
    pippin_output_add(out, model->unknown_id);
    return PIPPIN_OK;
}

const pippin_tokenizer_model pippin_wordpiece_model = {"WordPiece", read_wordpiece, encode_word};
