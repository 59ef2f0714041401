/* A way to get a logit for each option. decider.c chooses one from the model's interface. */
#ifndef PIPPIN_TASKS_DECIDE_BACKEND_H
#define PIPPIN_TASKS_DECIDE_BACKEND_H

#include "model/model.h"
#include "pippin/decide.h"
#include "tasks/decide/request.h"

/* What a backend is given. It outlives the backend's own state. */
typedef struct {
    pippin_model *model;
    const pippin_chat *chat;
    const pippin_decision_config *config;
    pippin_decide_options options;    /* Of the requests under way. */
    size_t max_tokens;                /* In one prompt. `open` lowers it to what the model holds. */
    const pippin_json *own_questions; /* As in a request. `open` may set them. */
} pippin_decide_setup;

typedef struct {
    /* The caller closes `*state` whatever the result. */
    pippin_status (*open)(pippin_decide_setup *setup, void **state, pippin_error *err);
    void (*close)(void *state); /* Accepts NULL. */
    /* Sets the prompt of a valid question, in `arena`, or rejects the question. PIPPIN_ERR_LIMIT means
     * that the prompt is far too long. */
    pippin_status (*encode)(void *state, pippin_request *request, pippin_question *question, pippin_arena *arena,
                            pippin_error *err);
    /* Sets the logits of one or more encoded questions. Those of one request are adjacent. */
    pippin_status (*score)(void *state, pippin_question *const *questions, size_t count, pippin_error *err);
    pippin_payload_style style; /* In which prompts spell the state. */
} pippin_decide_backend;

/* Before each call of the model. The frames' observer is how a request is cancelled. */
pippin_status pippin_decide_begin_pass(const pippin_decide_setup *setup, pippin_frame *const *frames, size_t count,
                                       size_t tokens);
/* A pippin_embed_callback, whose context is the setup's options. */
bool pippin_decide_may_go_on(void *options, size_t done);
/* How many questions from the front belong to one request. */
size_t pippin_same_request(pippin_question *const *questions, size_t count);

extern const pippin_decide_backend pippin_packed_backend, pippin_chat_backend, pippin_likeness_backend,
    pippin_fitted_backend;

#endif
