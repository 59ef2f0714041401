/* Spellings that the traced test models lack, and near misses that must not fuse. Each is compared with its plain ops.
 */
#include <math.h>

#include "ops/composites.h"
#include "passes/passes.h"
#include "support/rig.h"

#define B (&r->builder)

static void check(rig_builder *build, const char *op, size_t expected) {
    rig plain, fused;
    rig_open(&plain, build, PIPPIN_PASSES_NONE, PIPPIN_MATH_EXACT);
    rig_open(&fused, build, PIPPIN_PASSES_ALL, PIPPIN_MATH_EXACT);
    assert_int_equal(rig_count(&fused, op), expected);
    for (int call = 0; call < 2; call++) { /* The second reads what the first left in a state. */
        const pippin_tensor *want = rig_run(&plain), *got = rig_run(&fused);
        assert_true(pippin_shape_equal(&want->shape, &got->shape));
        for (size_t i = 0; i < pippin_count(want); i++) {
            float a = pippin_floats(want)[i], b = pippin_floats(got)[i];
            if (!(fabsf(a - b) <= 2e-5f * (1 + fabsf(a)))) fail_msg("element %zu: got %g, want %g", i, b, a);
        }
    }
    rig_close(&plain);
    rig_close(&fused);
}

#define CASE(name, op, expected)                                                                                       \
    static void build_##name(rig *r);                                                                                  \
    static void name(void **state) {                                                                                   \
        (void)state;                                                                                                   \
        check(build_##name, op, expected);                                                                             \
    }                                                                                                                  \
    static void build_##name(rig *r)

static pippin_value *times(rig *r, pippin_value *x, float factor) {
    return pippin_build_binary(B, "mul", x, pippin_build_float(B, PIPPIN_FP16, factor));
}

static void finish_lowered(rig *r, pippin_value *result) {
    pippin_error err;
    pippin_build_output(B, "y", result);
    assert_ok(pippin_lower(r->builder.graph, r->builder.function, &err), &err);
}

CASE(our_own_norm_fuses_again, "rms_norm", 1) {
    pippin_value *x = rig_input(r, "x", PIPPIN_FP16, PIPPIN_SHAPE(1, 3, 16));
    finish_lowered(r, pippin_build_rms_norm(B, x, rig_random(r, PIPPIN_SHAPE(16)), 0.25f));
}

static void build_doubled_norm(rig *r, float sign) {
    pippin_value *x = rig_input(r, "x", PIPPIN_FP16, PIPPIN_SHAPE(1, 3, 16));
    pippin_value *both = pippin_build_concat(B, (pippin_value *[]){x, times(r, x, sign)}, 2, -1);
    pippin_value *normed =
        pippin_build(B, "layer_norm", pippin_type_of(both), PIPPIN_ARGS({"x", both}, {"axes", PIPPIN_INTS(B, -1)}));
    pippin_build_output(B, "y", pippin_build_slice(B, normed, -1, 0, 16));
}

CASE(layer_norm_of_a_row_and_its_negative_fuses, "rms_norm", 1) { build_doubled_norm(r, -1); }
CASE(layer_norm_of_other_halves_does_not, "rms_norm", 0) { build_doubled_norm(r, -2); }

CASE(a_partial_rotation_fuses_whole, "concat", 0) {
    pippin_value *x = rig_input(r, "x", PIPPIN_FP16, PIPPIN_SHAPE(1, 3, 2, 16));
    pippin_rotation rotation;
    rotation.cos = rig_input(r, "cos", PIPPIN_FP16, PIPPIN_SHAPE(3, 1, 8));
    rotation.sin = rig_input(r, "sin", PIPPIN_FP16, PIPPIN_SHAPE(3, 1, 8));
    finish_lowered(r, pippin_build_rope(B, x, rotation));
}

/* Keys of two heads for six query heads, copied by way of a new axis at `axis`. */
static void build_grouped_attention(rig *r, int axis, pippin_shape mask_shape) {
    pippin_value *query = rig_input(r, "query", PIPPIN_FP16, PIPPIN_SHAPE(2, 6, 3, 8));
    pippin_value *key = pippin_build_expand_dims(B, rig_input(r, "key", PIPPIN_FP16, PIPPIN_SHAPE(2, 2, 5, 8)), axis);
    pippin_type type = pippin_type_of(key);
    int32_t reps[] = {1, 1, 1, 1, 1};
    type.shape.dims[axis] = reps[axis] = 3;
    key = pippin_build(B, "tile", type, PIPPIN_ARGS({"x", key}, {"reps", pippin_build_ints(B, reps, 5)}));
    key = pippin_build_reshape(B, key, PIPPIN_SHAPE(2, 6, 5, 8));
    pippin_value *mask = rig_input(r, "mask", PIPPIN_FP16, mask_shape);
    pippin_build_output(B, "y",
                        pippin_build(B, "scaled_dot_product_attention", pippin_type_of(query),
                                     PIPPIN_ARGS({"query", query}, {"key", key}, {"value", key}, {"attn_mask", mask})));
}

CASE(grouped_heads_are_not_copied, "tile", 0) { build_grouped_attention(r, 2, PIPPIN_SHAPE(2, 1, 3, 5)); }
CASE(heads_tiled_in_another_order_are, "tile", 1) { build_grouped_attention(r, 1, PIPPIN_SHAPE(1, 5)); }
CASE(a_mask_for_each_head_stays_plain, "attention", 0) { build_grouped_attention(r, 2, PIPPIN_SHAPE(1, 6, 3, 5)); }

CASE(a_pointwise_convolution_is_linear, "linear", 1) {
    pippin_value *x = rig_input(r, "x", PIPPIN_FP16, PIPPIN_SHAPE(1, 32, 2, 3));
    pippin_value *weight = rig_random(r, PIPPIN_SHAPE(8, 32, 1, 1)), *bias = rig_random(r, PIPPIN_SHAPE(8));
    pippin_build_output(B, "y",
                        pippin_build(B, "conv", (pippin_type){PIPPIN_FP16, PIPPIN_SHAPE(1, 8, 2, 3)},
                                     PIPPIN_ARGS({"x", x}, {"weight", weight}, {"bias", bias})));
}

CASE(matmul_by_a_constant_is_linear, "linear", 1) {
    pippin_value *x = rig_input(r, "x", PIPPIN_FP16, PIPPIN_SHAPE(3, 32)), *weight = rig_random(r, PIPPIN_SHAPE(32, 8));
    pippin_build_output(B, "y",
                        pippin_build(B, "matmul", (pippin_type){PIPPIN_FP16, PIPPIN_SHAPE(3, 8)},
                                     PIPPIN_ARGS({"x", x}, {"y", weight})));
}

/* Keys and values in one state. With `stale`, the keys are read, then overwritten, and only then attended to. */
static void build_shared_cache(rig *r, bool stale) {
    pippin_error err;
    pippin_value *x = rig_input(r, "x", PIPPIN_FP16, PIPPIN_SHAPE(1, 2, 2, 8));
    pippin_value *state = pippin_build_state(B, "cache", PIPPIN_FP16, PIPPIN_SHAPE(2, 2, 4, 8));
    pippin_cache_layer keys = {state, 0}, values = {state, 1};
    pippin_value *begin = pippin_build_int(B, 1), *end = pippin_build_int(B, 3);
    pippin_build_cache_write(B, keys, x, begin, end);
    pippin_build_cache_write(B, values, times(r, x, 3), begin, end);
    finish_lowered(r, pippin_build_cached_attention(B, x, keys, values, NULL, NULL, 0.5f));
    if (!stale) return;
    r->builder.before = r->builder.function->last->previous;
    require(!strcmp(r->builder.before->op, "scaled_dot_product_attention"));
    pippin_build_cache_write(B, keys, times(r, x, -2), pippin_build_int(B, 0), pippin_build_int(B, 2));
    assert_ok(pippin_lower(r->builder.graph, r->builder.function, &err), &err);
}

CASE(one_state_can_hold_keys_and_values, "cached_attention", 1) { build_shared_cache(r, false); }
CASE(keys_read_before_a_write_are_not_read_in_place, "cached_attention", 0) { build_shared_cache(r, true); }
CASE(a_state_is_not_copied_when_attention_does_not_read_it_in_place, "read_state", 0) { build_shared_cache(r, true); }

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(our_own_norm_fuses_again),
        cmocka_unit_test(layer_norm_of_a_row_and_its_negative_fuses),
        cmocka_unit_test(layer_norm_of_other_halves_does_not),
        cmocka_unit_test(a_partial_rotation_fuses_whole),
        cmocka_unit_test(grouped_heads_are_not_copied),
        cmocka_unit_test(heads_tiled_in_another_order_are),
        cmocka_unit_test(a_mask_for_each_head_stays_plain),
        cmocka_unit_test(a_pointwise_convolution_is_linear),
        cmocka_unit_test(matmul_by_a_constant_is_linear),
        cmocka_unit_test(one_state_can_hold_keys_and_values),
        cmocka_unit_test(keys_read_before_a_write_are_not_read_in_place),
        cmocka_unit_test(a_state_is_not_copied_when_attention_does_not_read_it_in_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
