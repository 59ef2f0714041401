/* A lowered gated_delta is a hundred ops or more, too many for a pattern. Its metadata says which form to expect; that
 * form is lowered again, and a run of nodes that equals the result, op for op and constant for constant, is replaced.
 * So a wrong hint or an edited region only costs speed. */
#include "graph/rewrite.h"
#include "ops/composite/gated_delta.h"
#include "passes/passes.h"

typedef struct {
    pippin_graph *graph;          /* Its one function is the lowered form. */
    const pippin_node *composite; /* What that was lowered from. */
    /* By the id of the form's value: its twin in the region, if that was found during this attempt. */
    struct twin {
        pippin_value *value;
        size_t attempt;
    } *twins;
    size_t attempt;
} finder;

static bool same_constant(const pippin_value *a, const pippin_value *b) {
    size_t count = pippin_shape_count(&a->type.shape);
    if (a->type.dtype == PIPPIN_STRING) return !strcmp(*(const char *const *)a->data, *(const char *const *)b->data);
    return !memcmp(a->data, b->data, pippin_dtype_bytes(a->type.dtype, count));
}

static bool pair_values(finder *f, const pippin_value *expected, pippin_value *found) {
    if (!found || expected->type.dtype != found->type.dtype || found->type.state ||
        !pippin_shape_equal(&expected->type.shape, &found->type.shape))
        return false;
    if (expected->data) return found->data && same_constant(expected, found);
    struct twin *twin = &f->twins[expected->id];
    if (twin->attempt != f->attempt) *twin = (struct twin){found, f->attempt};
    return twin->value == found;
}

/* The next argument of that name from `*at` on. */
static pippin_value *next_arg(const pippin_node *node, const char *name, size_t *at) {
    while (*at < node->arg_count)
        if (!strcmp(node->args[(*at)++].name, name)) return node->args[*at - 1].value;
    return NULL;
}

static bool pair_nodes(finder *f, const pippin_node *expected, const pippin_node *found) {
    if (!found || strcmp(expected->op, found->op) != 0 || expected->arg_count != found->arg_count ||
        expected->output_count != found->output_count)
        return false;
    for (size_t i = 0; i < expected->output_count; i++)
        if (!pair_values(f, expected->outputs[i], found->outputs[i])) return false;
    /* A file lists the parameters in any order, but keeps that of a tuple's members. */
    for (size_t i = 0, at = 0; i < expected->arg_count; i++) {
        const pippin_arg *arg = &expected->args[i];
        if (i && strcmp(arg->name, arg[-1].name) != 0) at = 0;
        if (!pair_values(f, arg->value, next_arg(found, arg->name, &at))) return false;
    }
    return true;
}

static void replace_region(pippin_builder *builder, pippin_node *last, void *context) {
    finder *f = context;
    const pippin_function *form = f->graph->functions;
    f->attempt++;
    const pippin_node *found = last;
    for (const pippin_node *expected = form->last; expected; expected = expected->previous, found = found->previous)
        if (!pair_nodes(f, expected, found)) return;

    pippin_arg args[PIPPIN_MAX_PARAMS];
    pippin_type types[PIPPIN_DELTA_RESULTS];
    for (size_t i = 0; i < f->composite->arg_count; i++) {
        const pippin_value *operand = f->composite->args[i].value;
        args[i].name = f->composite->args[i].name;
        args[i].value =
            operand->data ? pippin_build_int(builder, *(const int32_t *)operand->data) : f->twins[operand->id].value;
    }
    for (size_t i = 0; i < PIPPIN_DELTA_RESULTS; i++) types[i] = f->composite->outputs[i]->type;
    const pippin_node *fused = pippin_build_node(
        builder, f->composite->op, (pippin_args){args, f->composite->arg_count}, types, PIPPIN_DELTA_RESULTS);
    for (size_t i = 0; fused && i < form->outputs.count; i++)
        pippin_replace(f->twins[form->outputs.items[i].value->id].value, fused->outputs[i]);
}

static pippin_status lower_again(finder *f, const pippin_delta_form *form, int opset, pippin_error *err) {
    PIPPIN_TRY(pippin_graph_create(&f->graph, err));
    pippin_builder builder = {.graph = f->graph};
    pippin_build_function(&builder, "form", opset);
    f->composite = pippin_delta_form_build(&builder, form);
    PIPPIN_TRY(pippin_builder_status(&builder, err));
    PIPPIN_TRY(pippin_lower(f->graph, builder.function, err));
    f->twins = pippin_arena_new(&f->graph->arena, struct twin, f->graph->value_count);
    return f->twins ? PIPPIN_OK : pippin_fail_nomem(err);
}

pippin_status pippin_fuse_regions(pippin_graph *graph, pippin_function *function, pippin_error *err) {
    pippin_delta_form form;
    if (!pippin_delta_form_read(graph, function, &form)) return PIPPIN_OK;
    finder f = {0};
    pippin_status status = lower_again(&f, &form, function->opset, err);
    if (status == PIPPIN_OK) status = pippin_rewrite(graph, function, replace_region, &f, err);
    pippin_graph_destroy(f.graph);
    return status == PIPPIN_OK ? pippin_remove_dead(graph, function, err) : status;
}
