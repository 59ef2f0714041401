/* For the Neural Engine: an embedding, chunks of whole layers and a split head, each a package of fixed shapes. */
#include <assert.h>
#include <inttypes.h>

#include "checkpoint/checkpoint.h"
#include "conventions/split.h"
#include "export/neural_engine.h"
#include "export/targets/target.h"
#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/compressed.h"
#include "passes/passes.h"
#include "weights/quantize.h"

enum {
    DEFAULT_CONTEXT = 1024, /* Attention reads every slot for every token. */
    DEFAULT_BATCH = 64,
    DEFAULT_PART_BYTES = 1000 * 1000 * 1000, /* What iOS is known to load. */
    FUNCTIONS = 2,
    PIECES = 8,              /* The head has a multiple of this, unless its vocabulary is tiny. */
    MAX_PIECE_ROWS = 16384,  /* The longest axis before the A16. */
    PIECE_ALIGNMENT = 32,    /* The engine pads an output's last axis to 64 bytes. */
    NODE_BYTES = 8 << 10,    /* More than a node's ops take in a package's program, in all functions. */
    PACKAGE_BYTES = 16 << 10 /* Likewise for its description and manifest. */
};

static pippin_status plan(const pippin_model_config *config, const pippin_convert_options *options,
                          pippin_checkpoint_options *shape, const pippin_convention **convention, pippin_error *err) {
    const char *obstacle = pippin_split_obstacle(config);
    if (obstacle)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                           "the Neural Engine's layout cannot hold this %s model, since %s; use --target gpu",
                           config->model_type, obstacle);
    if (options->stateless)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT,
                           "the Neural Engine's layout has a cache, so it is never stateless");
    size_t context = options->max_context_length;
    if (!context) context = pippin_min(DEFAULT_CONTEXT, config->max_positions);
    size_t batch = pippin_min(options->max_query_length ? options->max_query_length : DEFAULT_BATCH, context);
    if (batch > PIPPIN_SPLIT_MAX_BATCH)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "%zu tokens a call are past the limit of %d", batch,
                           PIPPIN_SPLIT_MAX_BATCH);
    if (!options->max_context_length) context -= context % batch;
    if (context % batch)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT,
                           "a prompt fills the cache %zu tokens at a time, so the context must be a multiple of that, "
                           "not %zu; change --max-context-length or --max-query-length",
                           batch, context);
    shape->context = (int32_t)pippin_min(context, INT32_MAX);
    shape->max_query_length = (int32_t)batch;
    shape->split = true;
    *convention = pippin_convention_split();
    return PIPPIN_OK;
}

typedef struct {
    pippin_partition *job;
    const pippin_function *whole; /* FUNCTIONS of them, each the whole model. */
    pippin_split_layout layout;
    uint64_t limit;
    size_t layers;
    uint64_t *bytes_before; /* Each layer, and the head. The first entry is what every chunk needs. */
} cutter;

/* The first node of a kind on the way back from `value`. */
static pippin_node *behind(const pippin_value *value, const char *op) {
    while (!strstr(value->producer->op, op)) value = pippin_node_arg(value->producer, "x");
    return value->producer;
}

static pippin_node *head_of(const pippin_function *function) {
    return behind(function->outputs.items->value, "linear");
}

static pippin_node *embedding_of(const pippin_function *function) {
    pippin_node *node = function->first;
    while (pippin_node_arg(node, "indices") != function->inputs.items->value) node = node->next;
    return node;
}

/* What a layer takes; past the last one, what the head takes. The first layer also gets any work on the embedding. */
static pippin_value *stream_before(const pippin_function *function, size_t layer) {
    if (!layer) return embedding_of(function)->outputs[0];
    for (const pippin_node *node = function->first; node; node = node->next) {
        if (strcmp(node->op, "cached_attention") != 0 || layer--) continue;
        const pippin_node *projection = behind(pippin_node_arg(node, "query"), "linear");
        return pippin_node_arg(behind(pippin_node_arg(projection, "x"), "_norm"), "x");
    }
    return pippin_node_arg(head_of(function), "x");
}

static uint64_t matrix_bytes(const pippin_value *matrix) {
    pippin_matrix_source source;
    if (!pippin_matrix_source_of(matrix, &source)) return 0;
    pippin_quantize_plan stored = pippin_quantize_plan_for(&source);
    return stored.data_bytes + stored.table_bytes;
}

