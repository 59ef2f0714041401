#include "tasks/convert/calibrate.h"

#include <math.h>
#include <stdatomic.h>

#include "graph/rewrite.h"
#include "ops/compressed.h"
#include "passes/passes.h"
#include "sampling/sampler.h"

enum {
    RUN_LENGTH = 128,
    BATCH = 32, /* Runs that share a pass over the weights. */
    /* Early layers give a text's first token huge activations, and late ones must cancel them almost exactly. Its
     * inputs are much the same in every text, so it costs the others little to count it so many times. */
    FIRST_TOKEN_TIMES = 64,
    SEED = 20240229
};

/* An input of one or more matrices. */
typedef struct {
    pippin_importance *importance;
    const pippin_node *first_reader;
    bool tied, in_blocks; /* One of them is also looked up; may get a scale for each block. */
} input;

typedef struct {
    pippin_calibration *calibration;
    pippin_conversion *conversion;
    pippin_arena scratch;
    pippin_model *model;
    pippin_sequence *sequences[BATCH];
    pippin_sampler sampler;
    input *inputs, **by_value;
    size_t input_count, finished, position;
    atomic_bool out_of_memory;
} watcher;

static bool is_linear(const pippin_node *node) { return !strcmp(node->op, "linear"); }
static bool is_look_up(const pippin_node *node) { return !strcmp(node->op, "gather"); }

static bool is_only_looked_up(const pippin_node *marking) {
    for (const pippin_node *node = marking->next; node; node = node->next)
        for (size_t i = 0; i < node->arg_count; i++)
            if (node->args[i].value->producer == marking && !is_look_up(node)) return false;
    return true;
}

/* A damaged gain or bias is named here. Running the model would show only that something is not finite. */
static pippin_status check_vectors(const pippin_node *node, pippin_error *err) {
    for (size_t i = 0; i < node->arg_count; i++) {
        const pippin_value *value = node->args[i].value;
        if (!value->data || !value->name || !pippin_dtype_is_float(value->type.dtype)) continue;
        for (size_t k = 0, count = pippin_shape_count(&value->type.shape); k < count; k++)
            if (!isfinite(pippin_array_float(pippin_value_array(value), k)))
                return pippin_fail(err, PIPPIN_ERR_NUMERIC, "%s: a weight is not finite", value->name);
    }
    return PIPPIN_OK;
}

pippin_status pippin_calibration_start(pippin_calibration *calibration, pippin_conversion *conversion,
                                       const pippin_graph *graph) {
    calibration->conversion = conversion;
    size_t most = 0;
    for (const pippin_node *node = graph->functions->first; node; node = node->next)
        most += pippin_node_is_constexpr(node);
    calibration->matrices = pippin_arena_new(&calibration->arena, pippin_calibrated_matrix, most);
    if (!calibration->matrices) return pippin_fail_nomem(conversion->err);
    for (const pippin_node *node = graph->functions->first; node; node = node->next) {
        if (!pippin_node_is_constexpr(node)) {
            PIPPIN_TRY(check_vectors(node, conversion->err));
            continue;
        }
        pippin_calibrated_matrix *matrix = &calibration->matrices[calibration->count];
        const char *name = matrix->name = node->outputs[0]->name;
        if (!name || !pippin_matrix_source_of(node->outputs[0], &matrix->source) || !matrix->source.quantize ||
            pippin_calibration_find(calibration, node->outputs[0]))
            continue;
        if (conversion->in_parts && is_only_looked_up(node)) continue; /* It is a part of its own, in fp16. */
        if (!pippin_map_put(&calibration->by_name, name, strlen(name), matrix))
            return pippin_fail_nomem(conversion->err);
        calibration->count++;
    }
    return PIPPIN_OK;
}

void pippin_calibration_free(pippin_calibration *calibration) {
    pippin_map_free(&calibration->by_name);
    pippin_arena_free(&calibration->arena);
}

pippin_calibrated_matrix *pippin_calibration_find(const pippin_calibration *calibration, const pippin_value *value) {
    return value->name ? pippin_map_get(&calibration->by_name, value->name, strlen(value->name)) : NULL;
}

pippin_calibrated_matrix *pippin_calibration_matrix_of(const pippin_calibration *calibration, const pippin_node *node) {
    if (!is_linear(node) && (!is_look_up(node) || calibration->conversion->in_parts)) return NULL;
    return pippin_calibration_find(calibration, pippin_node_arg(node, is_linear(node) ? "weight" : "x"));
}

