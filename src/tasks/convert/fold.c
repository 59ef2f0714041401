/* Factors go into the gain of an RMSNorm, and into the rows of a gated MLP's `up`. The last norm and the head stay as
 * they are, since a drafter uses the head without that norm. */
#include "tasks/convert/fold.h"

#include <assert.h>

#include "graph/rewrite.h"
#include "weights/decode.h"
#include "weights/folding.h"

enum { MAX_READERS = 8, SAMPLED_ROWS = 256 };

/* Matrices that share an input, and so an importance. */
typedef struct {
    pippin_calibrated_matrix *items[MAX_READERS];
    size_t count;
} readers;

typedef struct {
    pippin_calibration *calibration;
    const pippin_function *function;
    size_t folded_uses;
} folder;

static size_t count_uses(const pippin_function *function, const char *name) {
    size_t uses = 0;
    for (const pippin_node *node = function->first; node; node = node->next)
        for (const pippin_arg *arg = node->args; arg < node->args + node->arg_count; arg++)
            uses += arg->value->producer && arg->value->name && !strcmp(arg->value->name, name);
    return uses;
}

/* False unless the node's matrix is calibrated, and serves nothing else. */
static bool add_reader(const folder *f, const pippin_node *node, const char *role, readers *list) {
    pippin_calibrated_matrix *matrix = pippin_calibration_find(f->calibration, pippin_node_arg(node, role));
    if (!matrix || !matrix->importance || list->count == MAX_READERS || count_uses(f->function, matrix->name) != 1)
        return false;
    list->items[list->count++] = matrix;
    return matrix->importance == list->items[0]->importance;
}

/* False if anything but such matrices reads the norm's result, or if it is the last norm. */
static bool find_readers(const folder *f, const pippin_node *norm, readers *list) {
    bool last = true;
    for (size_t i = 0; i < f->function->outputs.count; i++)
        if (f->function->outputs.items[i].value == norm->outputs[0]) return false;
    for (const pippin_node *node = norm->next; node; node = node->next) {
        last &= strcmp(node->op, norm->op) != 0;
        for (const pippin_arg *arg = node->args; arg < node->args + node->arg_count; arg++) {
            if (arg->value != norm->outputs[0]) continue;
            bool added = !strcmp(node->op, "gated_mlp")
                             ? add_reader(f, node, "gate", list) && add_reader(f, node, "up", list)
                             : !strcmp(node->op, "linear") && add_reader(f, node, "weight", list);
            if (!added) return false;
        }
    }
    return list->count && !last;
}

/* Each row has scales of its own, so it counts alike whatever its size. */
static void add_column_sizes(const pippin_matrix_tiles *tiles, const pippin_matrix_source *source, float *row,
                             float *sizes) {
    size_t count = pippin_min(source->rows, SAMPLED_ROWS);
    for (size_t i = 0; i < count; i++) {
        pippin_decode_row(tiles, source, i * source->rows / count, 0, source->columns, row);
        double squares = 0;
        for (size_t j = 0; j < source->columns; j++) squares += (double)row[j] * row[j];
        for (size_t j = 0; squares > 0 && j < source->columns; j++) sizes[j] += (float)(row[j] / squares * row[j]);
    }
    pippin_release_rows(source, 0, source->rows);
}

/* A factor divides the cost of a column's errors by its square, and multiplies the column's size likewise. In theory
 * the fourth root of cost over size is then best. On held-out text the eighth is, since a scale follows its largest
 * weight. */
static void choose_factors(const float *costs, const float *sizes, size_t width, float *factors) {
    double sum = 0, usable = 0;
    for (size_t j = 0; j < width; j++) {
        factors[j] = (float)log((double)costs[j] / sizes[j]) / 8;
        if (isfinite(factors[j])) sum += factors[j], usable++;
    }
    for (size_t j = 0; j < width; j++) {
        float factor = isfinite(factors[j]) ? pippin_round_factor(exp(factors[j] - sum / usable)) : 1;
        factors[j] = fminf(fmaxf(factor, PIPPIN_LEAST_FACTOR), PIPPIN_GREATEST_FACTOR);
    }
}

/* False when out of memory. */
static bool balance(pippin_calibration *calibration, const readers *list) {
    const pippin_matrix_tiles *tiles = &calibration->conversion->export.compute->kernels.matrix;
    pippin_importance *importance = list->items[0]->importance;
    size_t width = importance->width;
    float *factors = pippin_arena_new(&calibration->arena, float, 2 * width);
    if (!factors) return false;
    float *sizes = factors + width;
    for (size_t i = 0; i < list->count; i++) add_column_sizes(tiles, &list->items[i]->source, factors, sizes);
    choose_factors(importance->costs, sizes, width, factors);
    pippin_importance_rescale(importance, factors);
    for (size_t i = 0; i < list->count; i++) list->items[i]->source.column_factors = factors;
    return true;
}

/* Of the readers' factors, which the first function that has them chooses. NULL when out of memory. */
static float *take_inverses(pippin_builder *builder, folder *f, const readers *list) {
    const pippin_matrix_source *source = &list->items[0]->source;
    float *inverses = pippin_arena_new(&f->calibration->arena, float, source->columns);
    builder->failed |= !inverses || (!source->column_factors && !balance(f->calibration, list));
    if (builder->failed) return NULL;
    for (size_t j = 0; j < source->columns; j++) inverses[j] = 1 / source->column_factors[j];
    f->folded_uses += list->count;
    return inverses;
}

/* A gain that ops compute, such as 1 plus a stored weight, would need one more op. */
static void fold_into_gain(pippin_builder *builder, folder *f, pippin_node *norm) {
    const pippin_value *gain = pippin_node_arg(norm, "gain");
    readers list = {0};
    if (!gain || !gain->data || !find_readers(f, norm, &list)) return;
    float *values = take_inverses(builder, f, &list);
    if (!values) return;
    for (size_t j = 0; j < list.items[0]->source.columns; j++)
        values[j] *= (float)pippin_array_float(pippin_value_array(gain), j);
    pippin_value *folded = pippin_build_floats(builder, (pippin_type){PIPPIN_FP16, gain->type.shape}, values);
    if (!folded) return;
    folded->name = gain->name;
    for (pippin_arg *arg = norm->args; arg < norm->args + norm->arg_count; arg++)
        if (arg->value == gain) arg->value = folded;
}

static void fold_node(pippin_builder *builder, pippin_node *node, void *context) {
    folder *f = context;
    readers up = {0}, down = {0};
    if (!strcmp(node->op, "rms_norm"))
        fold_into_gain(builder, f, node);
    else if (!strcmp(node->op, "gated_mlp") && add_reader(f, node, "up", &up) && add_reader(f, node, "down", &down))
        up.items[0]->source.row_factors = take_inverses(builder, f, &down);
}

pippin_status pippin_fold_factors(pippin_calibration *calibration, pippin_graph *graph, pippin_error *err) {
    folder f = {.calibration = calibration};
    for (size_t i = 0; i < graph->function_count; i++) {
        f.function = &graph->functions[i];
        PIPPIN_TRY(pippin_rewrite(graph, &graph->functions[i], fold_node, &f, err));
    }
    for (size_t i = 0; i < calibration->count; i++)
        for (size_t k = 0; calibration->matrices[i].source.column_factors && k < graph->function_count; k++)
            f.folded_uses -= count_uses(&graph->functions[k], calibration->matrices[i].name);
    assert(!f.folded_uses); /* Functions that share a layer are built alike. */
    return PIPPIN_OK;
}
