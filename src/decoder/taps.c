#include "decoder/taps.h"

#include "graph/builder.h"
#include "graph/match.h"
#include "ops/compressed.h"
#include "ops/linear.h"

enum { ADDS_A_LAYER = 2, STREAM_RANK = 3, ROW_AXIS = 1 };

static const pippin_value *before_casts(const pippin_value *value) {
    while (pippin_match(value, "cast") || pippin_match(value, "identity"))
        value = pippin_node_arg(value->producer, "x");
    return value;
}

static bool is_stream_of(const pippin_value *value, size_t width) {
    const pippin_shape *shape = &value->type.shape;
    return shape->rank == STREAM_RANK && pippin_shape_from_end(shape, 1) == (int64_t)width;
}

static pippin_node *next_add(const pippin_node *stream, size_t width) {
    for (pippin_node *node = stream->next; node; node = node->next) {
        if (strcmp(node->op, "add") != 0 || node->output_count != 1 || !is_stream_of(node->outputs[0], width)) continue;
        const pippin_value *x = before_casts(pippin_node_arg(node, "x")), *y = before_casts(pippin_node_arg(node, "y"));
        if (x && y && x->producer && y->producer && (x->producer == stream || y->producer == stream)) return node;
    }
    return NULL;
}

/* The first look-up of whole rows whose result is then added to; rotation tables are only multiplied by. */
static const pippin_node *find_embedding(const pippin_function *function, pippin_matrix_source *table) {
    for (const pippin_node *node = function->first; node; node = node->next)
        if (!strcmp(node->op, "gather") && pippin_match_setting(node, "axis", 0, 0) &&
            pippin_matrix_source_of(pippin_node_arg(node, "x"), table) && next_add(node, table->columns))
            return node;
    return NULL;
}

static pippin_status refuse(const char *part, pippin_error *err) {
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "the drafter needs the model's %s, which was not found", part);
}

pippin_status pippin_taps_measure(const pippin_function *function, pippin_stream_sizes *out, pippin_error *err) {
    pippin_matrix_source table;
    const pippin_node *stream = find_embedding(function, &table);
    if (!stream) return refuse("embedding table", err);
    size_t adds = 0;
    while ((stream = next_add(stream, table.columns))) adds++;
    *out = (pippin_stream_sizes){adds / ADDS_A_LAYER, table.columns, table.rows};
    return adds % ADDS_A_LAYER ? refuse("residual stream with two additions a layer", err) : PIPPIN_OK;
}

/* The stream after the final norm. */
static pippin_value *head_input(const pippin_function *function, size_t width) {
    const pippin_feature *logits = pippin_features_find(&function->outputs, PIPPIN_LOGITS);
    const pippin_value *product = logits ? before_casts(logits->value) : NULL;
    while (pippin_match(product, "join_columns")) product = before_casts(pippin_match_unary(product, "join_columns"));
    if (!product || (!pippin_match(product, "linear") && !pippin_match(product, "matmul"))) return NULL;
    pippin_value *input = pippin_node_arg(product->producer, "x");
    return input && is_stream_of(input, width) ? input : NULL;
}

pippin_status pippin_taps_add(pippin_decoder *decoder, pippin_graph *graph, pippin_function *function,
                              const int32_t *layers, size_t count, pippin_error *err) {
    pippin_matrix_source table = {0};
    const pippin_node *embedding = find_embedding(function, &table);
    pippin_builder builder = {graph, function};
    for (size_t i = 0; i < count; i++) {
        const pippin_node *stream = embedding;
        for (int32_t adds = 0; stream && adds < ADDS_A_LAYER * (layers[i] + 1); adds++)
            stream = next_add(stream, table.columns);
        if (!stream) return refuse("residual stream", err);
        pippin_value *tap = next_add(stream, table.columns) ? stream->outputs[0] : head_input(function, table.columns);
        if (!tap) return refuse("final norm", err);
        const char *name = pippin_arena_format(&graph->arena, "draft_tap_%zu", i);
        if (!name) return pippin_fail_nomem(err);
        pippin_build_output(&builder, name, tap);
    }
    decoder->ports->of[PIPPIN_ROLE_LOGITS] = pippin_features_find(&function->outputs, PIPPIN_LOGITS); /* It moved. */
    decoder->tap_count = count;
    decoder->tap_width = table.columns;
    return pippin_builder_status(&builder, err);
}

/* Adds the weights behind some columns of the logits, and returns their rows; 0 if they are no plain products. */
// NOLINTNEXTLINE(misc-no-recursion): widening joins the slices as a balanced tree.
static size_t add_slices(const pippin_value *columns, size_t width, pippin_model_ends *ends) {
    const pippin_value *product = before_casts(columns);
    const pippin_node *node = product->producer;
    if (pippin_match(product, "join_columns")) {
        size_t first = add_slices(pippin_node_arg(node, "x"), width, ends);
        return first ? first + add_slices(pippin_node_arg(node, "y"), width, ends) : 0;
    }
    if (!pippin_match(product, "linear") && !pippin_match(product, "linear_group")) return 0;
    size_t result = 0;
    while (node->outputs[result] != product) result++;
    pippin_value *weight = pippin_node_arg(node, pippin_linear_weight_names[result]);
    pippin_matrix_source source;
    if (ends->slice_count == PIPPIN_MAX_HEAD_SLICES || !pippin_matrix_source_of(weight, &source) ||
        source.columns != width)
        return 0;
    ends->slices[ends->slice_count++] = weight;
    return source.rows;
}

pippin_status pippin_taps_find_ends(const pippin_function *function, pippin_model_ends *out, pippin_error *err) {
    pippin_matrix_source table;
    const pippin_node *embedding = find_embedding(function, &table);
    if (!embedding) return refuse("embedding table", err);
    *out = (pippin_model_ends){.table = pippin_node_arg(embedding, "x")};
    const pippin_value *logits = pippin_features_find(&function->outputs, PIPPIN_LOGITS)->value;
    return add_slices(logits, table.columns, out) == table.rows ? PIPPIN_OK
                                                                : refuse("head, as one matrix or its slices", err);
}

void pippin_taps_want(const pippin_decoder *decoder, pippin_frame *frame, const int32_t *rows, size_t count) {
    for (size_t i = 0; i < decoder->tap_count; i++)
        pippin_frame_want_rows(frame, decoder->ports->function->outputs.count - decoder->tap_count + i, ROW_AXIS, rows,
                               count);
}

pippin_status pippin_taps_copy(const pippin_decoder *decoder, const pippin_frame *frame, size_t count, float *out,
                               pippin_error *err) {
    size_t width = decoder->tap_width;
    for (size_t i = 0; i < decoder->tap_count; i++) {
        const pippin_tensor *tap =
            pippin_frame_output(frame, decoder->ports->function->outputs.count - decoder->tap_count + i);
        if (pippin_count(tap) != count * width)
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "the residual stream has the shape %s, not %zu rows of %zu",
                               pippin_shape_format(&tap->shape).text, count, width);
        for (size_t row = 0; row < count; row++)
            memcpy(out + (row * decoder->tap_count + i) * width, pippin_floats(tap) + row * width, width * sizeof *out);
    }
    return PIPPIN_OK;
}
