/* An encoder with the head that `fit` gave it: one pass over the state answers all the questions that it was fitted to.
 */
#include <stdlib.h>

#include "pippin/embed.h"
#include "pippin/fit.h"
#include "tasks/decide/backend.h"
#include "tasks/decide/label.h"

typedef struct {
    const pippin_decide_setup *setup;
    pippin_embedder *embedder;
    pippin_embed_options options;
    pippin_request own;
    size_t outputs;
} fitted;

typedef struct {
    pippin_embed_text text;
    size_t outputs[]; /* The head's, for each option. */
} prompt;

bool pippin_model_is_fitted(const pippin_model *model) { return pippin_model_metadata(model, PIPPIN_HEAD_KEY); }

static pippin_status read_questions(fitted *self, pippin_decide_setup *setup, pippin_error *err) {
    static const char request[] = "{\"state\":\"\"}";
    const char *text = pippin_model_metadata(setup->model, PIPPIN_HEAD_KEY);
    const pippin_json *head;
    PIPPIN_TRY(pippin_json_parse(&self->own.arena, text, strlen(text), &head, err));
    self->options.prompt = pippin_json_string(pippin_json_get(head, "prompt"));
    pippin_json_bool(pippin_json_get(head, "truncate"), &self->options.truncate);
    setup->own_questions = self->own.own_questions = pippin_json_get(head, "questions");
    PIPPIN_TRY(pippin_request_parse(&self->own, request, sizeof request - 1, err));
    for (const pippin_question *at = self->own.questions; at < self->own.questions + self->own.count; at++) {
        if (at->error)
            return at->problem ? pippin_fail(err, PIPPIN_ERR_FORMAT, "%s", at->problem) : pippin_fail_nomem(err);
        self->outputs += at->option_count;
    }
    size_t outputs = pippin_embedder_describe(self->embedder)->head_outputs;
    if (outputs == self->outputs) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "%zu options for a head of %zu outputs", self->outputs, outputs);
}

static pippin_status open_fitted(pippin_decide_setup *setup, void **state, pippin_error *err) {
    fitted *self = *state = calloc(1, sizeof *self);
    if (!self) return pippin_fail_nomem(err);
    *self = (fitted){
        setup,
        .options = {.size = sizeof self->options, .callback = pippin_decide_may_go_on, .context = &setup->options}};
    setup->max_tokens = SIZE_MAX; /* The embedder judges lengths, since it may cut a text. */
    PIPPIN_TRY(pippin_embedder_create(setup->model, &self->embedder, err));
    pippin_status status = read_questions(self, setup, err);
    if (status == PIPPIN_OK || status == PIPPIN_ERR_NOMEM) return status;
    return pippin_error_prefix(err, PIPPIN_ERR_FORMAT, "its metadata " PIPPIN_HEAD_KEY);
}

static void close_fitted(void *state) {
    fitted *self = state;
    if (!self) return;
    pippin_embedder_destroy(self->embedder);
    pippin_arena_free(&self->own.arena);
    free(self);
}

/* Words that only one side has say nothing against the other's. Out of memory, they differ. */
static bool contradicts(const pippin_json *a, const pippin_json *b) {
    if (!pippin_json_is_set(a) || !pippin_json_is_set(b)) return false;
    pippin_buffer left = {0}, right = {0};
    pippin_payload_write(&left, a, PIPPIN_PAYLOAD_CANONICAL);
    pippin_payload_write(&right, b, PIPPIN_PAYLOAD_CANONICAL);
    bool differs = left.failed || right.failed || strcmp(pippin_buffer_text(&left), pippin_buffer_text(&right)) != 0;
    pippin_buffer_free(&left);
    pippin_buffer_free(&right);
    return differs;
}

#define refuse(question, ...)                                                                                          \
    pippin_question_reject((question)->request, question, PIPPIN_INVALID_QUESTION, __VA_ARGS__)

