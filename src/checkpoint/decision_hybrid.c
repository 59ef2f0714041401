/* A function with the interface of Eos's Core ML port: a prefix padded to S tokens, and the questions in C more.
 *
 * The port hands over the layout of the questions several times, in the forms that its own chunks need. This graph
 * reads `valid`, `segment` and `lag_keep`, which say it all, and only declares the others. */
#include "checkpoint/decision_parts.h"
#include "conventions/decision.h"
#include "kernels/delta.h"

#define BLOCKED (-1e4f)

static pippin_value *add_input(pippin_builder *builder, pippin_segmented_input input, pippin_shape shape) {
    return pippin_build_input(builder, pippin_segmented_names[input], PIPPIN_FP16, shape, shape);
}

static pippin_value *add_angles(pippin_backbone *backbone, pippin_segmented_input input, int64_t tokens) {
    int64_t size = backbone->config->rope.size;
    return pippin_build_reshape(backbone->builder, add_input(backbone->builder, input, PIPPIN_SHAPE(tokens, size)),
                                PIPPIN_SHAPE(1, tokens, 1, size));
}

static pippin_value *count_to(pippin_builder *builder, int32_t end) {
    return pippin_build(builder, "range_1d", (pippin_type){PIPPIN_INT32, PIPPIN_SHAPE(end)},
                        PIPPIN_ARGS({"start", pippin_build_int(builder, 0)}, {"end", pippin_build_int(builder, end)},
                                    {"step", pippin_build_int(builder, 1)}));
}

/* Puts `count` zeros in front along an axis of a matrix. */
static pippin_value *after_zeros(pippin_builder *builder, pippin_value *x, int axis, int32_t count) {
    pippin_type type = pippin_type_of(x);
    type.shape.dims[axis] += count;
    return pippin_build(builder, "pad", type,
                        PIPPIN_ARGS({"x", x}, {"pad", PIPPIN_INTS(builder, axis ? 0 : count, 0, axis ? count : 0, 0)},
                                    {"mode", pippin_build_string(builder, "constant")},
                                    {"constant_val", pippin_build_float(builder, PIPPIN_FP16, 0)}));
}

/* Every token sees the real tokens of the prefix up to itself, and a question's tokens also what `segment` says. */
static pippin_value *attention_mask(pippin_builder *builder, pippin_value *valid, pippin_value *segment, int32_t prefix,
                                    int32_t tokens) {
    pippin_value *rows = pippin_build_expand_dims(builder, count_to(builder, tokens), 1), *seen[2];
    pippin_value *earlier = pippin_build_binary(builder, "less_equal", count_to(builder, prefix), rows);
    seen[0] = pippin_build_binary(builder, "mul", pippin_build_cast(builder, earlier, PIPPIN_FP16), valid);
    seen[1] = after_zeros(builder, segment, 0, prefix);
    for (size_t i = 0; i < PIPPIN_COUNT(seen); i++) {
        pippin_value *hidden =
            pippin_build_binary(builder, "sub", pippin_build_float(builder, PIPPIN_FP16, 1), seen[i]);
        seen[i] = pippin_build_binary(builder, "mul", hidden, pippin_build_float(builder, PIPPIN_FP16, BLOCKED));
    }
    return pippin_build_reshape(builder, pippin_build_concat(builder, seen, 2, 1), PIPPIN_SHAPE(1, 1, tokens, tokens));
}

static void set_recurrence(pippin_backbone *backbone, pippin_value *valid, pippin_value *lag_keep, int32_t prefix) {
    pippin_builder *builder = backbone->builder;
    backbone->recurrence.prefix = pippin_build_int(builder, prefix);
    backbone->recurrence.length =
        pippin_build(builder, "reduce_sum", (pippin_type){PIPPIN_INT32, PIPPIN_SHAPE(1)},
                     PIPPIN_ARGS({"x", pippin_build_cast(builder, valid, PIPPIN_INT32)},
                                 {"axes", PIPPIN_INTS(builder, 0)}, {"keep_dims", pippin_build_bool(builder, true)}));
    /* A token that does not keep the one before it starts a question, or is padding. */
    pippin_value *follows = after_zeros(builder, pippin_build_slice(builder, lag_keep, 0, 0, 1), 1, prefix);
    pippin_value *starts = pippin_build_binary(builder, "equal", follows, pippin_build_float(builder, PIPPIN_FP16, 0));
    backbone->recurrence.starts = pippin_build_cast(builder, starts, PIPPIN_INT32);
}

