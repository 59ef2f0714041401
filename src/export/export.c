#include "export/export.h"

#include <assert.h>

#include "base/map.h"
#include "export/plain.h"
#include "export/stream.h"
#include "graph/rewrite.h"
#include "ops/compressed.h"
#include "passes/passes.h"

/* A matrix and the pending constants that stand for it in every function. */
typedef struct {
    uintptr_t identity[5];
    pippin_stream_matrix matrix;
    pippin_value *codes, *palettes, *scales; /* As far as the format has them. */
} weight;

typedef struct {
    pippin_weight_stream stream;
    pippin_export_result *result;
    pippin_map by_identity, by_id; /* The second from the ids of its constants. */
    pippin_buffer fallbacks;
    const pippin_node *unusual; /* A constexpr_quantize of something that is no matrix. */
} exporter;

static pippin_value *add_pending(exporter *e, pippin_builder *builder, weight *owner, pippin_type type) {
    pippin_value *value = pippin_value_create(builder->graph, type);
    builder->failed |= !value || !pippin_map_put(&e->by_id, &value->id, sizeof value->id, owner);
    return value;
}

/* A table has the matrix's axes, each counting blocks. */
static pippin_type table_type(pippin_shape shape, const pippin_blocks *blocks) {
    shape.dims[0] /= (int64_t)blocks->rows;
    shape.dims[1] /= (int64_t)blocks->columns;
    return (pippin_type){PIPPIN_FP16, shape};
}

static void apply_calibration(const pippin_export_options *options, pippin_stream_matrix *matrix) {
    pippin_matrix_source *part = &matrix->source;
    for (size_t i = 0; i < options->calibrated_count; i++) {
        const pippin_matrix_source *whole = &options->calibrated[i].source;
        size_t row_bytes = pippin_dtype_bytes(whole->data.dtype, whole->columns);
        size_t skipped = (uintptr_t)part->data.data - (uintptr_t)whole->data.data;
        if (skipped >= whole->rows * row_bytes || part->columns != whole->columns) continue;
        matrix->importance = options->calibrated[i].importance;
        part->column_factors = whole->column_factors;
        part->row_factors = whole->row_factors ? whole->row_factors + skipped / row_bytes : NULL;
        return;
    }
}

static void plan_weight(exporter *e, pippin_builder *builder, weight *w, const pippin_shape *shape) {
    pippin_stream_matrix *matrix = &w->matrix;
    pippin_quantize_plan plan = pippin_quantize_plan_for(&matrix->source);
    pippin_matrix_source stored = pippin_quantized_source(&matrix->source, NULL, NULL);
    apply_calibration(e->stream.options, matrix);
    w->codes = add_pending(e, builder, w, (pippin_type){stored.data.dtype, *shape});
    if (stored.palette.rows) {
        pippin_type type = table_type(*shape, &stored.palette);
        type.shape.dims[type.shape.rank++] = (int64_t)1 << pippin_palette_bits(plan.format);
        type.shape.dims[type.shape.rank++] = 1; /* The size of an entry's vector. */
        w->palettes = add_pending(e, builder, w, type);
    }
    if (stored.scale.rows) w->scales = add_pending(e, builder, w, table_type(*shape, &stored.scale));

    e->stream.total += plan.data_bytes;
    e->result->matrices[plan.format]++;
    e->result->matrix_weights += pippin_shape_count(shape);
    e->result->matrix_bytes += plan.data_bytes + plan.table_bytes;
    if (plan.format != matrix->source.quantize) pippin_buffer_add(&e->fallbacks, &matrix->name, sizeof matrix->name);
}

static weight *find_weight(exporter *e, pippin_builder *builder, const pippin_value *value,
                           const pippin_matrix_source *source) {
    weight wanted = {.identity = {(uintptr_t)source->data.data, source->quantize, source->rows, source->columns,
                                  (uintptr_t)value->type.shape.rank},
                     .matrix = {value->name ? value->name : builder->label, *source}};
    weight *found = pippin_map_get(&e->by_identity, wanted.identity, sizeof wanted.identity);
    if (found) return found;
    found = pippin_arena_copy(&builder->graph->arena, &wanted, sizeof wanted);
    builder->failed |= !found || !pippin_map_put(&e->by_identity, found->identity, sizeof found->identity, found);
    if (!builder->failed) plan_weight(e, builder, found, &value->type.shape);
    return builder->failed ? NULL : found;
}

