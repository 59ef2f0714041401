/* Each decoded weight against its source.
 *
 * A package's names mean nothing, and exporters order a layer's ops as they like. So a weight is known by its shape and
 * its depth: the number of products with weights on the longest path that leads through it. Both graphs go through the
 * passes first, which makes convolutions, casts and transposes look alike. */
#include <math.h>

#include "ops/compressed.h"
#include "tasks/validate/rounding.h"
#include "tasks/validate/validation.h"
#include "weights/decode.h"

enum { SAMPLE_ROWS = 8, MAX_WEIGHTS = 1 << 14 };

typedef struct weight {
    const char *name;
    const char *role; /* In a gated MLP, whose first two matrices have one shape and depth; else NULL. */
    uint32_t depth;
    pippin_matrix_source matrix; /* A vector is one row. */
    bool vector;
    bool learned;               /* Not a constant that an exporter may have made in its own way. */
    const struct weight *match; /* Of a source's weight, once it is compared. */
} weight;

typedef struct {
    pippin_graph *graph;
    pippin_buffer list;
    weight *items;
    size_t count;
    uint32_t depth;
} weight_list;

typedef struct {
    pippin_validation *v;
    const pippin_compute *compute;
    weight_list stored, source;
    size_t compared, unmatched;
    const char *first_unmatched;
    double worst_error, worst_excess;
    pippin_buffer wrong; /* Names. */
} comparison;

static bool describe_vector(const pippin_value *value, pippin_matrix_source *out) {
    pippin_dtype dtype = value->type.dtype;
    if (!value->data || !pippin_dtype_is_float(dtype) || dtype == PIPPIN_FP64) return false;
    *out = (pippin_matrix_source){
        .rows = 1, .columns = pippin_shape_count(&value->type.shape), .data = pippin_value_array(value)};
    return out->columns > 1;
}

static unsigned flags_of(const pippin_node *node, const pippin_arg *arg) {
    const pippin_op_def *def = pippin_op_find(node->op);
    int param = def ? pippin_op_param(def, arg->name) : -1;
    return param < 0 ? 0 : def->params[param].flags;
}

/* Lists a node's weights, and returns the depth of its results. */
static uint32_t add_weights(weight_list *weights, const pippin_node *node, uint32_t input_depth) {
    bool mlp = !strcmp(node->op, "gated_mlp");
    uint32_t depth = input_depth;
    for (size_t i = 0; i < node->arg_count; i++) {
        const pippin_value *value = node->args[i].value;
        pippin_matrix_source matrix;
        if (flags_of(node, &node->args[i]) & PIPPIN_PARAM_MATRIX &&
            (pippin_node_is_constexpr(value->producer) || pippin_matrix_source_of(value, &matrix)))
            depth = input_depth + 1;
    }
    for (const pippin_arg *arg = node->args; arg < node->args + node->arg_count; arg++) {
        unsigned flags = flags_of(node, arg);
        weight found = {.name = arg->value->name ? arg->value->name : pippin_node_label(node),
                        .role = mlp ? arg->name : NULL,
                        .depth = depth + (mlp && !strcmp(arg->name, "down"))};
        found.vector = !(flags & (PIPPIN_PARAM_MATRIX | PIPPIN_PARAM_TABLE));
        if (!(found.vector ? describe_vector : pippin_matrix_source_of)(arg->value, &found.matrix)) continue;
        found.learned = !found.vector || !strcmp(arg->name, "gain") || !strcmp(arg->name, "gamma") ||
                        !strcmp(arg->name, "beta") || !strncmp(arg->name, "bias", strlen("bias"));
        pippin_buffer_add(&weights->list, &found, sizeof found);
    }
    return depth + mlp;
}

static pippin_status list_weights(pippin_validation *v, const pippin_model *model, weight_list *out,
                                  pippin_error *err) {
    PIPPIN_TRY(pippin_model_read_graph(model, &out->graph, err));
    pippin_function *function = pippin_graph_function(out->graph, NULL);
    PIPPIN_TRY(pippin_optimize(out->graph, function, PIPPIN_PASSES_ALL, err));
    uint32_t *depths = pippin_arena_new(v->arena, uint32_t, out->graph->value_count);
    if (!depths) return pippin_fail_nomem(err);
    for (const pippin_node *node = function->first; node; node = node->next) {
        if (pippin_node_is_constexpr(node)) continue;
        uint32_t depth = 0;
        for (size_t i = 0; i < node->arg_count; i++)
            depth = (uint32_t)pippin_max(depth, depths[node->args[i].value->id]);
        depth = add_weights(out, node, depth);
        for (size_t i = 0; i < node->output_count; i++) depths[node->outputs[i]->id] = depth;
        out->depth = (uint32_t)pippin_max(out->depth, depth);
    }
    out->items = (void *)out->list.data;
    out->count = out->list.size / sizeof *out->items;
    if (out->count > MAX_WEIGHTS)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "%s: has more than %d weights", model->info.path, MAX_WEIGHTS);
    return pippin_buffer_status(&out->list, err);
}

static bool same_shape(const weight *a, const weight *b) {
    return a->vector == b->vector && a->matrix.rows == b->matrix.rows && a->matrix.columns == b->matrix.columns;
}

static bool same_place(const weight *a, const weight *b) {
    return same_shape(a, b) && a->depth == b->depth && (!a->role || !b->role || !strcmp(a->role, b->role));
}