static void open_mlp(pippin_builder *builder, pippin_node *node, void *context) {
    (void)context;
    if (!strcmp(node->op, "gated_mlp")) pippin_op_find(node->op)->lower(builder, node);
}

pippin_status pippin_calibration_model_open(const pippin_conversion *conversion, size_t context,
                                            pippin_quantize quantize, pippin_model **out) {
    pippin_error *err = conversion->err;
    pippin_model_options options = {.size = sizeof options,
                                    .threads = conversion->options.threads,
                                    .math = conversion->options.math,
                                    .quantize = quantize,
                                    .context = context,
                                    .base = conversion->options.base};
    PIPPIN_TRY(pippin_model_open(conversion->source, &options, out, err));
    pippin_model *model = *out;
    if (model->passes == PIPPIN_PASSES_ALL) model->passes = PIPPIN_PASSES_NONE; /* It is built of composites. */
    PIPPIN_TRY(pippin_rewrite(model->graph, model->function, open_mlp, NULL, err));
    PIPPIN_TRY(pippin_remove_dead(model->graph, model->function, err));
    pippin_engine_detach(model->engine, false);
    return pippin_model_prepare(model, err);
}

static bool is_looked_up(const watcher *w, const pippin_calibrated_matrix *matrix) {
    for (const pippin_node *node = w->model->function->first; node; node = node->next)
        if (!is_linear(node) && pippin_calibration_matrix_of(w->calibration, node) == matrix) return true;
    return false;
}

static pippin_status find_inputs(watcher *w, pippin_error *err) {
    size_t values = w->model->graph->value_count;
    w->inputs = pippin_arena_new(&w->scratch, input, w->calibration->count);
    w->by_value = pippin_arena_new(&w->scratch, input *, values);
    if (!w->inputs || !w->by_value) return pippin_fail_nomem(err);
    for (const pippin_node *node = w->model->function->first; node; node = node->next) {
        pippin_calibrated_matrix *matrix = pippin_calibration_matrix_of(w->calibration, node);
        if (!matrix || !is_linear(node) || matrix->importance ||
            pippin_quantize_plan_for(&matrix->source).format < PIPPIN_QUANTIZE_INT4)
            continue;
        input **found = &w->by_value[pippin_node_arg(node, "x")->id];
        if (!*found) {
            *found = &w->inputs[w->input_count++];
            (*found)->first_reader = node;
            (*found)->importance =
                pippin_importance_create(&w->calibration->arena, &w->scratch, matrix->source.columns);
        }
        if (!(matrix->importance = (*found)->importance)) return pippin_fail_nomem(err);
        (*found)->tied |= is_looked_up(w, matrix);
        (*found)->in_blocks |= pippin_has_block_scales(matrix->source.quantize);
    }
    return PIPPIN_OK;
}

static pippin_status observe(void *context, const pippin_op_call *call, double seconds) {
    (void)seconds;
    watcher *w = context;
    const input *seen = is_linear(call->node) ? w->by_value[pippin_node_arg(call->node, "x")->id] : NULL;
    if (!seen || seen->first_reader != call->node) return PIPPIN_OK;
    for (size_t at = 0; at < pippin_count(call->in[0]); at += seen->importance->width)
        if (!pippin_importance_add(call->compute, seen->importance, pippin_floats(call->in[0]) + at,
                                   w->position ? 1 : FIRST_TOKEN_TIMES))
            return pippin_fail(w->conversion->err, PIPPIN_ERR_NUMERIC,
                               "%s: an input of %s is not finite on the calibration text", w->conversion->source,
                               pippin_node_label(call->node));
    return PIPPIN_OK;
}

/* A token at a time, so the text is written in the same pass that is watched. The model samples from its own
 * distribution, through any stop token, and a draw depends on its place in the text alone. */
static pippin_status run_batch(watcher *w, size_t first_run, size_t *done, pippin_error *err) {
    const pippin_calibration_text *text = &w->calibration->text;
    pippin_convert_stage stage = w->conversion->options.calibrate_self ? PIPPIN_STAGE_GENERATE : PIPPIN_STAGE_CALIBRATE;
    for (size_t position = 0; position < text->length; position++) {
        pippin_feed feeds[BATCH];
        size_t count = 0, first = first_run * text->length + position;
        for (size_t at = first; count < BATCH && at < text->count; at += text->length, count++) {
            if (!position) pippin_sequence_rewind(w->sequences[count], 0);
            feeds[count] =
                (pippin_feed){.sequence = w->sequences[count], .tokens = text->tokens + at, .count = 1, .wanted = 1};
        }
        if (!count) break;
        w->position = position;
        PIPPIN_TRY(pippin_decoder_feed(feeds, count, err));
        for (size_t i = 0, next = first + 1; i < count && position + 1 < text->length; i++, next += text->length)
            if (text->tokens[next] == PIPPIN_TOKEN_TO_SAMPLE)
                PIPPIN_TRY(pippin_sampler_choose(&w->sampler, feeds[i].logits, next, &text->tokens[next], err));
        PIPPIN_TRY(pippin_report_progress(w->conversion->export.progress, stage, *done += count, text->count, err));
    }
    return PIPPIN_OK;
}

