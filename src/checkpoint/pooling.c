#include "checkpoint/pooling.h"

#include "checkpoint/checkpoint.h"
#include "conventions/encoder.h"

pippin_value *pippin_build_token_range(pippin_builder *builder, pippin_value *first, pippin_value *x) {
    pippin_value *end = pippin_build_size(builder, x, 1);
    return pippin_build(builder, "range_1d", (pippin_type){PIPPIN_INT32, PIPPIN_SHAPE(PIPPIN_UNKNOWN)},
                        PIPPIN_ARGS({"start", first}, {"end", end}, {"step", pippin_build_int(builder, 1)}));
}

/* Over axis 1, to [1, width]. */
static pippin_value *reduced(pippin_builder *builder, const char *op, pippin_value *x) {
    pippin_shape shape = pippin_type_of(x).shape;
    bool keep = shape.rank == 2;
    return pippin_build(
        builder, op, (pippin_type){PIPPIN_FP32, PIPPIN_SHAPE(1, keep ? 1 : shape.dims[2])},
        PIPPIN_ARGS({"x", x}, {"axes", PIPPIN_INTS(builder, 1)}, {"keep_dims", pippin_build_bool(builder, keep)}));
}

/* `tokens` are the indices of the rows within their text. */
static pippin_value *weighted_mean(pippin_builder *builder, pippin_value *rows, pippin_value *tokens) {
    pippin_value *weights = pippin_build_binary(builder, "add", tokens, pippin_build_int(builder, 1));
    weights = pippin_build_expand_dims(builder, pippin_build_cast(builder, weights, PIPPIN_FP32), 0);
    pippin_value *total = reduced(builder, "reduce_sum", weights);
    rows = pippin_build_binary(builder, "mul", rows, pippin_build_expand_dims(builder, weights, 2));
    return pippin_build_binary(builder, "real_div", reduced(builder, "reduce_sum", rows), total);
}

static pippin_value *pooled(pippin_builder *builder, pippin_pooling pooling, pippin_value *rows, pippin_value *tokens) {
    if (pooling == PIPPIN_POOL_FIRST) return pippin_build_gather(builder, rows, pippin_build_int(builder, 0), 1);
    if (pooling == PIPPIN_POOL_MAX) return reduced(builder, "reduce_max", rows);
    if (pooling == PIPPIN_POOL_MEAN) return reduced(builder, "reduce_mean", rows);
    if (pooling == PIPPIN_POOL_WEIGHTED_MEAN) return weighted_mean(builder, rows, tokens);
    pippin_value *count = pippin_build_size(builder, rows, 1);
    if (pooling == PIPPIN_POOL_LAST)
        return pippin_build_gather(builder, rows,
                                   pippin_build_binary(builder, "sub", count, pippin_build_int(builder, 1)), 1);
    pippin_value *root = pippin_build_unary(builder, "sqrt", pippin_build_cast(builder, count, PIPPIN_FP32));
    return pippin_build_binary(builder, "real_div", reduced(builder, "reduce_sum", rows), root);
}

static pippin_value *normalized(pippin_builder *builder, pippin_value *x) {
    pippin_value *length = reduced(builder, "reduce_l2_norm", x);
    length = pippin_build_binary(builder, "maximum", length, pippin_build_float(builder, PIPPIN_FP32, 1e-12f));
    return pippin_build_binary(builder, "real_div", x, length);
}

/* A module with weights of its own. */
typedef struct {
    pippin_builder *builder;
    const pippin_sentence_module *module;
    pippin_checkpoint files;
    pippin_error *err;
} weighted_module;

static pippin_status take(weighted_module *m, const char *name, pippin_shape shape, pippin_value **out) {
    PIPPIN_TRY(pippin_checkpoint_take(&m->files, name, shape, out, m->err));
    (*out)->name = pippin_arena_format(&m->builder->graph->arena, "%s.%s", m->builder->label, name);
    return (*out)->name ? PIPPIN_OK : pippin_fail_nomem(m->err);
}

