/* An encoder without a head: an option's logit is the cosine between the state and the option's own words. */
#include <stdlib.h>

#include "base/map.h"
#include "pippin/embed.h"
#include "tasks/decide/backend.h"
#include "tasks/decide/label.h"

#define LOGIT_SCALE 16 /* It suits MiniLM on BANKING77's training rows. */
enum { MAX_KNOWN_BYTES = 16 << 20, STATES_AT_ONCE = 256 };

typedef struct {
    const pippin_decide_setup *setup;
    pippin_embedder *embedder;
    size_t width;
    float *states, *options; /* Room for STATES_AT_ONCE embeddings, and for PIPPIN_MAX_OPTIONS. */
    pippin_buffer text;
    pippin_map known; /* The embeddings of options, by their words: every row of a table has the same. */
    pippin_arena known_arena;
    bool known_parse_special; /* How they were read. */
} likeness;

static pippin_status open_likeness(pippin_decide_setup *setup, void **state, pippin_error *err) {
    likeness *self = *state = calloc(1, sizeof *self);
    if (!self) return pippin_fail_nomem(err);
    self->setup = setup;
    PIPPIN_TRY(pippin_embedder_create(setup->model, &self->embedder, err));
    const pippin_embedder_info *info = pippin_embedder_describe(self->embedder);
    setup->max_tokens = info->max_tokens;
    self->width = info->dimensions;
    self->states = calloc(STATES_AT_ONCE + PIPPIN_MAX_OPTIONS, self->width * sizeof(float));
    if (!self->states) return pippin_fail_nomem(err);
    self->options = self->states + STATES_AT_ONCE * self->width;
    return PIPPIN_OK;
}

static void forget_options(likeness *self) {
    pippin_map_free(&self->known);
    pippin_arena_free(&self->known_arena);
}

static void close_likeness(void *state) {
    likeness *self = state;
    if (!self) return;
    forget_options(self);
    pippin_buffer_free(&self->text);
    free(self->states);
    pippin_embedder_destroy(self->embedder);
    free(self);
}

/* Moves what was written in `self->text` to the arena. */
static pippin_status keep_text(likeness *self, pippin_arena *arena, pippin_embed_text *out, pippin_error *err) {
    pippin_buffer *text = &self->text;
    *out = (pippin_embed_text){.size = text->size};
    if (!text->failed) out->text = pippin_arena_copy(arena, pippin_buffer_text(text), text->size);
    pippin_buffer_truncate(text, 0);
    if (text->failed) pippin_buffer_free(text);
    return out->text ? PIPPIN_OK : pippin_fail_nomem(err);
}

static pippin_embed_options options_of(const likeness *self) {
    return (pippin_embed_options){.size = sizeof(pippin_embed_options),
                                  .normalize = true,
                                  .parse_special = self->setup->options.parse_special,
                                  .callback = pippin_decide_may_go_on,
                                  .context = (void *)&self->setup->options};
}

/* A question's `prompt` is its texts: the state, then each option. */
static pippin_status encode(void *state, pippin_request *request, pippin_question *question, pippin_arena *arena,
                            pippin_error *err) {
    likeness *self = state;
    if (question->type == PIPPIN_NOUL && !(question->options[0].description && question->options[1].description)) {
        pippin_question_reject(
            request, question, PIPPIN_INVALID_QUESTION,
            "an encoder only compares texts, so a noul's criteria must describe both true and false; "
            "or train it with pippin fit");
        return PIPPIN_OK;
    }
    pippin_embed_options options = options_of(self);
    if (options.parse_special != self->known_parse_special) forget_options(self);
    self->known_parse_special = options.parse_special;
    pippin_embed_text *texts = question->prompt =
        pippin_arena_new(arena, pippin_embed_text, 1 + question->option_count);
    if (!texts) return pippin_fail_nomem(err);
    pippin_payload_write(&self->text, request->state, PIPPIN_PAYLOAD_CANONICAL);
    PIPPIN_TRY(keep_text(self, arena, texts, err));
    for (size_t i = 0, tokens; i < question->option_count; i++) {
        pippin_embed_text *words = &texts[1 + i];
        pippin_option_words(&self->text, question, &question->options[i]);
        PIPPIN_TRY(keep_text(self, arena, words, err));
        if (pippin_map_get(&self->known, words->text, words->size)) continue;
        pippin_status status = pippin_embed_count(self->embedder, *words, &options, &tokens, err);
        if (status != PIPPIN_OK)
            return pippin_error_prefix(err, status, "the option '%.80s'", question->options[i].key);
    }
    return pippin_embed_count(self->embedder, *texts, &options, &question->token_count, err);
}

