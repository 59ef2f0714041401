/* Models with a decision head: one call computes a shared prefix once, and many questions behind it. */
#include <stdlib.h>

#include "checkpoint/decision.h"
#include "conventions/decision.h"
#include "tasks/decide/backend.h"
#include "tasks/decide/layout.h"
#include "tasks/decide/prompt.h"

enum {
    MAX_KEPT_BYTES = 16 << 20, /* Of inputs, while a request waits for its next pass. */
    LANES = 8,                 /* Calls that share a pass over the weights, */
    SHARED_TOKENS = 512        /* as long as they have no more tokens together. */
};

static const pippin_packed_layout *const layouts[] = {&pippin_masked_layout, &pippin_branched_layout,
                                                      &pippin_segmented_layout};

typedef struct {
    const pippin_function *function;
    const pippin_packed_layout *layout;
    const pippin_program *program;
    size_t logits; /* Among the outputs. */
    bool flexible_slots;
} entry;

/* One call of a pass. */
typedef struct {
    pippin_group group;
    size_t slots;
    pippin_frame *frames[PIPPIN_DECISION_MAX_FUNCTIONS]; /* Made when first used. */
    pippin_buffer memory, indices;
} lane;

typedef struct {
    const pippin_decide_setup *setup;
    entry entries[PIPPIN_DECISION_MAX_FUNCTIONS]; /* By ascending size. */
    pippin_capacity capacities[PIPPIN_DECISION_MAX_FUNCTIONS];
    size_t count;
    lane lanes[LANES];
    size_t waiting, function, tokens; /* Of the pass to come. */
} packed;

static bool is_index_list(const pippin_feature *feature) {
    return feature && pippin_dtype_is_int(feature->dtype) && feature->upper.rank == 1;
}

static bool bind(const pippin_function *function, entry *out, pippin_capacity *capacity) {
    const pippin_feature *candidates = pippin_features_find(&function->inputs, PIPPIN_DECISION_CANDIDATES);
    const pippin_feature *logits = pippin_features_find(&function->outputs, PIPPIN_LOGITS);
    if (!is_index_list(candidates) ||
        !is_index_list(pippin_features_find(&function->inputs, PIPPIN_DECISION_QUERIES)) || !logits ||
        !pippin_dtype_is_float(logits->dtype) || function->states.count)
        return false;
    *out = (entry){function, .logits = (size_t)(logits - function->outputs.items),
                   .flexible_slots = !candidates->choice_count && candidates->lower.dims[0] <= 1};
    *capacity = (pippin_capacity){.slots = (size_t)candidates->upper.dims[0]};
    if (out->flexible_slots) capacity->slots = pippin_min(capacity->slots, PIPPIN_DECISION_MAX_SLOTS);
    for (size_t i = 0; i < PIPPIN_COUNT(layouts) && !out->layout; i++)
        if (layouts[i]->bind(function, capacity)) out->layout = layouts[i];
    return out->layout && capacity->slots <= PIPPIN_DECISION_MAX_SLOTS;
}

static bool is_larger(const pippin_capacity *a, const pippin_capacity *b) {
    if (a->prefix != b->prefix) return a->prefix > b->prefix;
    return a->rest != b->rest ? a->rest > b->rest : a->slots > b->slots;
}

static pippin_status add_function(packed *self, const pippin_function *function, pippin_error *err) {
    pippin_model *model = self->setup->model;
    entry added;
    pippin_capacity capacity;
    if (!bind(function, &added, &capacity)) return PIPPIN_OK;
    if (self->count == PIPPIN_DECISION_MAX_FUNCTIONS)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "more than %d functions", PIPPIN_DECISION_MAX_FUNCTIONS);
    PIPPIN_TRY(pippin_model_program(model, function->name, &added.program, err));
    const pippin_json *costs = pippin_json_get(self->setup->config->release, "functions");
    pippin_json_number(pippin_json_get(costs, function->name), &capacity.cost);
    size_t at = self->count++;
    for (; at && is_larger(&self->capacities[at - 1], &capacity); at--) {
        self->entries[at] = self->entries[at - 1];
        self->capacities[at] = self->capacities[at - 1];
    }
    self->entries[at] = added;
    self->capacities[at] = capacity;
    return PIPPIN_OK;
}

static pippin_status open_packed(pippin_decide_setup *setup, void **state, pippin_error *err) {
    packed *self = *state = calloc(1, sizeof *self);
    if (!self) return pippin_fail_nomem(err);
    self->setup = setup;
    const pippin_graph *graph = setup->model->graph;
    for (size_t i = 0; i < graph->function_count; i++) PIPPIN_TRY(add_function(self, &graph->functions[i], err));
    if (!self->count)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                           "no function has the inputs and the output of a known kind of decision model");
    size_t longest = 0;
    for (size_t i = 0; i < self->count; i++) longest = pippin_max(longest, self->capacities[i].tokens);
    setup->max_tokens = pippin_min(setup->max_tokens, longest);
    return PIPPIN_OK;
}

static void close_packed(void *state) {
    packed *self = state;
    if (!self) return;
    for (lane *at = self->lanes; at < self->lanes + LANES; at++) {
        for (size_t i = 0; i < self->count; i++) pippin_frame_destroy(at->frames[i]);
        pippin_buffer_free(&at->memory);
        pippin_buffer_free(&at->indices);
    }
    free(self);
}

