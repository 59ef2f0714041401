#include "ops/composite/heads.h"

#include "graph/match.h"
#include "ops/composites.h"
#include "ops/strided.h"

static bool is_vector(const pippin_value *value, int64_t size) {
    return size > 0 && pippin_shape_from_end(&value->type.shape, 1) == size &&
           pippin_strided_size(pippin_strided_of(value)) == size;
}

bool pippin_match_heads(const pippin_node *concat, const char *op, pippin_heads *out) {
    int axis;
    out->count = (int64_t)pippin_match_parts(concat, out->items, PIPPIN_MAX_JOINED_HEADS, &axis);
    if (out->count < 2 || !pippin_strided_of(concat->outputs[0]).root ||
        pippin_shape_product(&concat->outputs[0]->type.shape, 0, axis) != 1)
        return false;
    out->size = (int64_t)pippin_shape_count(&concat->outputs[0]->type.shape) / out->count;
    for (int64_t i = 0; i < out->count; i++) {
        out->items[i] = pippin_match_reshaped(out->items[i]);
        if (!pippin_match(out->items[i], op) || !is_vector(out->items[i], out->size)) return false;
    }
    return true;
}

static pippin_value *build_joined(pippin_builder *builder, pippin_heads *heads) {
    pippin_strided first = pippin_strided_of(heads->items[0]);
    bool adjacent = true;
    for (int64_t i = 0; i < heads->count; i++)
        adjacent &= pippin_strided_equal(pippin_strided_of(heads->items[i]),
                                         PIPPIN_STRIDED(first.root, first.offset + i * heads->size, {heads->size, 1}));
    if (adjacent)
        return pippin_build_strided(builder, PIPPIN_STRIDED(first.root, first.offset, {heads->count * heads->size, 1}),
                                    PIPPIN_SHAPE(1, 1, heads->count, heads->size));
    for (int64_t i = 0; i < heads->count; i++)
        heads->items[i] = pippin_build_reshape(builder, heads->items[i], PIPPIN_SHAPE(1, 1, 1, heads->size));
    return builder->failed ? NULL : pippin_build_concat(builder, heads->items, (size_t)heads->count, 2);
}

static bool same_operand(const pippin_node *a, const pippin_node *b, const char *name) {
    return pippin_strided_equal(pippin_strided_of(pippin_node_arg(a, name)),
                                pippin_strided_of(pippin_node_arg(b, name)));
}

pippin_value *pippin_build_joined_heads(pippin_builder *builder, const pippin_heads *heads) {
    const pippin_node *first = pippin_match(pippin_match_reshaped(heads->items[0]), "rope");
    pippin_heads inner = *heads;
    for (int64_t i = 0; i < heads->count; i++) {
        const pippin_node *rope = pippin_match(pippin_match_reshaped(heads->items[i]), "rope");
        if (!rope || !is_vector(rope->outputs[0], heads->size) || !same_operand(rope, first, "cos") ||
            !same_operand(rope, first, "sin")) {
            inner = *heads;
            return build_joined(builder, &inner);
        }
        inner.items[i] = pippin_node_arg(rope, "x");
    }
    pippin_strided cos = pippin_strided_of(pippin_node_arg(first, "cos"));
    pippin_shape shape = PIPPIN_SHAPE(1, 1, 1, pippin_strided_size(cos));
    pippin_rotation rotation = {.cos = pippin_build_strided(builder, cos, shape)};
    rotation.sin = pippin_build_strided(builder, pippin_strided_of(pippin_node_arg(first, "sin")), shape);
    pippin_value *x = build_joined(builder, &inner);
    return x && rotation.cos && rotation.sin ? pippin_build_rope(builder, x, rotation) : NULL;
}
