/* What is known to keep a package off the Neural Engine, or to go wrong there. Core ML falls back in silence, so only
 * a compute plan on a device proves where a package runs. */
#include <math.h>

#include "graph/match.h"
#include "tasks/validate/sweep.h"

enum {
    MAX_RANK = 5,
    ROW_BYTES = 64,
    STATE_ALIGNMENT = 32,
    MAX_AXIS = 16384,
    DEPTHWISE_GROUPS = 1024,
    MAX_PACKAGE_BYTES = 1000 * 1000 * 1000,
    MAX_PROGRAMS = 128,
    MAX_OPS_LISTED = 32
};

typedef enum {
    FP32,
    RANK,
    FLEXIBLE,
    BLOCK_SCALES,
    LINEAR,
    INFINITE_MASK,
    PADDING,
    FUSED_ATTENTION,
    THREE_STATES,
    SIZE,
    LONG_AXIS,
    DEPTHWISE,
    CPU_OPS,
    INT8_PALETTE,
    OFFSET_SLICE,
    OVERFLOW,
    PROGRAMS,
    STATE_WIDTH,
    TWO_STATES,
    DOUBTFUL_OP,
    LOOP,
    ENUMERATED_NORM,
    RULES
} rule;

static const struct {
    const char *name, *sure; /* A: Apple says so. B: a project measured it. C: one report, or disputed. */
    const char *what, *effect;
    bool mild; /* The package stays on the engine all the same. */
} rules[RULES] = {
    [FP32] = {"fp32", "A", "arithmetic in fp32", "it leaves the engine"},
    [RANK] = {"rank", "A", "a rank above 5", "it is rejected"},
    [FLEXIBLE] = {"flexible-shapes", "A", "shape ranges or shapes that depend on data",
                  "it leaves the engine, unless the app says that shapes seldom change"},
    [BLOCK_SCALES] = {"block-scales", "A", "scales per block", "it leaves the engine, or saves no bandwidth"},
    [LINEAR] = {"linear", "A", "linear in place of conv", "it is slower, and may leave the engine"},
    [INFINITE_MASK] = {"infinite-mask", "A", "a mask of minus infinity", "softmax goes wrong, where -40000 is safe"},
    [PADDING] = {"padding", "A", "a last axis that is no multiple of 64 bytes", "it is padded to one", true},
    [FUSED_ATTENTION] = {"fused-attention", "B", "attention as one op", "it gives wrong numbers on iOS 26"},
    [THREE_STATES] = {"three-states", "B", "over two states", "it compiles, and fails when called"},
    [SIZE] = {"size", "B", "over 1 GB in one package", "it fails or moves to the GPU on iOS, and past 2 GB on macOS"},
    [LONG_AXIS] = {"long-axis", "B", "an axis over 16384 long", "that is past the limit of chips before the A16"},
    [DEPTHWISE] = {"depthwise", "B", "a depthwise convolution of 1024 groups or more",
                   "it runs on the CPU, and fails with a palette"},
    [CPU_OPS] = {"cpu-ops", "B", "a look-up, an argmax or integer arithmetic",
                 "it runs on the CPU, which is cheap at a graph's edges", true},
    [INT8_PALETTE] = {"int8-palette", "B", "a palette of 8-bit integers", "its dequantising leaves the engine"},
    [OFFSET_SLICE] = {"offset-slice", "B", "a slice of the last axis that does not start at 0",
                      "any value above 4094 in it becomes infinite on M1 and M2", true},
    [OVERFLOW] = {"overflow", "B", "a value past fp16's 65504", "the results are not numbers"},
    [PROGRAMS] = {"programs", "B", "128 functions or more in one folder", "a process cannot load them all", true},
    [STATE_WIDTH] = {"state-width", "C", "a state width that is no multiple of 32", "it may fail when called"},
    [TWO_STATES] = {"two-states", "C", "two states", "some models fail when called, and others run", true},
    [DOUBTFUL_OP] = {"doubtful-op", "C", "cumsum, or matmul of rank 5", "that op leaves the engine", true},
    [LOOP] = {"loop", "C", "a loop", "the whole graph leaves the engine"},
    [ENUMERATED_NORM] = {"enumerated-norm", "C", "layer_norm with enumerated shapes", "it leaves the engine"},
};

/* Where a rule first applies, and how often. */
typedef struct {
    size_t count;
    const char *function, *op, *name; /* Each is NULL where there is none to name. */
    const char *ops[MAX_OPS_LISTED];
} finding;

typedef struct {
    finding found[RULES];
    const char *function;
    bool ranged, enumerated; /* Some input of that function is. */
    bool *needed, *infinite; /* By id: a value is read; it may hold minus infinity. */
} survey;