static pippin_status encode(void *state, pippin_request *request, pippin_question *question, pippin_arena *arena,
                            pippin_error *err) {
    const packed *self = state;
    PIPPIN_TRY(pippin_decision_prompt(pippin_chat_tokenizer(self->setup->chat), request, question, arena, err));
    if (question->token_count <= self->setup->max_tokens &&
        pippin_plan_function(self->capacities, self->count, &question, 1) < 0)
        pippin_question_reject(request, question, PIPPIN_MAX_LENGTH_EXCEEDED,
                               "no function of the package holds its %zu tokens and %zu options", question->token_count,
                               question->option_count);
    return PIPPIN_OK;
}

/* Unused slots point at row 0, which costs nothing more. */
static pippin_status set_slots(lane *at, const pippin_packed_call *call, size_t row, pippin_error *err) {
    const pippin_group *group = &at->group;
    if (at->indices.failed) pippin_buffer_free(&at->indices);
    pippin_buffer_truncate(&at->indices, 0);
    int32_t *candidates = pippin_buffer_extend(&at->indices, 2 * at->slots * sizeof *candidates);
    if (!candidates) return pippin_fail_nomem(err);
    int32_t *queries = candidates + at->slots;
    size_t slot = 0;
    for (size_t i = 0; i < group->count; i++) {
        const pippin_question *question = group->questions[i];
        size_t own = question->token_count - group->prefix;
        for (size_t option = 0; option < question->option_count; option++, slot++) {
            candidates[slot] = (int32_t)(row + (size_t)question->candidates[option] - group->prefix);
            queries[slot] = (int32_t)(row + own - 1);
        }
        row += own;
    }
    for (; slot < at->slots; slot++) candidates[slot] = queries[slot] = 0;
    pippin_shape shape = PIPPIN_SHAPE((int64_t)at->slots);
    PIPPIN_TRY(pippin_packed_set_input(call, PIPPIN_DECISION_CANDIDATES, shape, candidates, err));
    return pippin_packed_set_input(call, PIPPIN_DECISION_QUERIES, shape, queries, err);
}

static pippin_status fill_lane(const packed *self, lane *at, pippin_error *err) {
    const entry *chosen = &self->entries[self->function];
    pippin_buffer_truncate(&at->memory, 0);
    const pippin_packed_call call = {chosen->function, &self->capacities[self->function], self->setup->config,
                                     at->frames[self->function], &at->memory};
    size_t first_row;
    at->slots = chosen->flexible_slots ? at->group.slots : call.capacity->slots;
    PIPPIN_TRY(chosen->layout->fill(&call, &at->group, &first_row, err));
    return set_slots(at, &call, first_row, err);
}

static pippin_status read_lane(const packed *self, const lane *at, pippin_error *err) {
    const entry *chosen = &self->entries[self->function];
    const pippin_tensor *output = pippin_frame_output(at->frames[self->function], chosen->logits);
    if (pippin_count(output) != at->slots || !pippin_is_float(output))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "the function %s gave logits of shape %s for %zu options",
                           chosen->function->name, pippin_shape_format(&output->shape).text, at->slots);
    const float *logit = pippin_floats(output);
    for (size_t i = 0; i < at->group.count; i++)
        for (size_t option = 0; option < at->group.questions[i]->option_count; option++)
            at->group.questions[i]->options[option].logit = *logit++;
    return PIPPIN_OK;
}

static pippin_status run_pass(packed *self, pippin_error *err) {
    pippin_frame *frames[LANES];
    for (size_t i = 0; i < self->waiting; i++) {
        lane *at = &self->lanes[i];
        if (!at->frames[self->function])
            PIPPIN_TRY(pippin_frame_create(self->entries[self->function].program, &at->frames[self->function], err));
        if (at->memory.failed || at->memory.capacity > MAX_KEPT_BYTES) pippin_buffer_free(&at->memory);
        frames[i] = at->frames[self->function];
    }
    PIPPIN_TRY(pippin_decide_begin_pass(self->setup, frames, self->waiting, self->tokens));
    for (size_t i = 0; i < self->waiting; i++) PIPPIN_TRY(fill_lane(self, &self->lanes[i], err));
    PIPPIN_TRY(pippin_execute(frames, self->waiting, err));
    for (size_t i = 0; i < self->waiting; i++) PIPPIN_TRY(read_lane(self, &self->lanes[i], err));
    self->waiting = self->tokens = 0;
    return PIPPIN_OK;
}

static pippin_status add_call(packed *self, size_t function, pippin_group group, pippin_error *err) {
    size_t tokens = group.prefix + group.rest;
    if (self->waiting == LANES ||
        (self->waiting && (function != self->function || self->tokens + tokens > SHARED_TOKENS)))
        PIPPIN_TRY(run_pass(self, err));
    self->lanes[self->waiting++].group = group;
    self->function = function;
    self->tokens += tokens;
    return PIPPIN_OK;
}

static pippin_status score(void *state, pippin_question *const *questions, size_t count, pippin_error *err) {
    packed *self = state;
    self->waiting = self->tokens = 0;
    for (size_t done = 0; done < count;) {
        /* One function may have the most tokens and another the most slots. Each question alone fits some function. */
        size_t served = pippin_same_request(questions + done, count - done);
        int index;
        while ((index = pippin_plan_function(self->capacities, self->count, questions + done, served)) < 0) served /= 2;
        for (size_t end = done + served; done < end;) {
            pippin_group group = pippin_plan_group(&self->capacities[index], questions + done, end - done);
            PIPPIN_TRY(add_call(self, (size_t)index, group, err));
            done += group.count;
        }
    }
    return run_pass(self, err);
}

const pippin_decide_backend pippin_packed_backend = {open_packed, close_packed, encode, score,
                                                     PIPPIN_PAYLOAD_CANONICAL};