/* At most what it adds to a package. */
static uint64_t node_bytes(const cutter *c, const pippin_node *node) {
    if (pippin_node_is_constexpr(node)) return 0; /* It counts where it is read. */
    uint64_t bytes = NODE_BYTES;
    if (!strcmp(node->op, "rotation")) /* Two tables. */
        bytes +=
            2 * pippin_dtype_bytes(PIPPIN_FP16, (size_t)(c->layout.context * node->outputs[0]->type.shape.dims[3]));
    for (const pippin_arg *arg = node->args; arg < node->args + node->arg_count; arg++)
        if (arg->value->data)
            bytes += pippin_dtype_bytes(arg->value->type.dtype, pippin_shape_count(&arg->value->type.shape));
        else if (pippin_node_is_constexpr(arg->value->producer))
            bytes += matrix_bytes(arg->value);
    return bytes;
}

static void measure_layers(cutter *c) {
    const pippin_node *node = c->whole->first;
    uint64_t bytes = PACKAGE_BYTES;
    unsigned widths = 0;
    for (size_t layer = 0; layer <= c->layers; layer++) {
        for (const pippin_node *last = stream_before(c->whole, layer)->producer; node != last->next;
             node = node->next) {
            if (layer || node != last) bytes += node_bytes(c, node);
            if (!layer || !pippin_node_is_constexpr(node)) continue;
            unsigned bits = pippin_palette_bits(pippin_marked_format(node->outputs[0]));
            if (bits) widths |= 1u << bits;
        }
        c->bytes_before[layer] = bytes;
    }
    c->layout.chunk_bits = __builtin_popcount(widths) == 1 ? (unsigned)__builtin_ctz(widths) : 0;
}

static size_t first_layer(const cutter *c, size_t chunk) { return chunk * c->layers / c->layout.chunks; }

static uint64_t largest_chunk(const cutter *c) {
    uint64_t most = 0;
    for (size_t i = 0; i < c->layout.chunks; i++)
        most = pippin_max(most, c->bytes_before[first_layer(c, i + 1)] - c->bytes_before[first_layer(c, i)]);
    return most + *c->bytes_before;
}

static pippin_status check_fit(const cutter *c, const char *what, uint64_t bytes) {
    if (bytes <= c->limit) return PIPPIN_OK;
    return pippin_fail(c->job->err, PIPPIN_ERR_LIMIT,
                       "%s would take up to %" PRIu64 " bytes, past the limit of %" PRIu64
                       " for a part; choose a narrower --quantize, or raise --max-part-bytes",
                       what, bytes, c->limit);
}

/* As few as fit, with the layers spread evenly. */
static pippin_status count_chunks(cutter *c) {
    measure_layers(c);
    c->layout.chunks = 1;
    while (largest_chunk(c) > c->limit && c->layout.chunks < pippin_min(c->layers, PIPPIN_MAX_CHUNKS))
        c->layout.chunks++;
    return check_fit(c, "the fewest layers that a chunk can have", largest_chunk(c));
}

static uint64_t function_bytes(const cutter *c, const pippin_function *function) {
    uint64_t bytes = PACKAGE_BYTES;
    for (const pippin_node *node = function->first; node; node = node->next) bytes += node_bytes(c, node);
    return bytes;
}

static pippin_builder start_function(const cutter *c, pippin_function *function, const pippin_node *model) {
    *function = (pippin_function){.name = "main", .opset = PIPPIN_CHECKPOINT_OPSET};
    return (pippin_builder){.graph = c->job->graph, .function = function, .label = model->label};
}

