#include "drafters/head.h"

#include <assert.h>

#include "base/pages.h"
#include "ops/composites.h"

enum { IDS };
enum { HIDDEN, PANELS };

/* Builds again the few nodes that decompress a weight, which belong to another function. */
// NOLINTNEXTLINE(misc-no-recursion): pippin_matrix_source_of has followed them.
static pippin_value *rebuilt(pippin_builder *builder, pippin_value *weight) {
    const pippin_node *node = weight->producer;
    if (!node) return weight;
    pippin_arg args[PIPPIN_MAX_PARAMS];
    assert(node->arg_count <= PIPPIN_COUNT(args));
    for (size_t i = 0; i < node->arg_count; i++)
        args[i] = (pippin_arg){.name = node->args[i].name, .value = rebuilt(builder, node->args[i].value)};
    return pippin_build(builder, node->op, weight->type, (pippin_args){args, node->arg_count});
}

/* The function is not among the graph's. */
static pippin_builder begin_function(pippin_graph *graph, const char *name, int opset) {
    pippin_function *function = pippin_arena_new(&graph->arena, pippin_function, 1);
    if (function) *function = (pippin_function){.name = name, .opset = opset};
    return (pippin_builder){.graph = graph, .function = function, .label = name, .failed = !function};
}

static pippin_status compile(pippin_builder *builder, pippin_engine *engine, pippin_value *result, pippin_program **out,
                             pippin_error *err) {
    if (result) result->type.dtype = PIPPIN_FP32;
    pippin_build_output(builder, "result", result);
    PIPPIN_TRY(pippin_builder_status(builder, err));
    return pippin_program_compile(engine, builder->graph, builder->function, PIPPIN_PASSES_NONE, out, err);
}

pippin_status pippin_draft_head_compile(pippin_draft_head *head, const pippin_draft_target *target, pippin_graph *graph,
                                        const pippin_model_ends *ends, pippin_error *err) {
    enum { MAX_ROWS = PIPPIN_MAX_BATCH * PIPPIN_MAX_DRAFT_BLOCK };
    int64_t vocab_size = ends->table->type.shape.dims[0], width = ends->table->type.shape.dims[1];
    *head = (pippin_draft_head){.kernels = &pippin_engine_compute(target->engine)->kernels.vector,
                                .vocab_size = (size_t)vocab_size,
                                .width = (size_t)width};
    /* A head that its publisher cut into slices is computed whole. */
    head->first_ids =
        pippin_shortlist_start(head->vocab_size, ends->slice_count > 1 ? SIZE_MAX : target->options->draft_vocabulary);

    pippin_builder builder = begin_function(graph, "the drafter's embedding", target->function->opset);
    pippin_value *ids =
        pippin_build_input(&builder, "ids", PIPPIN_INT32, PIPPIN_SHAPE(1, 1), PIPPIN_SHAPE(1, MAX_ROWS));
    pippin_value *result = pippin_build_gather(&builder, rebuilt(&builder, ends->table), ids, 0);
    PIPPIN_TRY(compile(&builder, target->engine, result, &head->embed, err));

    builder = begin_function(graph, "the drafter's head", target->function->opset);
    pippin_value *hidden =
        pippin_build_input(&builder, "rows", PIPPIN_FP32, PIPPIN_SHAPE(1, 1, width), PIPPIN_SHAPE(1, MAX_ROWS, width));
    pippin_value *panels =
        pippin_build_input(&builder, "panels", PIPPIN_INT32, PIPPIN_SHAPE(1), PIPPIN_SHAPE(vocab_size + 1));
    for (size_t i = 0; i < ends->slice_count; i++) {
        pippin_value *weight = rebuilt(&builder, ends->slices[i]);
        pippin_value *part = ends->slice_count > 1 ? pippin_build_linear(&builder, hidden, weight, NULL)
                                                   : pippin_build_panel_linear(&builder, hidden, weight, panels);
        result = i ? pippin_build_joined_columns(&builder, result, part) : part;
    }
    return compile(&builder, target->engine, result, &head->project, err);
}

pippin_status pippin_draft_head_load(const pippin_draft_head *head, pippin_error *err) {
    PIPPIN_TRY(pippin_program_load(head->embed, err));
    return pippin_program_load(head->project, err);
}

void pippin_draft_head_destroy(pippin_draft_head *head) {
    pippin_program_destroy(head->embed);
    pippin_program_destroy(head->project);
}

static size_t logits_bytes(const pippin_head_state *state) {
    return (state->max_rows + 1) * state->head->vocab_size * sizeof(float);
}

