/* One op of any kind, on operands of any shape, type and value. The input starts with the op's name. */
#include "ops/op.h"
#include "graphs.h"
#include "ops/composite/attention.h"
#include "support/check.h"

enum { MAX_MEMBERS = 3, MAX_RESULTS = 4, MAX_TRIED_RANK = 5 };

/* Operands that agree get past an op's checks, so most shapes are made from the first one. */
static pippin_shape pick_operand_shape(pippin_bytes *input, unsigned flags, pippin_shape first) {
    size_t choice = fuzz_pick(input, 16);
    if (choice == 15) return fuzz_pick_shape(input);
    if (flags & PIPPIN_PARAM_SCALAR) return (pippin_shape){0};
    if (choice >= 12) return choice == 12 ? (pippin_shape){0} : PIPPIN_SHAPE(fuzz_pick_size(input));
    if (flags & PIPPIN_PARAM_EARLY) return PIPPIN_SHAPE(choice < 7 ? first.rank : (int64_t)choice - 7);
    if (!first.rank || choice < 5) return first;
    size_t axis = fuzz_pick(input, (size_t)first.rank);
    if (choice < 7) return PIPPIN_SHAPE(first.dims[axis]);
    if (choice < 9) return PIPPIN_SHAPE(fuzz_pick_size(input), first.dims[first.rank - 1]);
    first.dims[axis] = fuzz_pick_size(input);
    return first;
}

static pippin_value *pick_operand(pippin_bytes *input, pippin_builder *builder, unsigned flags, pippin_type type) {
    if (!pippin_shape_is_concrete(&type.shape)) return NULL;
    const char *name = pippin_arena_format(&builder->graph->arena, "x%u", builder->graph->value_count);
    if (flags & PIPPIN_PARAM_STATE) return pippin_build_state(builder, name, PIPPIN_FP16, type.shape);
    bool may_vary = type.dtype != PIPPIN_STRING && !(flags & (PIPPIN_PARAM_STORED | PIPPIN_PARAM_EARLY));
    if (may_vary && fuzz_pick(input, 2)) return pippin_build_input(builder, name, type.dtype, type.shape, type.shape);
    return fuzz_pick_constant(input, builder, type);
}

static void build(pippin_bytes input, pippin_builder *builder, const pippin_op_def *def, int result_rank) {
    static const int opsets[] = {18, 17, 16, 15};
    pippin_build_function(builder, "main", fuzz_pick_from(&input, opsets));
    pippin_arg args[PIPPIN_MAX_PARAMS * MAX_MEMBERS];
    size_t count = 0;
    pippin_type first = {fuzz_pick_dtype(&input, def->params[0].flags), fuzz_pick_shape(&input)};
    for (int i = 0; i < PIPPIN_MAX_PARAMS && def->params[i].name; i++) {
        unsigned flags = def->params[i].flags;
        if (count && strcmp(def->params[i].name, "scanned") == 0) { /* No file can supply this operand. */
            pippin_value *mask = strcmp(args[count - 1].name, "mask") == 0 ? args[count - 1].value : NULL;
            args[count++] = (pippin_arg){"scanned", pippin_build_mask_scan(builder, mask, NULL, NULL)};
            continue;
        }
        if (flags & PIPPIN_PARAM_OPTIONAL && fuzz_pick(&input, 2)) continue;
        for (size_t left = flags & PIPPIN_PARAM_TUPLE ? 1 + fuzz_pick(&input, MAX_MEMBERS) : 1; left--; count++) {
            pippin_type type = first;
            if (count) type.dtype = fuzz_pick_dtype(&input, flags);
            if (count) type.shape = pick_operand_shape(&input, flags, first.shape);
            args[count] = (pippin_arg){def->params[i].name, pick_operand(&input, builder, flags, type)};
        }
    }
    size_t results = def->outputs < 0 ? 1 + fuzz_pick(&input, MAX_RESULTS)
                     : def->outputs   ? pippin_min((size_t)def->outputs, MAX_RESULTS)
                                      : !(def->flags & PIPPIN_OP_WRITES);
    pippin_type types[MAX_RESULTS];
    for (size_t i = 0; i < results; i++) {
        bool same = first.dtype != PIPPIN_STRING && fuzz_pick(&input, 4) < 3;
        types[i] = (pippin_type){same ? first.dtype : fuzz_pick_dtype(&input, PIPPIN_PARAM_ANY), {result_rank}};
        for (int axis = 0; axis < result_rank; axis++) types[i].shape.dims[axis] = PIPPIN_UNKNOWN;
    }
    const pippin_node *node = pippin_build_node(builder, def->name, (pippin_args){args, count}, types, results);
    fuzz_check(node);
    for (size_t i = 0; i < results; i++)
        pippin_build_output(builder, pippin_arena_format(&builder->graph->arena, "y%zu", i), node->outputs[i]);
}

static void run(const uint8_t *data, size_t size) {
    pippin_bytes input = {data, size};
    const pippin_op_def *def = fuzz_pick_op(&input);
    uint8_t choices = (uint8_t)fuzz_pick(&input, 256);
    /* No file may name a composite, so the passes meet only sound ones; their operands may still be anything. */
    if (def && def->flags & PIPPIN_OP_COMPOSITE) choices |= FUZZ_NO_PASSES;
    bool ran = false;
    for (int rank = 0; def && rank <= MAX_TRIED_RANK && !ran; rank++) { /* A result must be declared with its rank. */
        pippin_builder builder = {0};
        fuzz_check(fuzz_ok(pippin_graph_create(&builder.graph, &fuzz_error)));
        build(input, &builder, def, rank);
        ran = fuzz_run_function(builder.graph, builder.function, choices);
        pippin_graph_destroy(builder.graph);
    }
}

static void seed(void) {
    uint64_t state = 1;
    const pippin_op_family *family;
    for (size_t index = 0; (family = pippin_op_family_at(index, &(const char *){NULL})); index++)
        for (size_t i = 0; i < 8 * family->count; i++) {
            uint8_t bytes[128];
            for (size_t at = 0; at < sizeof bytes; at++)
                bytes[at] = (uint8_t)(random_next(&state) % (i % 2 ? 256 : 12));
            memcpy(bytes, family->ops[i / 8].name, strlen(family->ops[i / 8].name) + 1);
            fuzz_seed(bytes, sizeof bytes);
        }
}

const fuzz_target fuzz_op = {"op", run, seed};