/* `first` is the head's output for the first option of `own`. */
static void match_options(const pippin_question *own, size_t first, pippin_question *asked, size_t *outputs) {
    /* A yes/no question must have instructions, so one that was given none has its id. */
    const char *words = pippin_json_string(own->instructions);
    bool has_words = !words || strcmp(words, own->source->key) != 0;
    if (own->type != asked->type)
        refuse(asked, "the model was fitted to it as a %s", pippin_question_type_names[own->type]);
    else if (has_words && contradicts(own->instructions, asked->instructions))
        refuse(asked, "the model was fitted to other instructions; leave them out to ask its own question");
    for (size_t i = 0; i < asked->option_count && !asked->error; i++) {
        const pippin_option *option = &asked->options[i];
        size_t at = 0;
        while (at < own->option_count && (own->options[at].key_size != option->key_size ||
                                          memcmp(own->options[at].key, option->key, option->key_size) != 0))
            at++;
        if (at == own->option_count)
            refuse(asked, "the model was not fitted to the option '%.80s'", option->key);
        else if (contradicts(own->options[at].description, option->description))
            refuse(asked, "the model was fitted to another description of '%.80s'", option->key);
        else
            outputs[i] = first + pippin_option_number(own, at);
    }
    if (!asked->error && own->option_count != asked->option_count)
        refuse(asked, "it has %zu of the %zu options that the model was fitted to", asked->option_count,
               own->option_count);
}

static void match(const fitted *self, pippin_question *asked, size_t *outputs) {
    pippin_buffer ids = {0};
    const pippin_question *own = self->own.questions, *end = own + self->own.count;
    size_t first = 0;
    for (; own < end && strcmp(own->source->key, asked->source->key) != 0; first += own++->option_count)
        pippin_buffer_format(&ids, "%s%.40s", first ? ", " : "", own->source->key);
    if (own < end)
        match_options(own, first, asked, outputs);
    else
        refuse(asked, "the model answers only the questions that it was fitted to: %s", pippin_buffer_text(&ids));
    pippin_buffer_free(&ids);
}

static pippin_status encode(void *state, pippin_request *request, pippin_question *question, pippin_arena *arena,
                            pippin_error *err) {
    fitted *self = state;
    prompt *own = question->prompt =
        pippin_arena_alloc(arena, 1, sizeof *own + question->option_count * sizeof(size_t));
    if (!own) return pippin_fail_nomem(err);
    match(self, question, own->outputs);
    if (question->error) return PIPPIN_OK;
    pippin_buffer text = {0};
    pippin_payload_write(&text, request->state, PIPPIN_PAYLOAD_CANONICAL);
    if (!text.failed)
        own->text = (pippin_embed_text){pippin_arena_copy(arena, pippin_buffer_text(&text), text.size), text.size};
    pippin_buffer_free(&text);
    if (!own->text.text) return pippin_fail_nomem(err);
    self->options.parse_special = request->parse_special;
    return pippin_embed_count(self->embedder, own->text, &self->options, &question->token_count, err);
}

static pippin_status score_states(fitted *self, pippin_question *const *questions, size_t count, pippin_arena *arena,
                                  pippin_error *err) {
    pippin_embed_text *texts = pippin_arena_new(arena, pippin_embed_text, count);
    if (!texts) return pippin_fail_nomem(err);
    size_t states = 0, tokens = 0;
    for (size_t i = 0; i < count; i += pippin_same_request(questions + i, count - i)) {
        texts[states++] = ((const prompt *)questions[i]->prompt)->text;
        tokens += questions[i]->token_count;
    }
    pippin_embed_options options = self->options;
    const float *logits = options.logits = pippin_arena_new(arena, float, states * self->outputs);
    if (!logits) return pippin_fail_nomem(err);
    PIPPIN_TRY(pippin_decide_begin_pass(self->setup, NULL, 0, tokens));
    PIPPIN_TRY(pippin_embed(self->embedder, texts, states, &options, NULL, err));
    for (size_t i = 0; i < count; i++) {
        if (i && questions[i]->request != questions[i - 1]->request) logits += self->outputs;
        for (size_t option = 0; option < questions[i]->option_count; option++)
            questions[i]->options[option].logit = logits[((const prompt *)questions[i]->prompt)->outputs[option]];
    }
    return PIPPIN_OK;
}

static pippin_status score(void *state, pippin_question *const *questions, size_t count, pippin_error *err) {
    pippin_arena arena = {0};
    pippin_status status = score_states(state, questions, count, &arena, err);
    pippin_arena_free(&arena);
    return status;
}

const pippin_decide_backend pippin_fitted_backend = {open_fitted, close_fitted, encode, score,
                                                     PIPPIN_PAYLOAD_CANONICAL};