pippin_status pippin_head_state_init(pippin_head_state *state, const pippin_draft_head *head, size_t max_rows,
                                     pippin_error *err) {
    state->head = head;
    state->max_rows = max_rows;
    if (!(state->logits = pippin_pages_alloc(logits_bytes(state), false)) ||
        !pippin_shortlist_init(&state->list, &state->arena, head->vocab_size, head->first_ids) ||
        !pippin_shortlist_init(&state->joint, &state->arena, head->vocab_size, head->first_ids))
        return pippin_fail_nomem(err);
    state->spare = state->logits + max_rows * head->vocab_size;
    PIPPIN_TRY(pippin_frame_create(head->embed, &state->embed, err));
    return pippin_frame_create(head->project, &state->project, err);
}

void pippin_head_state_free(pippin_head_state *state) {
    pippin_frame_destroy(state->embed);
    pippin_frame_destroy(state->project);
    if (state->logits) pippin_pages_free(state->logits, logits_bytes(state));
    pippin_buffer_free(&state->rows);
    pippin_arena_free(&state->arena);
}

size_t pippin_head_state_bytes(const pippin_head_state *state) {
    return logits_bytes(state) + state->arena.total + state->rows.capacity + pippin_frame_bytes(state->embed) +
           pippin_frame_bytes(state->project);
}

void pippin_head_restart(pippin_draft_state *state) { pippin_shortlist_restart(&((pippin_head_state *)state)->list); }

pippin_status pippin_head_embed(pippin_head_state *state, const int32_t *ids, size_t count, const float **out,
                                pippin_error *err) {
    PIPPIN_TRY(pippin_frame_set_input(state->embed, IDS, &PIPPIN_SHAPE(1, (int64_t)count), ids, err));
    PIPPIN_TRY(pippin_execute(&state->embed, 1, err));
    *out = pippin_frame_output(state->embed, 0)->data;
    return PIPPIN_OK;
}

static pippin_head_state *state_of(const pippin_draft *draft) { return (pippin_head_state *)draft->state; }

float *pippin_head_logits(const pippin_draft *draft) {
    return state_of(draft)->logits + draft->count * pippin_shortlist_size(&state_of(draft)->list);
}

/* Each draft takes only its own ids from the joint list, so it does not depend on the others in its batch. */
pippin_status pippin_heads_project(pippin_draft *const *drafts, const float *const *hidden, size_t count, bool whole,
                                   pippin_error *err) {
    pippin_head_state *leader = state_of(drafts[0]);
    size_t width = leader->head->width, rows = 0;
    pippin_shortlist *joint = count > 1 ? &leader->joint : &leader->list;
    if (count > 1) pippin_shortlist_restart(joint);
    pippin_buffer_truncate(&leader->rows, 0);
    for (size_t i = 0; i < count; i++) {
        pippin_shortlist *list = &state_of(drafts[i])->list;
        size_t own = whole ? drafts[i]->most : 1;
        pippin_shortlist_grow(list, drafts[i]->tokens, drafts[i]->length);
        if (count > 1) pippin_shortlist_join(joint, list);
        pippin_buffer_add(&leader->rows, hidden[i], own * width * sizeof(float));
        rows += own;
    }
    if (leader->rows.failed) {
        pippin_buffer_free(&leader->rows);
        return pippin_fail_nomem(err);
    }
    pippin_frame *frame = leader->project;
    PIPPIN_TRY(
        pippin_frame_set_input(frame, HIDDEN, &PIPPIN_SHAPE(1, (int64_t)rows, (int64_t)width), leader->rows.data, err));
    PIPPIN_TRY(pippin_frame_set_input(frame, PANELS, &PIPPIN_SHAPE((int64_t)joint->count), joint->panels, err));
    PIPPIN_TRY(pippin_execute(&frame, 1, err));

    const pippin_tensor *result = pippin_frame_output(frame, 0);
    const float *row = result->data;
    for (size_t i = 0; i < count; i++) {
        const pippin_shortlist *list = &state_of(drafts[i])->list;
        float *logits = pippin_head_logits(drafts[i]);
        for (size_t at = 0; at < (whole ? drafts[i]->most : 1); at++, row += pippin_shape_from_end(&result->shape, 1))
            pippin_shortlist_select(list, joint, row, logits + at * pippin_shortlist_size(list));
    }
    return PIPPIN_OK;
}

bool pippin_head_choose(pippin_draft *draft, const float *confidence) {
    const pippin_head_state *state = state_of(draft);
    float probability = 0;
    size_t best = pippin_likeliest(state->head->kernels, pippin_head_logits(draft), pippin_shortlist_size(&state->list),
                                   state->spare, &probability);
    return best != SIZE_MAX && /* A NaN only ends the draft. */
           pippin_draft_add(draft, pippin_shortlist_id(&state->list, best), confidence ? *confidence : probability);
}