/* A look-up reads a few rows, so a narrow table saves no time. It is int8 only if that was asked for, or to fit. */
static pippin_status build_embedding(const cutter *c, pippin_function *function) {
    const pippin_node *model = embedding_of(c->whole);
    const pippin_value *table = pippin_node_arg(model, "x");
    pippin_builder builder = start_function(c, function, model);
    pippin_shape shapes[] = {PIPPIN_SHAPE(1, 1), PIPPIN_SHAPE(1, c->layout.batch)};
    pippin_value *ids = pippin_build_input(&builder, c->whole->inputs.items->name, PIPPIN_INT32, shapes[0], shapes[1]);
    if (ids && function->inputs.items->ranged) {
        pippin_feature *input = function->inputs.items;
        input->ranged = false;
        input->choices = pippin_arena_copy(&builder.graph->arena, shapes, sizeof shapes);
        input->choice_count = PIPPIN_COUNT(shapes);
        builder.failed |= !input->choices;
    }
    pippin_quantize format = pippin_marked_format(table);
    uint64_t plain = pippin_dtype_bytes(PIPPIN_FP16, pippin_shape_count(&table->type.shape));
    bool narrow = format == PIPPIN_QUANTIZE_INT8 ||
                  (format != PIPPIN_QUANTIZE_FP16 && plain + PACKAGE_BYTES + NODE_BYTES + 16 > c->limit);
    pippin_value *rows = pippin_build_matrix_rows(&builder, table, 0, table->type.shape,
                                                  narrow ? PIPPIN_QUANTIZE_INT8 : PIPPIN_QUANTIZE_FP16);
    pippin_build_output(&builder, PIPPIN_SPLIT_HIDDEN, pippin_build_gather(&builder, rows, ids, 0));
    PIPPIN_TRY(pippin_builder_status(&builder, c->job->err));
    return check_fit(c, "the embedding", function_bytes(c, function));
}

/* The ops after the head's product, such as a cap on the logits, work on each logit alone. */
static pippin_value *finish_piece(pippin_builder *builder, const pippin_node *head, pippin_value *piece) {
    for (const pippin_node *node = head->next; node; node = node->next)
        piece = pippin_build(builder, node->op, pippin_type_of(piece),
                             PIPPIN_ARGS({"x", piece}, {"y", pippin_node_arg(node, "y")}));
    return piece;
}

/* The hosts need pieces of one length, so the last may end in logits that never win. */
static pippin_value *pad_piece(pippin_builder *builder, pippin_value *piece, int64_t missing) {
    if (!missing) return piece;
    float *least = pippin_arena_new(&builder->graph->arena, float, (size_t)missing);
    builder->failed |= !least;
    if (builder->failed) return NULL;
    for (int64_t i = 0; i < missing; i++) least[i] = PIPPIN_NEURAL_ENGINE_LEAST;
    pippin_type type = {.dtype = PIPPIN_FP16, .shape = PIPPIN_SHAPE(1, 1, missing)};
    return pippin_build_concat(builder, (pippin_value *[]){piece, pippin_build_floats(builder, type, least)}, 2, -1);
}

static pippin_status build_head(cutter *c, pippin_function *function) {
    const pippin_node *head = head_of(c->whole);
    const pippin_value *matrix = pippin_node_arg(head, "weight");
    pippin_builder builder = start_function(c, function, head);
    int64_t vocabulary = c->layout.vocabulary, width = matrix->type.shape.dims[1];
    size_t pieces = pippin_round_up(pippin_divide_up((size_t)vocabulary, MAX_PIECE_ROWS), PIECES);
    int64_t length = (int64_t)pippin_round_up(pippin_divide_up((size_t)vocabulary, pieces), PIECE_ALIGNMENT);
    pippin_quantize format = pippin_marked_format(matrix);
    c->layout.head_bits = pippin_palette_bits(format);
    pippin_shape row = PIPPIN_SHAPE(1, 1, width);
    pippin_value *hidden = pippin_build_input(&builder, PIPPIN_SPLIT_HIDDEN, PIPPIN_FP16, row, row);
    for (int64_t first = 0; first < vocabulary && !builder.failed; first += length) {
        int64_t rows = (int64_t)pippin_min((size_t)length, (size_t)(vocabulary - first));
        pippin_value *weight = pippin_build_matrix_rows(&builder, matrix, first, PIPPIN_SHAPE(rows, width), format);
        pippin_value *piece = finish_piece(&builder, head, pippin_build_linear(&builder, hidden, weight, NULL));
        const char *name = pippin_arena_format(&builder.graph->arena, PIPPIN_LOGITS "%zu", ++c->layout.head_pieces);
        builder.failed |= !name;
        pippin_build_output(&builder, name, pad_piece(&builder, piece, length - rows));
    }
    PIPPIN_TRY(pippin_builder_status(&builder, c->job->err));
    return check_fit(c, "the head", function_bytes(c, function));
}

typedef struct {
    const pippin_value *from, *to;
    bool inside;
} span;

/* Whatever else lies outside the span is not read, and so is dead. */
static void drop_other_writes(pippin_builder *builder, pippin_node *node, void *context) {
    span *layers = context;
    if (!layers->inside && !node->output_count) pippin_node_remove(builder->function, node);
    if (node == layers->from->producer || node == layers->to->producer) layers->inside = !layers->inside;
}

