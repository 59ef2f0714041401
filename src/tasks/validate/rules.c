/* What Apple's stack refuses, or is reported to crash on, although pippin could run it. */
#include <stdio.h>

#include "tasks/validate/signatures.h"
#include "tasks/validate/validation.h"

enum { MAX_RANK = 5, FIRST_WITH_FP16 = 7, FIRST_WITH_STATES = 9, FIRST_WITH_INT8 = 10 };

/* Takes the next of a list of words with spaces between them. */
static bool next_word(const char **list, char word[static 40]) {
    size_t size = strcspn(*list, " ");
    snprintf(word, 40, "%.*s", (int)size, *list);
    *list += size + ((*list)[size] != 0);
    return size;
}

static bool has_word(const char *list, const char *wanted) {
    for (char word[40]; next_word(&list, word);)
        if (!strcmp(word, wanted)) return true;
    return false;
}

static bool is_identifier(const char *name) {
    return *name && (*name < '0' || *name > '9') &&
           !name[strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_")];
}

/* What has been checked of a value, so that a fault is named once. */
typedef struct {
    bool rank, name;
} sighting;

static void check_value(pippin_validation *v, sighting *seen, const pippin_value *value, const pippin_node *user) {
    const char *name = value->name;
    if (value->type.shape.rank > MAX_RANK && !pippin_node_is_constexpr(user) && !seen[value->id].rank)
        pippin_check_fault(v, "%s has rank %d, and the most is %d", name ? name : pippin_node_label(user),
                           value->type.shape.rank, MAX_RANK);
    seen[value->id].rank |= !pippin_node_is_constexpr(user);
    if (!name || seen[value->id].name) return;
    seen[value->id].name = true;
    if (!is_identifier(name))
        pippin_check_fault(v, "the name '%s' is not letters, digits and _ with no digit first", name);
    else if (has_word("state tensor func program list dict tuple any true false", name) || pippin_dtype_named(name))
        pippin_check_fault(v, "the name '%s' is a keyword", name);
}

static void check_feature(pippin_validation *v, const pippin_feature *feature, pippin_feature_kind kind) {
    int version = v->graph->specification;
    const char *name = feature->name, *type = pippin_dtype_name(feature->dtype);
    int needed = feature->dtype == PIPPIN_FP16 ? FIRST_WITH_FP16 : feature->dtype == PIPPIN_INT8 ? FIRST_WITH_INT8 : 0;
    if (kind == PIPPIN_FEATURE_STATE && feature->dtype != PIPPIN_FP16)
        pippin_check_fault(v, "the state %s is %s, not fp16", name, type);
    else if (kind == PIPPIN_FEATURE_STATE && version < FIRST_WITH_STATES)
        pippin_check_fault(v, "the state %s needs specification %d", name, FIRST_WITH_STATES);
    else if (version < needed)
        pippin_check_fault(v, "%s is %s, which needs specification %d", name, type, needed);
    if (feature->optional && kind != PIPPIN_FEATURE_INPUT)
        pippin_check_fault(v, "%s is optional, which only an input can be", name);
    for (int axis = 0; kind == PIPPIN_FEATURE_INPUT && axis < feature->upper.rank; axis++)
        if (feature->upper.dims[axis] == PIPPIN_UNKNOWN)
            pippin_check_fault(v, "axis %d of %s has no upper bound", axis, name);
}

static void check_flexibility(pippin_validation *v, const pippin_function *function) {
    const pippin_feature *ranged = NULL, *enumerated = NULL;
    for (size_t i = 0; i < function->inputs.count; i++) {
        const pippin_feature *input = &function->inputs.items[i];
        if (input->ranged && !pippin_shape_equal(&input->lower, &input->upper)) ranged = input;
        if (input->choice_count < 2) continue;
        if (enumerated && function->opset < 18)
            pippin_check_fault(v, "%s and %s both have enumerated shapes, which needs iOS 18", enumerated->name,
                               input->name);
        else if (enumerated && enumerated->choice_count != input->choice_count)
            pippin_check_fault(v, "%s and %s enumerate different numbers of shapes", enumerated->name, input->name);
        enumerated = input;
    }
    if (ranged && enumerated)
        pippin_check_fault(v, "%s has ranges and %s enumerated shapes, which cannot be mixed", ranged->name,
                           enumerated->name);
}

static void check_signature(pippin_validation *v, const pippin_function *function, const pippin_node *node) {
    const char *label = pippin_node_label(node);
    const pippin_mil_signature *signature = pippin_mil_signature_of(node->op);
    if (!signature) return;
    if (signature->since > function->opset)
        pippin_check_fault(v, "'%s' is a %s, which needs the opset of iOS %d", label, node->op, signature->since);
    for (const pippin_arg *arg = node->args; arg < node->args + node->arg_count; arg++)
        if (!arg->value->data && !pippin_node_is_constexpr(arg->value->producer) &&
            has_word(signature->constant, arg->name))
            pippin_check_fault(v, "the %s of %s '%s' must be a constant", arg->name, node->op, label);
    const char *rest = signature->written;
    for (char word[40]; next_word(&rest, word);)
        if (!pippin_node_arg(node, word))
            pippin_check_fault(v, "%s '%s' leaves out %s, for which Apple's parser may have no default", node->op,
                               label, word);
}

static void check_known_crashes(pippin_validation *v, const pippin_function *function, const pippin_node *node) {
    const pippin_value *data = pippin_node_arg(node, "data");
    if (!data) return;
    for (size_t i = 0; i < function->outputs.count && !strcmp(node->op, "write_state"); i++)
        if (function->outputs.items[i].value == data)
            pippin_check_fault(v, "the output %s is also written to a state", function->outputs.items[i].name);
    if (function->opset < 26 && !strcmp(node->op, "constexpr_blockwise_shift_scale") && data->producer &&
        !strcmp(data->producer->op, "constexpr_lut_to_dense") && pippin_dtype_is_int(data->type.dtype))
        pippin_check_fault(v, "'%s' dequantises a palette after the look-up, which needs iOS 26",
                           pippin_node_label(node));
}

static void check_function(pippin_validation *v, sighting *seen, const pippin_function *function) {
    const pippin_function *first = v->graph->functions;
    if (!is_identifier(function->name))
        pippin_check_fault(v, "the function name '%s' is not letters, digits and _ with no digit first",
                           function->name);
    if (function->opset != first->opset)
        pippin_check_fault(v, "the functions %s and %s have different opsets", first->name, function->name);
    for (int kind = 0; kind < PIPPIN_FEATURE_KINDS; kind++) {
        const pippin_features *features = pippin_features_of(function, (pippin_feature_kind)kind);
        for (size_t i = 0; i < features->count; i++) {
            check_feature(v, &features->items[i], (pippin_feature_kind)kind);
            check_value(v, seen, features->items[i].value, NULL);
        }
    }
    check_flexibility(v, function);
    for (const pippin_node *node = function->first; node; node = node->next) {
        for (size_t i = 0; i < node->arg_count; i++) check_value(v, seen, node->args[i].value, node);
        for (size_t i = 0; i < node->output_count; i++) check_value(v, seen, node->outputs[i], node);
        check_signature(v, function, node);
        check_known_crashes(v, function, node);
    }
}

pippin_status pippin_check_rules(pippin_validation *v, pippin_error *err) {
    sighting *seen = pippin_arena_new(v->arena, sighting, v->graph->value_count);
    if (!seen) return pippin_fail_nomem(err);
    for (size_t i = 0; i < v->graph->function_count; i++) check_function(v, seen, &v->graph->functions[i]);
    if (!v->fault_count)
        pippin_check_note(v, "names, ranks, parameters, features and states are as Core ML wants them");
    return PIPPIN_OK;
}