static void find(survey *s, rule which, const char *op, const char *name) {
    finding *f = &s->found[which];
    if (!f->count++) f->function = s->function, f->op = op, f->name = name;
    size_t i = 0;
    while (op && i < MAX_OPS_LISTED && f->ops[i] && strcmp(f->ops[i], op) != 0) i++;
    if (op && i < MAX_OPS_LISTED) f->ops[i] = op;
}

static bool is_op(const pippin_node *node, const char *prefix) { return !strncmp(node->op, prefix, strlen(prefix)); }

static bool is_computed(const pippin_value *value) {
    return !value->data && !pippin_node_is_constexpr(value->producer);
}

static int64_t longest_axis(const pippin_value *value) {
    int64_t longest = 0;
    for (int axis = 0; value && axis < value->type.shape.rank; axis++)
        if (value->type.shape.dims[axis] > longest) longest = value->type.shape.dims[axis];
    return longest;
}

/* A scale for each channel varies along one axis alone, with every index. */
static bool has_block_scales(const pippin_node *node) {
    if (!is_op(node, "constexpr_") || !strstr(node->op, "blockwise") || !node->output_count) return false;
    pippin_shape scale = pippin_type_of(pippin_node_arg(node, "scale")).shape;
    const pippin_shape *data = &node->outputs[node->output_count - 1]->type.shape;
    int varying = 0;
    for (int axis = 0; axis < scale.rank && scale.rank == data->rank; axis++)
        if (scale.dims[axis] > 1) varying += axis && scale.dims[axis] < data->dims[axis] ? 2 : 1;
    return varying > 1;
}

static bool has_integer_palette(const pippin_node *node) {
    const pippin_value *lut = pippin_node_arg(node, "lut");
    return lut && (pippin_dtype_is_int(lut->type.dtype) || pippin_match(lut, "constexpr_blockwise_shift_scale"));
}

static bool is_depthwise(const pippin_node *node) {
    double groups;
    pippin_shape weight = pippin_type_of(pippin_node_arg(node, "weight")).shape;
    return !strcmp(node->op, "conv") && pippin_match_number(pippin_node_arg(node, "groups"), &groups) &&
           groups >= DEPTHWISE_GROUPS && weight.dims[1] == 1;
}

static bool slices_from_within(const pippin_node *node) {
    const pippin_value *x = pippin_node_arg(node, "x");
    pippin_known_ints begin, ignored = {0};
    if (!x || !pippin_dtype_is_float(x->type.dtype)) return false;
    if (!strcmp(node->op, "split"))
        return node->output_count > 1 && pippin_match_last_axis(node, "axis", x->type.shape.rank);
    if (!is_op(node, "slice_by_") || !pippin_match_ints(pippin_node_arg(node, "begin"), &begin) || !begin.count)
        return false;
    int last = begin.count - 1;
    if (pippin_match_ints(pippin_node_arg(node, "begin_mask"), &ignored) && ignored.count > last && ignored.items[last])
        return false;
    return !begin.known[last] || begin.items[last];
}

static bool may_be_infinite(const survey *s, const pippin_value *value) {
    if (!value || !pippin_dtype_is_float(value->type.dtype)) return false;
    if (!value->data) return s->infinite[value->id];
    for (size_t i = 0, count = pippin_shape_count(&value->type.shape); i < count; i++)
        if (pippin_array_float(pippin_value_array(value), i) == -INFINITY) return true;
    return false;
}

/* Follows minus infinity from a constant to a softmax. What an app passes cannot be seen. */
static bool feeds_infinity_to_softmax(survey *s, const pippin_node *node) {
    if (!strcmp(node->op, "softmax")) return may_be_infinite(s, pippin_node_arg(node, "x"));
    if (pippin_node_arg(node, "attn_mask")) return may_be_infinite(s, pippin_node_arg(node, "attn_mask"));
    bool carries = false;
    for (const pippin_arg *arg = node->args; arg < node->args + node->arg_count && !carries; arg++)
        carries = strcmp(arg->name, "weight") != 0 && !strstr(node->op, "matmul") && may_be_infinite(s, arg->value);
    bool bounds = !strcmp(node->op, "maximum") || !strcmp(node->op, "clip") || !strcmp(node->op, "exp");
    for (size_t i = 0; i < node->output_count; i++) s->infinite[node->outputs[i]->id] = carries && !bounds;
    return false;
}