static pippin_status embed(likeness *self, const pippin_embed_text *texts, size_t count, float *out,
                           pippin_error *err) {
    const pippin_decide_options *given = &self->setup->options;
    if (given->before_pass && !given->before_pass(given->context, self->setup->max_tokens)) return PIPPIN_ERR_CANCELLED;
    pippin_embed_options options = options_of(self);
    return pippin_embed(self->embedder, texts, count, &options, out, err);
}

static pippin_status learn_options(likeness *self, const pippin_embed_text *words, size_t count, pippin_error *err) {
    pippin_embed_text missing[PIPPIN_MAX_OPTIONS];
    size_t listed = 0;
    if (self->known_arena.total > MAX_KNOWN_BYTES) forget_options(self);
    for (size_t i = 0; i < count; i++)
        if (!pippin_map_get(&self->known, words[i].text, words[i].size)) missing[listed++] = words[i];
    if (listed) PIPPIN_TRY(embed(self, missing, listed, self->options, err));
    for (size_t i = 0; i < listed; i++) {
        const char *key = pippin_arena_copy(&self->known_arena, missing[i].text, missing[i].size);
        float *row = pippin_arena_copy(&self->known_arena, self->options + i * self->width, self->width * sizeof *row);
        if (!key || !row || !pippin_map_put(&self->known, key, missing[i].size, row)) return pippin_fail_nomem(err);
    }
    return PIPPIN_OK;
}

static pippin_status set_logits(likeness *self, pippin_question *question, const float *state, pippin_error *err) {
    const pippin_embed_text *words = (const pippin_embed_text *)question->prompt + 1;
    PIPPIN_TRY(learn_options(self, words, question->option_count, err));
    for (size_t i = 0; i < question->option_count; i++) {
        const float *option = pippin_map_get(&self->known, words[i].text, words[i].size);
        double cosine = 0;
        for (size_t j = 0; j < self->width; j++) cosine += (double)state[j] * option[j];
        question->options[i].logit = LOGIT_SCALE * cosine;
    }
    return PIPPIN_OK;
}

static pippin_status score(void *state, pippin_question *const *questions, size_t count, pippin_error *err) {
    likeness *self = state;
    for (size_t done = 0; done < count;) {
        pippin_embed_text states[STATES_AT_ONCE];
        size_t listed = 0;
        for (size_t at = done; at < count && listed < STATES_AT_ONCE;
             at += pippin_same_request(questions + at, count - at))
            states[listed++] = *(const pippin_embed_text *)questions[at]->prompt;
        PIPPIN_TRY(embed(self, states, listed, self->states, err));
        for (size_t i = 0; i < listed; i++)
            for (size_t own = pippin_same_request(questions + done, count - done); own; own--)
                PIPPIN_TRY(set_logits(self, questions[done++], self->states + i * self->width, err));
    }
    return PIPPIN_OK;
}

const pippin_decide_backend pippin_likeness_backend = {.open = open_likeness,
                                                       .close = close_likeness,
                                                       .encode = encode,
                                                       .score = score,
                                                       .style = PIPPIN_PAYLOAD_CANONICAL};
