/* Each decoded weight against its source.
 *
 * A package's names mean nothing, and exporters order a layer's ops as they like. So a weight is known by its shape and
 * its depth: the number of products with weights on the longest path that leads through it. Both graphs go through the
 * passes first, which makes convolutions, casts and transposes look alike. An exporter may also split a matrix by rows,
 * pad it, or join it with others that read the same value, so what is matched are runs of rows. Factors that
 * calibration folded are found first, and given to the source's weights. */
#include <math.h>

#include "ops/compressed.h"
#include "pippin/embed.h"
#include "tasks/validate/unfold.h"
#include "tasks/validate/validation.h"
#include "weights/decode.h"

enum { SAMPLE_ROWS = 8, MAX_WEIGHTS = 1 << 14, MAX_JOINED = 8 };

typedef struct weight {
    const char *name;
    const char *role; /* In a gated MLP, whose first two matrices have one shape and depth; else NULL. */
    uint32_t depth;
    pippin_matrix_source matrix; /* A vector is one row. */
    bool vector;
    bool divisible;                    /* A matrix or a bias, which may be split or joined. */
    bool learned;                      /* Not a constant that an exporter may have made in its own way. */
    const pippin_value *makes, *reads; /* A factor may have moved from the maker of a value into its readers. */
    const struct weight *match;        /* Of a source's weight, once it is compared. */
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
    bool gated = !strcmp(node->op, "gated_mlp"), mlp = gated || !strcmp(node->op, "mlp");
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
                        .role = gated ? arg->name : NULL,
                        .depth = depth + (mlp && !strncmp(arg->name, "down", strlen("down")))};
        found.vector = !(flags & (PIPPIN_PARAM_MATRIX | PIPPIN_PARAM_TABLE));
        if (!(found.vector ? describe_vector : pippin_matrix_source_of)(arg->value, &found.matrix)) continue;
        found.divisible = !found.vector || strstr(arg->name, "bias");
        found.learned =
            found.divisible || !strcmp(arg->name, "gain") || !strcmp(arg->name, "gamma") || !strcmp(arg->name, "beta");
        if (!strcmp(node->op, "rms_norm")) found.makes = node->outputs[0];
        if (gated && !strcmp(arg->name, "up")) found.makes = arg->value;
        if (flags & PIPPIN_PARAM_MATRIX) found.reads = pippin_node_arg(node, found.depth > depth ? "up" : "x");
        pippin_buffer_add(&weights->list, &found, sizeof found);
    }
    return depth + mlp;
}

