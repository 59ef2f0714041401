/* A node against its op's signature. */
#include "graph/blocks.h"
#include "ops/op.h"

int pippin_op_param(const pippin_op_def *def, const char *name) {
    for (int i = 0; i < PIPPIN_MAX_PARAMS && def->params[i].name; i++)
        if (!strcmp(def->params[i].name, name)) return i;
    return -1;
}

static unsigned kind_of(pippin_dtype dtype) {
    if (pippin_dtype_is_float(dtype)) return PIPPIN_PARAM_FLOAT;
    if (pippin_dtype_is_int(dtype)) return PIPPIN_PARAM_INT;
    return dtype == PIPPIN_BOOL ? PIPPIN_PARAM_BOOL : dtype == PIPPIN_STRING ? PIPPIN_PARAM_STRING : 0;
}

static pippin_status check_args(const pippin_node *node, const pippin_op_def *def, pippin_error *err) {
    unsigned given = 0;
    for (size_t i = 0; i < node->arg_count; i++) {
        const pippin_arg *arg = &node->args[i];
        int param = pippin_op_param(def, arg->name);
        if (param < 0) return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "unknown parameter '%s'", arg->name);
        unsigned flags = def->params[param].flags;
        const pippin_type *type = &arg->value->type;
        if (given & 1u << param && !(flags & PIPPIN_PARAM_TUPLE))
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "'%s' is given twice", arg->name);
        if (type->state != ((flags & PIPPIN_PARAM_STATE) != 0))
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "'%s' must %sbe a state", arg->name, type->state ? "not " : "");
        if (!(flags & kind_of(type->dtype)))
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "'%s' cannot be %s", arg->name, pippin_dtype_name(type->dtype));
        given |= 1u << param;
    }
    for (int i = 0; i < PIPPIN_MAX_PARAMS && def->params[i].name; i++)
        if (!(given & 1u << i) && !(def->params[i].flags & PIPPIN_PARAM_OPTIONAL))
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "'%s' is missing", def->params[i].name);
    return PIPPIN_OK;
}

static pippin_status check_results(const pippin_node *node, const pippin_op_def *def, pippin_error *err) {
    if (node->block_count != (def->flags & PIPPIN_OP_BLOCKS ? PIPPIN_MAX_BLOCKS : 0))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "it has %zu nested blocks", node->block_count);
    size_t expected = def->outputs > 0 ? (size_t)def->outputs : !(def->flags & PIPPIN_OP_WRITES);
    if (def->outputs < 0 ? !node->output_count : node->output_count != expected)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "it has %zu results, not %zu", node->output_count, expected);
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i]->type.state || !(kind_of(node->outputs[i]->type.dtype) & PIPPIN_PARAM_ANY))
            return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "its result is not a tensor of numbers");
    return PIPPIN_OK;
}

pippin_status pippin_op_check(const pippin_node *node, const pippin_op_def **out, pippin_error *err) {
    *out = pippin_op_find(node->op);
    pippin_status status = *out ? check_args(node, *out, err)
                                : pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "this kind of operation is not supported");
    if (status == PIPPIN_OK) status = check_results(node, *out, err);
    return status == PIPPIN_OK ? status : pippin_op_blame(err, status, node);
}