static pippin_status add_dense(weighted_module *m, pippin_value **x) {
    const pippin_sentence_module *dense = m->module;
    int64_t inputs = (*x)->type.shape.dims[1], outputs = dense->outputs;
    pippin_value *weight, *bias = NULL, *skipping = *x;
    PIPPIN_TRY(take(m, "linear.weight", PIPPIN_SHAPE(outputs, inputs), &weight));
    if (dense->bias) PIPPIN_TRY(take(m, "linear.bias", PIPPIN_SHAPE(outputs), &bias));
    *x = pippin_build_linear(m->builder, *x, weight, bias);
    if (dense->activation) *x = pippin_build_unary(m->builder, dense->activation, *x);
    if (!dense->residual) return PIPPIN_OK;
    if (inputs != outputs) {
        PIPPIN_TRY(take(m, "residual.weight", PIPPIN_SHAPE(outputs, inputs), &weight));
        skipping = pippin_build_linear(m->builder, skipping, weight, NULL);
    }
    *x = pippin_build_binary(m->builder, "add", *x, skipping);
    return PIPPIN_OK;
}

static pippin_status add_layer_norm(weighted_module *m, pippin_value **x) {
    pippin_shape shape = PIPPIN_SHAPE((*x)->type.shape.dims[1]);
    pippin_value *gain, *bias;
    PIPPIN_TRY(take(m, "norm.weight", shape, &gain));
    PIPPIN_TRY(take(m, "norm.bias", shape, &bias));
    *x = pippin_build(m->builder, "layer_norm", (*x)->type,
                      PIPPIN_ARGS({"x", *x}, {"axes", PIPPIN_INTS(m->builder, -1)}, {"gamma", gain}, {"beta", bias}));
    return PIPPIN_OK;
}

static pippin_status add_weighted(weighted_module *m, pippin_value **x) {
    pippin_graph *graph = m->builder->graph;
    PIPPIN_TRY(pippin_checkpoint_open(&m->files, m->module->folder, m->err));
    m->files.source = graph->path; /* Which mapping would otherwise change. */
    PIPPIN_TRY(pippin_checkpoint_map(&m->files, graph, NULL, m->err));
    PIPPIN_TRY(m->module->kind == PIPPIN_SENTENCE_DENSE ? add_dense(m, x) : add_layer_norm(m, x));
    return pippin_checkpoint_check_all_used(&m->files, m->err);
}

static pippin_status add_module(pippin_builder *builder, const pippin_sentence_module *module, pippin_value **x,
                                pippin_error *err) {
    builder->label = pippin_arena_format(&builder->graph->arena, "%s", module->name);
    if (builder->failed || !builder->label) return pippin_fail_nomem(err);
    if (module->kind == PIPPIN_SENTENCE_NORMALIZE) {
        *x = normalized(builder, *x);
        return PIPPIN_OK;
    }
    weighted_module m = {.builder = builder, .module = module, .err = err};
    pippin_status status = add_weighted(&m, x);
    pippin_checkpoint_close(&m.files);
    return status;
}

pippin_status pippin_build_pooling(pippin_builder *builder, const pippin_sentence_config *config, pippin_value *rows,
                                   pippin_value **out, pippin_error *err) {
    builder->label = "pooling";
    pippin_value *first = pippin_build_int(builder, 0), *parts[PIPPIN_POOLINGS] = {0};
    if (!config->pools_prompt) {
        pippin_shape one = PIPPIN_SHAPE(1);
        first = pippin_build_gather(
            builder, pippin_build_input(builder, PIPPIN_ENCODER_PROMPT_LENGTH, PIPPIN_INT32, one, one), first, 0);
    }
    pippin_value *tokens = pippin_build_token_range(builder, first, rows);
    if (!config->pools_prompt) rows = pippin_build_gather(builder, rows, tokens, 1);
    rows = pippin_build_cast(builder, rows, PIPPIN_FP32);
    for (size_t i = 0; i < config->pooling_count; i++) parts[i] = pooled(builder, config->poolings[i], rows, tokens);
    *out = config->pooling_count == 1 ? parts[0] : pippin_build_concat(builder, parts, config->pooling_count, 1);
    for (size_t i = 0; i < config->module_count; i++) PIPPIN_TRY(add_module(builder, &config->modules[i], out, err));
    return pippin_builder_status(builder, err);
}