/* The package's weight in that place that is nearest to it, or NULL. */
static pippin_status find_counterpart(const comparison *work, const weight *source, const weight **out,
                                      pippin_error *err) {
    double least = INFINITY;
    *out = NULL;
    for (size_t i = 0; i < work->stored.count; i++) {
        const weight *stored = &work->stored.items[i];
        if (!same_place(stored, source)) continue;
        pippin_rounding found;
        PIPPIN_TRY(pippin_rounding_measure(work->compute, &stored->matrix, &source->matrix, SAMPLE_ROWS, &found, err));
        if (*out && found.excess >= least) continue;
        least = found.excess;
        *out = stored;
    }
    return PIPPIN_OK;
}

static pippin_status report_wrong(comparison *work, const weight *source, const pippin_rounding *found,
                                  pippin_error *err) {
    const weight *stored = source->match, *origin = NULL;
    double least = INFINITY;
    pippin_buffer_add(&work->wrong, &source->name, sizeof source->name);
    for (const weight *other = work->source.items; other < work->source.items + work->source.count; other++) {
        if (!same_shape(other, stored) || other->matrix.data.data == source->matrix.data.data) continue;
        pippin_rounding sample;
        PIPPIN_TRY(pippin_rounding_measure(work->compute, &stored->matrix, &other->matrix, SAMPLE_ROWS, &sample, err));
        if (sample.excess >= least || !pippin_rounding_holds(&sample, &stored->matrix, -1)) continue;
        least = sample.excess;
        origin = other;
    }
    if (origin)
        pippin_check_fault(work->v, "%s has the values of %s", source->name, origin->name);
    else
        pippin_check_fault(work->v, "%s is not a rounding of %s (off by %.2g of its norm, and %.2g in the worst row)",
                           stored->name, source->name, found->excess, found->worst_row_excess);
    return PIPPIN_OK;
}

/* Exporters drop a gain of ones. */
static bool is_all_ones(const weight *source) {
    for (size_t i = 0; source->vector && i < source->matrix.columns; i++)
        if (pippin_array_float(source->matrix.data, i) != 1) return false;
    return source->vector;
}

/* A tied table is both the embedding and the head. */
static bool was_compared(const comparison *work, const weight *source) {
    for (const weight *earlier = work->source.items; earlier < source; earlier++)
        if (earlier->match && earlier->matrix.data.data == source->matrix.data.data &&
            earlier->match->matrix.data.data == source->match->matrix.data.data &&
            earlier->match->matrix.scale.array.data == source->match->matrix.scale.array.data &&
            earlier->match->matrix.palette.array.data == source->match->matrix.palette.array.data)
            return true;
    return false;
}

static pippin_status compare_weight(comparison *work, weight *source, pippin_error *err) {
    PIPPIN_TRY(find_counterpart(work, source, &source->match, err));
    if (!source->match && !is_all_ones(source) && !work->unmatched++) work->first_unmatched = source->name;
    if (!source->match || was_compared(work, source)) return PIPPIN_OK;
    const pippin_matrix_source *stored = &source->match->matrix;
    pippin_rounding found;
    PIPPIN_TRY(pippin_rounding_measure(work->compute, stored, &source->matrix, SIZE_MAX, &found, err));
    pippin_release_rows(stored, 0, stored->rows);
    pippin_release_rows(&source->matrix, 0, stored->rows);
    work->compared++;
    work->worst_error = fmax(work->worst_error, found.error);
    work->worst_excess = fmax(work->worst_excess, found.excess);
    if (pippin_rounding_holds(&found, stored, work->v->options->max_weight_error)) return PIPPIN_OK;
    return report_wrong(work, source, &found, err);
}

static pippin_status compare_all(comparison *work, pippin_error *err) {
    pippin_validation *v = work->v;
    PIPPIN_TRY(list_weights(v, v->model, &work->stored, err));
    PIPPIN_TRY(list_weights(v, v->release->source, &work->source, err));
    if (work->stored.depth != work->source.depth)
        pippin_check_fault(v, "the package is %u products with weights deep, and the source %u", work->stored.depth,
                           work->source.depth);
    for (size_t i = 0; i < work->source.count; i++) {
        PIPPIN_TRY(pippin_check_tick(v, err));
        if (work->source.items[i].learned) PIPPIN_TRY(compare_weight(work, &work->source.items[i], err));
    }
    PIPPIN_TRY(pippin_buffer_status(&work->wrong, err));

    const char *const *wrong = (const void *)work->wrong.data;
    pippin_json_put_int(&v->figures, "weights_compared", (int64_t)work->compared);
    pippin_json_put_float(&v->figures, "max_weight_error", work->worst_excess);
    pippin_json_begin_array(&v->figures, "wrong_weights");
    for (size_t i = 0; i < work->wrong.size / sizeof *wrong; i++) pippin_json_put_string(&v->figures, NULL, wrong[i]);
    pippin_json_end_array(&v->figures);
    if (!work->compared) return pippin_check_skip(v, "no weight of the source has a counterpart of its shape");
    if (!v->fault_count)
        pippin_check_note(
            v, "%zu weights are roundings of the source's (relative error up to %.2g, and %.2g beyond rounding)",
            work->compared, work->worst_error, work->worst_excess);
    if (!work->unmatched) return PIPPIN_OK;
    return pippin_check_skip(v, "%zu have no counterpart of their shape and were not compared, first %s",
                             work->unmatched, work->first_unmatched);
}

pippin_status pippin_check_weights(pippin_validation *v, pippin_error *err) {
    comparison work = {.v = v, .compute = pippin_engine_compute(v->release->source->engine)};
    pippin_status status = compare_all(&work, err);
    pippin_graph_destroy(work.stored.graph);
    pippin_graph_destroy(work.source.graph);
    pippin_buffer_free(&work.stored.list);
    pippin_buffer_free(&work.source.list);
    pippin_buffer_free(&work.wrong);
    return status;
}