/* Sets the rules that apply to an op that runs. */
static void judge_op(survey *s, const pippin_node *node, bool applies[RULES]) {
    bool casts = !strcmp(node->op, "cast"), integers = false;
    for (size_t i = 0; i < node->output_count; i++) {
        const pippin_type *type = &node->outputs[i]->type;
        applies[FP32] |= type->dtype == PIPPIN_FP32 && !casts;
        applies[RANK] |= type->shape.rank > MAX_RANK;
        applies[LONG_AXIS] |= longest_axis(node->outputs[i]) > MAX_AXIS;
        applies[FLEXIBLE] |=
            !s->ranged && !s->enumerated && (type->any_rank || !pippin_shape_is_concrete(&type->shape));
        applies[DOUBTFUL_OP] |= type->shape.rank == MAX_RANK && !strcmp(node->op, "matmul");
        integers |= pippin_dtype_is_int(type->dtype);
    }
    for (const pippin_arg *arg = node->args; arg < node->args + node->arg_count; arg++) {
        applies[FP32] |= arg->value->type.dtype == PIPPIN_FP32 && is_computed(arg->value) && !casts;
        applies[RANK] |= arg->value->type.shape.rank > MAX_RANK;
    }
    applies[FLEXIBLE] |= !strcmp(node->op, "non_zero") || !strcmp(node->op, "non_maximum_suppression");
    applies[LONG_AXIS] |= longest_axis(pippin_node_arg(node, "weight")) > MAX_AXIS;
    applies[LINEAR] = !strcmp(node->op, "linear");
    applies[INFINITE_MASK] = feeds_infinity_to_softmax(s, node);
    applies[FUSED_ATTENTION] = !strcmp(node->op, "scaled_dot_product_attention");
    applies[DEPTHWISE] = is_depthwise(node);
    applies[CPU_OPS] = integers || is_op(node, "gather");
    applies[OFFSET_SLICE] = slices_from_within(node);
    applies[DOUBTFUL_OP] |= !strcmp(node->op, "cumsum");
    applies[LOOP] = !strcmp(node->op, "while_loop");
    applies[ENUMERATED_NORM] = s->enumerated && !strcmp(node->op, "layer_norm");
}

// NOLINTNEXTLINE(misc-no-recursion): readers limit the nesting of blocks.
static void survey_ops(survey *s, const pippin_function *block) {
    for (const pippin_node *node = block->first; node; node = node->next) {
        bool applies[RULES] = {[BLOCK_SCALES] = has_block_scales(node), [INT8_PALETTE] = has_integer_palette(node)};
        if (!pippin_node_is_constexpr(node)) judge_op(s, node, applies);
        for (rule i = 0; i < RULES; i++)
            if (applies[i]) find(s, i, node->op, pippin_node_label(node));
        for (size_t i = 0; i < node->block_count; i++) survey_ops(s, &node->blocks[i]);
    }
}

/* Exporters give an input that nothing needs to an `identity`, whose result goes nowhere. */
static void mark_needed(survey *s, const pippin_function *function) {
    for (size_t i = 0; i < function->outputs.count; i++) s->needed[function->outputs.items[i].value->id] = true;
    for (const pippin_node *node = function->last; node; node = node->previous) {
        if (!strcmp(node->op, "identity") && node->output_count && !s->needed[node->outputs[0]->id]) continue;
        for (size_t i = 0; i < node->arg_count; i++) s->needed[node->args[i].value->id] = true;
    }
}

/* The engine has no integers, so only floats cross into it. */
static bool is_padded(const pippin_feature *feature) {
    int64_t width = pippin_shape_from_end(feature->shape.rank ? &feature->shape : &feature->value->type.shape, 1);
    return pippin_dtype_is_float(feature->dtype) && width > 0 && !feature->ranged &&
           pippin_dtype_bytes(feature->dtype, (size_t)width) % ROW_BYTES;
}

static void survey_function(survey *s, const pippin_function *function) {
    const pippin_features *inputs = &function->inputs, *states = &function->states;
    s->function = function->name;
    s->ranged = s->enumerated = false;
    mark_needed(s, function);
    for (const pippin_feature *input = inputs->items; input < inputs->items + inputs->count; input++) {
        bool ranged = input->ranged && !pippin_shape_equal(&input->lower, &input->upper);
        if (ranged) find(s, FLEXIBLE, "input", input->name);
        if (s->needed[input->value->id] && is_padded(input)) find(s, PADDING, "input", input->name);
        s->ranged |= ranged;
        s->enumerated |= input->choice_count > 1;
    }
    for (size_t i = 0; i < function->outputs.count; i++)
        if (is_padded(&function->outputs.items[i])) find(s, PADDING, "output", function->outputs.items[i].name);
    for (size_t i = 0; i < states->count; i++)
        if (pippin_shape_from_end(&states->items[i].shape, 1) % STATE_ALIGNMENT)
            find(s, STATE_WIDTH, "state", states->items[i].name);
    if (states->count >= 2)
        find(s, states->count > 2 ? THREE_STATES : TWO_STATES, "state", states->items[states->count - 1].name);
    survey_ops(s, function);
}

