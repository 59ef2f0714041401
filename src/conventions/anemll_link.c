/* Joins the parts of a model in ANEMLL's layout into one graph. */
#include "conventions/anemll.h"

#include <stdio.h>

#include "formats/package.h"
#include "graph/rewrite.h"

enum { STEP, PREFILL, FUNCTIONS };
enum { MAX_LINKED_FEATURES = 64, HIDDEN_RANK = 3 };
static const char *const function_names[FUNCTIONS] = {PIPPIN_ANEMLL_STEP, PIPPIN_ANEMLL_PREFILL};

/* A linked function so far. */
typedef struct {
    pippin_builder builder;
    pippin_function function;
    pippin_value *hidden; /* What its last part gave. */
} chain;

static void append_nodes(chain *c, const pippin_function *part) {
    for (pippin_node *node = part->first, *next; node; node = next) {
        next = node->next;
        pippin_node_insert(&c->function, node, NULL);
    }
}

/* Parts that have a feature of one name get the same value. */
static pippin_status share(pippin_features *linked, const pippin_feature *feature, pippin_error *err) {
    const pippin_feature *known = pippin_features_find(linked, feature->name);
    if (!known) {
        if (linked->count == MAX_LINKED_FEATURES)
            return pippin_fail(err, PIPPIN_ERR_LIMIT, "the parts have more than %d inputs or states",
                               MAX_LINKED_FEATURES);
        linked->items[linked->count++] = *feature;
        return PIPPIN_OK;
    }
    const pippin_type *before = &known->value->type, *here = &feature->value->type;
    if (before->dtype != here->dtype || !pippin_shape_equal(&before->shape, &here->shape))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s is %s %s here, but %s %s in an earlier part", feature->name,
                           pippin_dtype_name(here->dtype), pippin_shape_format(&here->shape).text,
                           pippin_dtype_name(before->dtype), pippin_shape_format(&before->shape).text);
    feature->value->replacement = known->value;
    return PIPPIN_OK;
}

static pippin_status pass_hidden(chain *c, pippin_value *to, pippin_error *err) {
    const pippin_type *given = &c->hidden->type;
    if (to->type.shape.rank != HIDDEN_RANK || !pippin_shape_is_concrete(&to->type.shape) ||
        !pippin_shape_compatible(&given->shape, &to->type.shape) || !pippin_dtype_is_float(given->dtype) ||
        !pippin_dtype_is_float(to->type.dtype))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "it takes hidden_states of %s %s, but the part before gives %s %s",
                           pippin_dtype_name(to->type.dtype), pippin_shape_format(&to->type.shape).text,
                           pippin_dtype_name(given->dtype), pippin_shape_format(&given->shape).text);
    /* The embeddings' shape is flexible, and patterns need to see that it is not so here. */
    bool fixed = pippin_shape_is_concrete(&given->shape);
    to->replacement = fixed ? c->hidden : pippin_build_reshape(&c->builder, c->hidden, to->type.shape);
    return pippin_builder_status(&c->builder, err);
}

static pippin_status append_part(chain *c, const pippin_function *part, pippin_error *err) {
    const pippin_feature *hidden = pippin_features_find(&part->inputs, "hidden_states");
    if (c->hidden && !hidden) return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "it has no input hidden_states");
    if (!part->outputs.count) return pippin_fail(err, PIPPIN_ERR_FORMAT, "it has no output");
    if (c->function.opset && c->function.opset != part->opset)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "its opset is iOS %d's, but an earlier part's is iOS %d's",
                           part->opset, c->function.opset);
    c->function.opset = part->opset;
    for (const pippin_feature *input = part->inputs.items; input < part->inputs.items + part->inputs.count; input++)
        PIPPIN_TRY(c->hidden && input == hidden ? pass_hidden(c, input->value, err)
                                                : share(&c->function.inputs, input, err));
    for (size_t i = 0; i < part->states.count; i++) PIPPIN_TRY(share(&c->function.states, &part->states.items[i], err));
    append_nodes(c, part);
    const pippin_feature *result = pippin_features_find(&part->outputs, "output_hidden_states");
    c->hidden = (result ? result : part->outputs.items)->value;
    return PIPPIN_OK;
}