static pippin_status cut_chunk(const cutter *c, const pippin_function *whole, size_t chunk, pippin_function *out) {
    pippin_graph *graph = c->job->graph;
    const pippin_function *copy = pippin_function_copy(graph, whole);
    pippin_feature *inputs = pippin_graph_extend(graph, whole->inputs.items, whole->inputs.count, 0, sizeof *inputs);
    if (!copy || !inputs) return pippin_fail_nomem(c->job->err);
    pippin_value *from = stream_before(copy, first_layer(c, chunk)),
                 *to = stream_before(copy, first_layer(c, chunk + 1));
    *out = *copy;
    out->inputs = out->outputs = (pippin_features){0};
    pippin_builder builder = {.graph = graph, .function = out};
    from->replacement =
        pippin_build_input(&builder, PIPPIN_SPLIT_HIDDEN, PIPPIN_FP16, from->type.shape, from->type.shape);
    pippin_build_output(&builder, PIPPIN_SPLIT_CHUNK_OUTPUT, to);
    PIPPIN_TRY(pippin_builder_status(&builder, c->job->err));
    *inputs = *out->inputs.items; /* In place of the token ids. */
    out->inputs = (pippin_features){inputs, whole->inputs.count};
    if (whole == c->whole) {
        pippin_shape slots = PIPPIN_SHAPE(1, 1, c->layout.context, 1);
        if (!pippin_build_input(&builder, PIPPIN_SPLIT_UNREAD, PIPPIN_FP16, slots, slots))
            return pippin_fail_nomem(c->job->err);
        out->inputs.items[out->inputs.count - 1].optional = true;
    }
    PIPPIN_TRY(pippin_rewrite(graph, out, drop_other_writes, &(span){.from = from, .to = to}, c->job->err));
    return pippin_remove_dead(graph, out, c->job->err);
}

/* The parts take turns as the graph's functions, so they share its constants and its metadata. */
static pippin_status write_part(const cutter *c, size_t part, pippin_function *functions, size_t count) {
    pippin_graph *graph = c->job->graph;
    const char *name = pippin_split_part_name(&graph->arena, &c->layout, part);
    graph->functions = pippin_graph_extend(graph, functions, count, 0, sizeof *functions);
    graph->function_count = graph->functions ? count : 0;
    if (!name || !graph->functions) return pippin_fail_nomem(c->job->err);
    return c->job->sink(c->job->context, graph, name);
}

static pippin_status partition(pippin_partition *job) {
    pippin_graph *graph = job->graph;
    assert(graph->function_count == FUNCTIONS);
    const pippin_function *prefill = &graph->functions[1];
    cutter c = {.job = job,
                .whole = graph->functions,
                .layout = {.architecture = job->config->model_type,
                           .context = pippin_shape_from_end(&prefill->states.items->shape, 2),
                           .batch = pippin_shape_from_end(&prefill->inputs.items->shape, 1),
                           .vocabulary = job->config->vocabulary},
                .limit = job->options->max_part_bytes ? job->options->max_part_bytes : DEFAULT_PART_BYTES,
                .layers = (size_t)job->config->layer_count};
    if (!(c.bytes_before = pippin_arena_new(&graph->arena, uint64_t, c.layers + 1))) return pippin_fail_nomem(job->err);
    pippin_function embedding, head, chunk[FUNCTIONS];
    PIPPIN_TRY(count_chunks(&c));
    PIPPIN_TRY(build_embedding(&c, &embedding));
    PIPPIN_TRY(build_head(&c, &head));
    if (!pippin_split_set_metadata(graph, &c.layout)) return pippin_fail_nomem(job->err);
    pippin_split_write_manifest(&c.layout, &job->manifest);

    PIPPIN_TRY(write_part(&c, 0, &embedding, 1));
    for (size_t i = 0; i < c.layout.chunks; i++) {
        for (size_t j = 0; j < FUNCTIONS; j++) PIPPIN_TRY(cut_chunk(&c, &c.whole[j], i, &chunk[j]));
        PIPPIN_TRY(write_part(&c, 1 + i, chunk, FUNCTIONS));
    }
    return write_part(&c, 1 + c.layout.chunks, &head, 1);
}

const pippin_export_target pippin_neural_engine_target = {
    .name = "neural-engine", .plan = plan, .lower = pippin_lower_for_neural_engine, .partition = partition};