pippin_status pippin_decision_build_segmented(const pippin_decision_parts *parts, const char *name) {
    pippin_backbone *backbone = parts->backbone;
    pippin_builder *builder = backbone->builder;
    int32_t sizes[3];
    if (!pippin_decision_sizes(name, "SCN", sizes) || (int64_t)sizes[0] + sizes[1] > PIPPIN_DECISION_MAX_TOKENS ||
        sizes[1] % PIPPIN_DECISION_BLOCK || sizes[2] < 2 || sizes[2] > PIPPIN_DECISION_MAX_SLOTS)
        return pippin_fail(backbone->err, PIPPIN_ERR_ARGUMENT,
                           "'%.100s' is not a function like S128_C256_N32, with C a multiple of %d, at most %d tokens "
                           "and 2 to %d options",
                           name, PIPPIN_DECISION_BLOCK, PIPPIN_DECISION_MAX_TOKENS, PIPPIN_DECISION_MAX_SLOTS);
    int32_t prefix = sizes[0], rest = sizes[1], tokens = prefix + rest, blocks = rest / PIPPIN_DECISION_BLOCK;
    builder->label = "layout";
    pippin_shape row = PIPPIN_SHAPE(1, tokens);
    pippin_value *ids =
        pippin_build_input(builder, pippin_segmented_names[PIPPIN_SEGMENTED_TOKENS], PIPPIN_INT32, row, row);
    backbone->full.rotation.cos = add_angles(backbone, PIPPIN_SEGMENTED_COS, tokens);
    backbone->full.rotation.sin = add_angles(backbone, PIPPIN_SEGMENTED_SIN, tokens);
    pippin_value *valid = add_input(builder, PIPPIN_SEGMENTED_VALID, PIPPIN_SHAPE(prefix));
    add_input(builder, PIPPIN_SEGMENTED_TAIL_ONEHOT, PIPPIN_SHAPE(PIPPIN_DELTA_HISTORY, prefix));
    pippin_value *segment = add_input(builder, PIPPIN_SEGMENTED_SEGMENT, PIPPIN_SHAPE(rest, rest));
    pippin_value *lag_keep = add_input(builder, PIPPIN_SEGMENTED_LAG_KEEP, PIPPIN_SHAPE(PIPPIN_DELTA_HISTORY, rest));
    add_input(builder, PIPPIN_SEGMENTED_LAG_TAIL, PIPPIN_SHAPE(PIPPIN_DELTA_HISTORY, rest, PIPPIN_DELTA_HISTORY));
    add_input(builder, PIPPIN_SEGMENTED_SEG_CHUNKS, PIPPIN_SHAPE(blocks, PIPPIN_DECISION_BLOCK, PIPPIN_DECISION_BLOCK));
    add_input(builder, PIPPIN_SEGMENTED_CONT, PIPPIN_SHAPE(rest));
    add_input(builder, PIPPIN_SEGMENTED_LAST_SEG, PIPPIN_SHAPE(blocks, PIPPIN_DECISION_BLOCK));

    backbone->full.mask = attention_mask(builder, valid, segment, prefix, tokens);
    set_recurrence(backbone, valid, lag_keep, prefix);
    pippin_value *hidden = pippin_backbone_layers(backbone, pippin_decision_embed(parts, ids));
    pippin_decision_head(parts, hidden, prefix, sizes[2]);
    return pippin_backbone_status(backbone);
}