/* The head's outputs are logits1, logits2 and so on, or it has only one. */
static pippin_status join_logits(chain *c, const pippin_features *outputs, pippin_error *err) {
    pippin_value **pieces = pippin_arena_new(&c->builder.graph->arena, pippin_value *, outputs->count);
    if (!pieces) return pippin_fail_nomem(err);
    for (size_t i = 0; i < outputs->count; i++) {
        char name[32];
        snprintf(name, sizeof name, "logits%zu", i + 1);
        const pippin_feature *piece = outputs->count == 1 ? outputs->items : pippin_features_find(outputs, name);
        const pippin_type *type = piece ? &piece->value->type : NULL;
        if (!type || !pippin_dtype_is_float(type->dtype) || type->shape.rank != HIDDEN_RANK ||
            !pippin_shape_is_concrete(&type->shape))
            return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                               "it has no output %s of floats [1, 1, N]; a head that picks the token is not supported",
                               name);
        pieces[i] = piece->value;
    }
    pippin_build_output(&c->builder, PIPPIN_LOGITS,
                        outputs->count == 1 ? *pieces : pippin_build_concat(&c->builder, pieces, outputs->count, -1));
    return pippin_builder_status(&c->builder, err);
}

static pippin_status blame(pippin_status status, const char *path, pippin_error *err) {
    return status == PIPPIN_OK ? status : pippin_error_prefix(err, status, "%s", path);
}

static pippin_status append_chunk(pippin_graph *graph, chain chains[FUNCTIONS], pippin_error *err) {
    for (int i = 0; i < FUNCTIONS; i++) {
        const pippin_function *part = pippin_graph_function(graph, function_names[i]);
        if (!part) return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "it has no function %s", function_names[i]);
        PIPPIN_TRY(append_part(&chains[i], part, err));
    }
    return PIPPIN_OK;
}

/* Of the embeddings' shapes, a function allows the one that its chunks take. */
static void fix_ids(pippin_function *function) {
    pippin_feature *ids = pippin_features_find(&function->inputs, "input_ids");
    const pippin_feature *positions = pippin_features_find(&function->inputs, "position_ids");
    if (!ids || !positions || ids->shape.rank != 2 || positions->shape.rank != 1) return;
    pippin_shape shape = PIPPIN_SHAPE(1, positions->shape.dims[0]);
    if (pippin_shape_compatible(&ids->value->type.shape, &shape))
        *ids = (pippin_feature){.name = ids->name,
                                .value = ids->value,
                                .dtype = ids->dtype,
                                .shape = shape,
                                .lower = shape,
                                .upper = shape};
}

static void keep_node(pippin_builder *builder, pippin_node *node, void *context) {
    (void)builder, (void)node, (void)context;
}

pippin_status pippin_anemll_link(pippin_graph *graph, const char *folder, pippin_error *err) {
    pippin_anemll_parts parts;
    PIPPIN_TRY(pippin_anemll_find_parts(&graph->arena, folder, &parts, err));
    chain chains[FUNCTIONS] = {0};
    for (int i = 0; i < FUNCTIONS; i++) { /* Each needs nodes of its own. The weights are mapped once. */
        pippin_function *function = &chains[i].function;
        chains[i].builder = (pippin_builder){.graph = graph, .function = function};
        function->name = function_names[i];
        function->inputs.items = pippin_arena_new(&graph->arena, pippin_feature, MAX_LINKED_FEATURES);
        function->states.items = pippin_arena_new(&graph->arena, pippin_feature, MAX_LINKED_FEATURES);
        if (!function->inputs.items || !function->states.items) return pippin_fail_nomem(err);
        PIPPIN_TRY(pippin_package_read_into(graph, parts.embeddings, err));
        PIPPIN_TRY(blame(append_part(&chains[i], pippin_graph_function(graph, NULL), err), parts.embeddings, err));
    }
    for (size_t i = 0; i < parts.chunk_count; i++) {
        PIPPIN_TRY(pippin_package_read_into(graph, parts.chunks[i], err));
        PIPPIN_TRY(blame(append_chunk(graph, chains, err), parts.chunks[i], err));
    }
    PIPPIN_TRY(pippin_package_read_into(graph, parts.head, err));
    const pippin_function *head = pippin_graph_function(graph, NULL);
    PIPPIN_TRY(blame(append_part(&chains[STEP], head, err), parts.head, err));
    PIPPIN_TRY(blame(join_logits(&chains[STEP], &head->outputs, err), parts.head, err));

    if (!(graph->functions = pippin_arena_new(&graph->arena, pippin_function, FUNCTIONS)))
        return pippin_fail_nomem(err);
    graph->function_count = FUNCTIONS;
    graph->default_function = STEP;
    for (int i = 0; i < FUNCTIONS; i++) {
        graph->functions[i] = chains[i].function;
        fix_ids(&graph->functions[i]);
        PIPPIN_TRY(pippin_rewrite(graph, &graph->functions[i], keep_node, NULL, err)); /* Follows the replacements. */
    }
    return PIPPIN_OK;
}