static pippin_status run_text(watcher *w, pippin_error *err) {
    const pippin_calibration_text *text = &w->calibration->text;
    size_t runs = pippin_divide_up(text->count, text->length), done = 0;
    for (size_t i = 0; i < pippin_min(runs, BATCH); i++) {
        PIPPIN_TRY(pippin_sequence_create(&w->model->decoder, &w->sequences[i], err));
        pippin_frame_observe(pippin_sequence_frame(w->sequences[i]), observe, w);
    }
    w->sampler = (pippin_sampler){.kernels = &w->conversion->export.compute->kernels.vector,
                                  .vocab_size = w->model->decoder.vocab_size};
    pippin_generate_options options = {
        .size = sizeof options, .temperature = 1, .top_p = 1, .repetition_penalty = 1, .seeded = true, .seed = SEED};
    PIPPIN_TRY(pippin_sampler_start(&w->sampler, &options, NULL, 0, err));
    for (size_t first = 0; first < runs; first += BATCH) PIPPIN_TRY(run_batch(w, first, &done, err));
    return PIPPIN_OK;
}

static void finish_input(void *context, size_t task, int thread) {
    (void)thread;
    watcher *w = context;
    const input *next = &w->inputs[w->finished + task];
    next->importance->any_order = !next->in_blocks;
    if (!pippin_importance_finish(&w->conversion->export.compute->kernels.matrix, next->importance, next->tied))
        w->out_of_memory = true;
}

static pippin_status finish_inputs(watcher *w, pippin_error *err) {
    enum { INPUTS_PER_THREAD = 4 }; /* Between chances to cancel. */
    pippin_pool *pool = w->conversion->export.compute->pool;
    size_t tokens = w->calibration->text.count;
    for (size_t count; w->finished < w->input_count; w->finished += count) {
        count = pippin_min(w->input_count - w->finished, (size_t)pippin_pool_threads(pool) * INPUTS_PER_THREAD);
        pippin_pool_run(pool, finish_input, w, count);
        if (w->out_of_memory) return pippin_fail_nomem(err);
        PIPPIN_TRY(pippin_report_progress(w->conversion->export.progress, PIPPIN_STAGE_CALIBRATE, tokens, tokens, err));
    }
    return PIPPIN_OK;
}

/* In int8 the model runs twice as fast in half the memory, and its inputs differ far less than two texts' do. */
static pippin_status watch(watcher *w, pippin_error *err) {
    pippin_calibration_text *text = &w->calibration->text;
    bool fast = w->conversion->options.math == PIPPIN_MATH_FAST;
    PIPPIN_TRY(pippin_calibration_model_open(w->conversion, text->length,
                                             fast ? PIPPIN_QUANTIZE_INT8 : PIPPIN_QUANTIZE_NONE, &w->model));
    PIPPIN_TRY(pippin_calibration_text_make(w->conversion, &w->model->decoder, text));
    PIPPIN_TRY(find_inputs(w, err));
    PIPPIN_TRY(run_text(w, err));
    return finish_inputs(w, err);
}

pippin_status pippin_calibrate(pippin_calibration *calibration, size_t max_positions, pippin_error *err) {
    size_t asked = calibration->conversion->options.calibration_tokens;
    if (asked > PIPPIN_MAX_CALIBRATION_TOKENS)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "calibration takes at most %d tokens, not %zu",
                           PIPPIN_MAX_CALIBRATION_TOKENS, asked);
    calibration->text.count = asked ? asked : PIPPIN_DEFAULT_CALIBRATION_TOKENS;
    calibration->text.length = pippin_min(pippin_min(RUN_LENGTH, max_positions), calibration->text.count);
    watcher w = {.calibration = calibration, .conversion = calibration->conversion};
    pippin_status status = watch(&w, err);
    pippin_sampler_free(&w.sampler);
    for (size_t i = 0; i < BATCH; i++) pippin_sequence_destroy(w.sequences[i]);
    pippin_model_close(w.model);
    pippin_arena_free(&w.scratch);
    return status;
}