static pippin_status list_weights(pippin_validation *v, const pippin_model *model, weight_list *out,
                                  pippin_error *err) {
    PIPPIN_TRY(pippin_model_read_graph(model, &out->graph, err));
    pippin_function *function = pippin_generating_function(out->graph, pippin_graph_function(out->graph, NULL));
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

/* A matrix's rows, or a vector's elements: one for each output. */
static size_t length_of(const weight *w) { return w->vector ? w->matrix.columns : w->matrix.rows; }

static bool same_place(const weight *a, const weight *b) {
    return a->vector == b->vector && (a->vector || a->matrix.columns == b->matrix.columns) && a->depth == b->depth &&
           (!a->role || !b->role || !strcmp(a->role, b->role));
}

/* Some of a source's weight, and where the package has it. */
typedef struct {
    const weight *stored;
    pippin_paired_rows rows;
    pippin_rounding found;
} piece;

static pippin_matrix_source elements_of(const weight *vector, size_t first, size_t count) {
    pippin_array data = vector->matrix.data;
    data.data = (const char *)data.data + pippin_dtype_bytes(data.dtype, first);
    const float *factors = vector->matrix.column_factors;
    return (pippin_matrix_source){
        .rows = 1, .columns = count, .data = data, .column_factors = factors ? factors + first : NULL};
}

static pippin_status measure(const comparison *work, const weight *source, piece *p, size_t most_rows,
                             pippin_error *err) {
    if (!source->vector)
        return pippin_rounding_measure(work->compute, &p->stored->matrix, &source->matrix, p->rows, most_rows,
                                       &p->found, err);
    pippin_matrix_source stored = elements_of(p->stored, p->rows.first_stored, p->rows.count);
    pippin_matrix_source wanted = elements_of(source, p->rows.first_source, p->rows.count);
    return pippin_rounding_measure(work->compute, &stored, &wanted, (pippin_paired_rows){.count = 1}, 1, &p->found,
                                   err);
}

static pippin_status keep_nearer(const comparison *work, const weight *source, piece candidate, piece *best,
                                 pippin_error *err) {
    PIPPIN_TRY(measure(work, source, &candidate, SAMPLE_ROWS, err));
    bool nearer = !best->stored || candidate.found.excess < best->found.excess ||
                  (candidate.found.excess == best->found.excess && candidate.found.error < best->found.error);
    if (nearer) *best = candidate;
    return PIPPIN_OK;
}

/* Whether a weight of the package has the shape of one of the source's in its place, and so is no part of another. */
static bool stands_alone(const comparison *work, const weight *stored) {
    for (const weight *source = work->source.items; source < work->source.items + work->source.count; source++)
        if (source->learned && same_place(source, stored) && same_shape(source, stored)) return true;
    return false;
}

/* A longer weight may have the source's after any choice of the others of its place. */
static pippin_status try_joined(const comparison *work, const weight *source, const weight *stored, piece *best,
                                pippin_error *err) {
    size_t starts[1 << MAX_JOINED] = {0}, count = 1;
    for (const weight *other = work->source.items; other < work->source.items + work->source.count; other++) {
        if (other == source || !other->divisible || !same_place(other, stored) || count == PIPPIN_COUNT(starts))
            continue;
        for (size_t i = 0; i < count; i++) starts[count + i] = starts[i] + length_of(other);
        count *= 2;
    }
    for (size_t i = 0; i < count; i++) {
        piece candidate = {.stored = stored, .rows = {.first_stored = starts[i], .count = length_of(source)}};
        if (starts[i] + length_of(source) <= length_of(stored))
            PIPPIN_TRY(keep_nearer(work, source, candidate, best, err));
    }
    return PIPPIN_OK;
}

/* The nearest that the package has, in that place, to the source's rows from `first` on. */
static pippin_status find_piece(const comparison *work, const weight *source, size_t first, piece *out,
                                pippin_error *err) {
    *out = (piece){0};
    for (const weight *stored = work->stored.items; stored < work->stored.items + work->stored.count; stored++) {
        if (!same_place(stored, source)) continue;
        if (!same_shape(stored, source) && (!source->divisible || !stored->divisible || stands_alone(work, stored)))
            continue;
        piece candidate = {
            .stored = stored,
            .rows = {.first_source = first, .count = pippin_min(length_of(stored), length_of(source) - first)}};
        if (!first && length_of(stored) > length_of(source))
            PIPPIN_TRY(try_joined(work, source, stored, out, err));
        else
            PIPPIN_TRY(keep_nearer(work, source, candidate, out, err));
    }
    return PIPPIN_OK;
}

/* Returns the first of them, or NULL. */
static weight *scale_readers(const comparison *work, const weight *maker, const float *factors) {
    weight *first = NULL;
    for (weight *w = work->source.items; w < work->source.items + work->source.count; w++) {
        if (w->reads != maker->makes || w->matrix.columns != length_of(maker)) continue;
        w->matrix.column_factors = factors;
        first = first ? first : w;
    }
    return first;
}

/* Gives a gain or an `up`, and the matrices that read its results, the factors that both show in the package. */
static pippin_status unfold(const comparison *work, weight *maker, pippin_error *err) {
    const pippin_matrix_tiles *tiles = &work->compute->kernels.matrix;
    size_t count = length_of(maker);
    piece p;
    PIPPIN_TRY(find_piece(work, maker, 0, &p, err));
    if (!p.stored || p.rows.count != count) return PIPPIN_OK;
    float *factors = pippin_arena_new(work->v->arena, float, count);
    float *others = pippin_arena_new(work->v->arena, float, count);
    if (!factors || !others) return pippin_fail_nomem(err);
    pippin_guess_factors(tiles, &p.stored->matrix, &maker->matrix, p.rows, maker->vector, factors);
    for (size_t i = 0; i < count; i++) others[i] = isnan(factors[i]) ? 1 : factors[i];
    const weight *reader = scale_readers(work, maker, others);
    if (reader) PIPPIN_TRY(find_piece(work, reader, 0, &p, err));
    scale_readers(work, maker, NULL);
    if (!reader || !p.stored) return PIPPIN_OK;
    pippin_confirm_factors(tiles, &p.stored->matrix, &reader->matrix, p.rows, factors);
    scale_readers(work, maker, factors);
    for (size_t i = 0; i < count; i++) others[i] = 1 / factors[i];
    *(maker->vector ? &maker->matrix.column_factors : &maker->matrix.row_factors) = others;
    return PIPPIN_OK;
}

static pippin_status report_wrong(comparison *work, const weight *source, const piece *wrong, pippin_error *err) {
    const weight *stored = wrong->stored, *origin = NULL;
    double least = INFINITY;
    pippin_buffer_add(&work->wrong, &source->name, sizeof source->name);
    for (const weight *other = work->source.items; other < work->source.items + work->source.count; other++) {
        if (!same_shape(other, source) || other->matrix.data.data == source->matrix.data.data) continue;
        piece sample = *wrong;
        weight plain = *other; /* Its factors are those of another place. */
        plain.matrix.row_factors = plain.matrix.column_factors = NULL;
        PIPPIN_TRY(measure(work, &plain, &sample, SAMPLE_ROWS, err));
        if (sample.found.excess >= least || !pippin_rounding_holds(&sample.found, &stored->matrix, -1)) continue;
        least = sample.found.excess;
        origin = other;
    }
    if (origin)
        pippin_check_fault(work->v, "%s has the values of %s", source->name, origin->name);
    else
        pippin_check_fault(work->v, "%s is not a rounding of %s (off by %.2g of its norm, and %.2g in the worst row)",
                           stored->name, source->name, wrong->found.excess, wrong->found.worst_row_excess);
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
    if (source->makes) PIPPIN_TRY(unfold(work, source, err));
    piece p;
    PIPPIN_TRY(find_piece(work, source, 0, &p, err));
    source->match = p.stored;
    if (!p.stored && !is_all_ones(source) && !work->unmatched++) work->first_unmatched = source->name;
    if (!p.stored || was_compared(work, source)) return PIPPIN_OK;
    work->compared++;
    for (;;) {
        const pippin_matrix_source *stored = &p.stored->matrix;
        PIPPIN_TRY(measure(work, source, &p, SIZE_MAX, err));
        if (!source->vector) {
            pippin_release_rows(stored, p.rows.first_stored, p.rows.count);
            pippin_release_rows(&source->matrix, p.rows.first_source, p.rows.count);
        }
        work->worst_error = fmax(work->worst_error, p.found.error);
        work->worst_excess = fmax(work->worst_excess, p.found.excess);
        if (!pippin_rounding_holds(&p.found, stored, work->v->options->max_weight_error))
            return report_wrong(work, source, &p, err);
        size_t done = p.rows.first_source + p.rows.count;
        if (done == length_of(source)) return PIPPIN_OK;
        PIPPIN_TRY(pippin_check_tick(work->v, err));
        PIPPIN_TRY(find_piece(work, source, done, &p, err)); /* The last piece is a candidate again, so there is one. */
    }
}

static pippin_status compare_all(comparison *work, pippin_error *err) {
    pippin_validation *v = work->v;
    PIPPIN_TRY(list_weights(v, v->model, &work->stored, err));
    PIPPIN_TRY(list_weights(v, v->release->source, &work->source, err));
    bool adds_head =
        pippin_model_metadata(v->model, PIPPIN_HEAD_KEY) && !pippin_model_metadata(v->release->source, PIPPIN_HEAD_KEY);
    if (work->stored.depth != work->source.depth + adds_head)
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