static void spell_weight(pippin_builder *builder, pippin_node *node, void *context) {
    exporter *e = context;
    pippin_matrix_source source;
    if (strcmp(node->op, "constexpr_quantize") != 0) return;
    pippin_value *marked = node->outputs[0];
    if (!pippin_matrix_source_of(marked, &source)) {
        e->unusual = node;
        return;
    }
    const weight *w = find_weight(e, builder, marked, &source);
    if (!w) return;
    pippin_value *decoded = w->codes;
    if (w->palettes)
        decoded = pippin_build(builder, "constexpr_lut_to_dense", marked->type,
                               PIPPIN_ARGS({"indices", w->codes}, {"lut", w->palettes}));
    if (w->scales)
        decoded = pippin_build(builder, "constexpr_blockwise_shift_scale", marked->type,
                               PIPPIN_ARGS({"data", decoded}, {"scale", w->scales}));
    if (decoded) decoded->name = marked->name;
    pippin_replace(marked, decoded);
}

/* Ops read the codes, then the palettes and then the scales, so the table that is asked for is the one just made. */
static pippin_status write_pending(void *context, const pippin_value *constant, pippin_output *to, pippin_error *err) {
    exporter *e = context;
    const weight *w = pippin_map_get(&e->by_id, &constant->id, sizeof constant->id);
    if (!w) return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "an operation reads an input of another function");
    if (constant == w->codes) return pippin_weight_stream_write(&e->stream, &w->matrix, to, err);
    const pippin_buffer *table = &e->stream.table;
    size_t palette_bytes = pippin_quantize_plan_for(&w->matrix.source).palette_bytes;
    if (constant == w->palettes) return pippin_output_write(to, table->data, palette_bytes, err);
    return pippin_output_write(to, table->data + palette_bytes, table->size - palette_bytes, err);
}

static pippin_status export_graph(exporter *e, pippin_graph *graph, const char *path, pippin_error *err) {
    for (size_t i = 0; i < graph->function_count; i++) {
        PIPPIN_TRY(e->stream.options->lower(graph, &graph->functions[i], err));
        PIPPIN_TRY(pippin_rewrite(graph, &graph->functions[i], spell_weight, e, err));
        PIPPIN_TRY(pippin_remove_dead(graph, &graph->functions[i], err));
        PIPPIN_TRY(pippin_read_every_input(graph, &graph->functions[i], err));
    }
    if (e->unusual)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "%s: only a constant matrix can be quantised",
                           pippin_node_label(e->unusual));
    e->result->fallback_count = e->fallbacks.size / sizeof *e->result->fallbacks;
    e->result->fallbacks = pippin_arena_copy(&graph->arena, e->fallbacks.data, e->fallbacks.size);
    if (e->fallbacks.failed || !e->result->fallbacks) return pippin_fail_nomem(err);
    PIPPIN_TRY(pippin_report_progress(e->stream.options->progress, PIPPIN_STAGE_WRITE, 0, e->stream.total, err));
    return pippin_package_write(graph, path, write_pending, e, e->result->files, err);
}

pippin_status pippin_export_package(pippin_graph *graph, const char *path, const pippin_export_options *options,
                                    pippin_export_result *out, pippin_error *err) {
    *out = (pippin_export_result){0};
    assert(options->lower);
    exporter e = {.stream.options = options, .result = out};
    pippin_status status = export_graph(&e, graph, path, err);
    pippin_weight_stream_free(&e.stream);
    pippin_map_free(&e.by_identity);
    pippin_map_free(&e.by_id);
    pippin_buffer_free(&e.fallbacks);
    return status;
}
