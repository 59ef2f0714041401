#include "export/export.h"

#include <assert.h>

#include "export/plain.h"
#include "export/stream.h"
#include "graph/rewrite.h"
#include "ops/compressed.h"
#include "passes/passes.h"
#include "weights/quantize.h"

/* A matrix and the pending constants that stand for it in every function. */
typedef struct {
    uintptr_t identity[5];
    pippin_stream_matrix matrix;
    pippin_value *codes, *table; /* No table for fp16. */
} weight;

typedef struct {
    pippin_weight_stream stream;
    pippin_export_result *result;
    pippin_map by_identity, by_id; /* The second from the ids of both constants. */
    pippin_buffer fallbacks;
    const pippin_node *unusual; /* A constexpr_quantize of something that is no matrix. */
} exporter;

static pippin_value *add_pending(exporter *e, pippin_builder *builder, weight *owner, pippin_type type) {
    pippin_value *value = pippin_value_create(builder->graph, type);
    builder->failed |= !value || !pippin_map_put(&e->by_id, &value->id, sizeof value->id, owner);
    return value;
}

/* The table has the matrix's axes, each counting blocks; palettes add their entries, and a vector size of 1. */
static pippin_shape table_shape(pippin_shape shape, const pippin_matrix_source *stored) {
    const pippin_blocks *blocks = stored->palette.rows ? &stored->palette : &stored->scale;
    shape.dims[0] /= (int64_t)blocks->rows;
    shape.dims[1] /= (int64_t)blocks->columns;
    if (!stored->palette.rows) return shape;
    shape.dims[shape.rank++] = (int64_t)1 << pippin_dtype_bits(stored->data.dtype);
    shape.dims[shape.rank++] = 1;
    return shape;
}

static void plan_weight(exporter *e, pippin_builder *builder, weight *w, const pippin_shape *shape) {
    const pippin_export_options *options = e->stream.options;
    pippin_stream_matrix *matrix = &w->matrix;
    pippin_quantize format = pippin_quantize_plan_for(&matrix->source).format;
    matrix->stored = pippin_quantized_source(&matrix->source, NULL, NULL);
    if (format == PIPPIN_QUANTIZE_LUT4 && options->palette_bits)
        matrix->stored.data.dtype = pippin_palette_index_type((size_t)1 << options->palette_bits);
    if (options->importance)
        matrix->importance = pippin_map_get(options->importance, matrix->name, strlen(matrix->name));
    w->codes = add_pending(e, builder, w, (pippin_type){matrix->stored.data.dtype, *shape});
    if (format != PIPPIN_QUANTIZE_FP16)
        w->table = add_pending(e, builder, w, (pippin_type){PIPPIN_FP16, table_shape(*shape, &matrix->stored)});

    e->stream.total += pippin_dtype_bytes(matrix->stored.data.dtype, pippin_shape_count(shape));
    e->result->matrices[format]++;
    if (format != matrix->source.quantize) pippin_buffer_add(&e->fallbacks, &matrix->name, sizeof matrix->name);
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
    if (w->matrix.stored.palette.rows)
        decoded = pippin_build(builder, "constexpr_lut_to_dense", marked->type,
                               PIPPIN_ARGS({"indices", w->codes}, {"lut", w->table}));
    else if (w->table)
        decoded = pippin_build(builder, "constexpr_blockwise_shift_scale", marked->type,
                               PIPPIN_ARGS({"data", w->codes}, {"scale", w->table}));
    if (decoded) decoded->name = marked->name;
    pippin_replace(marked, decoded);
}

/* An op reads the codes and then the table, so the table that is asked for is the one just made. */
static pippin_status write_pending(void *context, const pippin_value *constant, pippin_output *to, pippin_error *err) {
    exporter *e = context;
    const weight *w = pippin_map_get(&e->by_id, &constant->id, sizeof constant->id);
    if (!w) return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "an operation reads an input of another function");
    if (constant == w->codes) return pippin_weight_stream_write(&e->stream, &w->matrix, to, err);
    return pippin_output_write(to, e->stream.table.data, e->stream.table.size, err);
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
    unsigned bits = options->palette_bits;
    if (bits && bits != 4 && bits != 6 && bits != 8)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "a palette has 4, 6 or 8 bits, not %u", bits);
    assert(options->lower);
    exporter e = {.stream.options = options, .result = out};
    pippin_status status = export_graph(&e, graph, path, err);
    pippin_weight_stream_free(&e.stream);
    pippin_map_free(&e.by_identity);
    pippin_map_free(&e.by_id);
    pippin_buffer_free(&e.fallbacks);
    return status;
}