static pippin_status survey_package(pippin_validation *v, survey *s, pippin_error *err) {
    s->needed = pippin_arena_new(v->arena, bool, v->graph->value_count + 1);
    s->infinite = pippin_arena_new(v->arena, bool, v->graph->value_count + 1);
    if (!s->needed || !s->infinite) return pippin_fail_nomem(err);
    for (size_t i = 0; i < v->graph->function_count; i++) survey_function(s, &v->graph->functions[i]);
    s->function = NULL;
    uint64_t bytes;
    PIPPIN_TRY(pippin_validation_measure(v, &bytes, &(uint64_t){0}, err));
    if (bytes > MAX_PACKAGE_BYTES) find(s, SIZE, NULL, NULL);
    return PIPPIN_OK;
}

pippin_status pippin_note_neural_engine(pippin_validation *v, pippin_error *err) {
    survey s = {0};
    PIPPIN_TRY(survey_package(v, &s, err));
    const char *joint = "; the Neural Engine may refuse it for: ";
    for (rule i = 0; i < RULES; i++) {
        if (!s.found[i].count || rules[i].mild) continue;
        pippin_buffer_format(&v->notes, "%s%s", joint, rules[i].what);
        joint = ", ";
    }
    return PIPPIN_OK;
}

static void put_finding(pippin_json_writer *json, rule which, const finding *f) {
    pippin_json_begin_object(json, NULL);
    pippin_json_put_string(json, "rule", rules[which].name);
    pippin_json_put_string(json, "class", rules[which].sure);
    pippin_json_put_string(json, "finding", rules[which].what);
    pippin_json_put_string(json, "effect", rules[which].effect);
    pippin_json_put_string(json, "function", f->function);
    pippin_json_put_string(json, "op", f->op);
    pippin_json_put_string(json, "name", f->name);
    pippin_json_put_int(json, "count", (int64_t)f->count);
    pippin_json_begin_array(json, "ops");
    for (size_t i = 0; i < MAX_OPS_LISTED && f->ops[i]; i++) pippin_json_put_string(json, NULL, f->ops[i]);
    pippin_json_end_array(json);
    pippin_json_end_object(json);
}

static void say_finding(pippin_validation *v, rule which, const finding *f) {
    pippin_buffer text = {0};
    pippin_buffer_format(&text, "[%s] %s", rules[which].sure, rules[which].what);
    if (f->op) pippin_buffer_format(&text, ", at %s '%s'", f->op, f->name);
    if (f->count > 1) pippin_buffer_format(&text, " and %zu more", f->count - 1);
    if (*rules[which].sure == 'A' && !rules[which].mild)
        pippin_check_fault(v, "%s: %s", pippin_buffer_text(&text), rules[which].effect);
    else
        pippin_check_note(v, "%s: %s", pippin_buffer_text(&text), rules[which].effect);
    v->notes.failed |= text.failed;
    pippin_buffer_free(&text);
}

/* A sweep names it as "OP NAME". */
static pippin_status find_overflow(pippin_validation *v, survey *s, pippin_error *err) {
    const char *label = v->sweep ? v->sweep->overflow : NULL;
    if (!label) return PIPPIN_OK;
    size_t size = strcspn(label, " ");
    const char *op = pippin_arena_copy(v->arena, label, size);
    if (!op) return pippin_fail_nomem(err);
    find(s, OVERFLOW, op, label + size + (label[size] != 0));
    return PIPPIN_OK;
}

pippin_status pippin_check_neural_engine(pippin_validation *v, pippin_error *err) {
    survey s = {0};
    if (!v->linked) { /* Its parts have been surveyed, but only the whole has run. */
        PIPPIN_TRY(survey_package(v, &s, err));
        v->release->functions += v->graph->function_count;
        if (v->release->functions >= MAX_PROGRAMS) find(&s, PROGRAMS, NULL, NULL);
    }
    PIPPIN_TRY(find_overflow(v, &s, err));
    pippin_json_begin_array(&v->figures, "findings");
    for (rule i = 0; i < RULES; i++) {
        if (!s.found[i].count) continue;
        put_finding(&v->figures, i, &s.found[i]);
        say_finding(v, i, &s.found[i]);
    }
    pippin_json_end_array(&v->figures);
    if (v->notes.size || v->fault_count)
        pippin_check_note(v, "A: Apple says so, B: a project measured it, C: one report");
    else
        pippin_check_note(v, "no rule applies%s", v->linked ? " to the parts together" : "");
    pippin_check_note(v, "only a device shows where it runs");
    return PIPPIN_OK;
}
