/* Wanted rows, frames in step, rounding to fp16, and what compiling refuses. */
#include "ops/composites.h"
#include "support/rig.h"

#define B (&r->builder)

enum { TOKENS = 12, WIDTH = 32, VOCABULARY = 40 };

/* Two layers without a cache, and a head. */
static void build_stack(rig *r) {
    pippin_value *x = rig_input(r, "x", PIPPIN_FP16, PIPPIN_SHAPE(1, TOKENS, WIDTH));
    pippin_value *mask = rig_input(r, "mask", PIPPIN_FP16, PIPPIN_SHAPE(1, 1, TOKENS, TOKENS));
    pippin_shape square = PIPPIN_SHAPE(WIDTH, WIDTH), heads = PIPPIN_SHAPE(1, TOKENS, 2, WIDTH / 2);
    for (int layer = 0; layer < 2; layer++) {
        pippin_value *normed = pippin_build_rms_norm(B, x, NULL, 1e-5f), *parts[3], *weights[3];
        for (int i = 0; i < 3; i++) {
            parts[i] = pippin_build_reshape(B, pippin_build_linear(B, normed, rig_random(r, square), NULL), heads);
            weights[i] = rig_random(r, square);
        }
        pippin_value *mixed = pippin_build_attention(B, parts[0], parts[1], parts[2], mask, 0.1f);
        x = pippin_build_binary(B, "add", x, pippin_build_reshape(B, mixed, PIPPIN_SHAPE(1, TOKENS, WIDTH)));
        x = pippin_build_binary(B, "add", x, pippin_build_gated_mlp(B, x, weights[0], weights[1], weights[2], NULL));
    }
    pippin_build_output(B, "logits", pippin_build_linear(B, x, rig_random(r, PIPPIN_SHAPE(VOCABULARY, WIDTH)), NULL));
}

/* A prefix of 3 tokens, then three questions of 3 that see it and themselves. */
static void open_packed(rig *r) {
    rig_open(r, build_stack, PIPPIN_PASSES_ALL, PIPPIN_MATH_FAST);
    for (int row = 0; row < TOKENS; row++)
        for (int key = 0; key < TOKENS; key++)
            ((float *)r->inputs[1])[row * TOKENS + key] = key <= row && (key < 3 || key / 3 == row / 3) ? 0 : -1e4f;
}

static pippin_status note_attended_rows(void *context, const pippin_op_call *call, double seconds) {
    (void)seconds;
    unsigned **next = context;
    if (strcmp(call->def->name, "attention") != 0) return PIPPIN_OK;
    for (int row = 0; row < TOKENS; row++) **next |= (unsigned)(!call->wanted || call->wanted[row]) << row;
    ++*next;
    return PIPPIN_OK;
}

static void demand_follows_the_mask(void **state) {
    (void)state;
    rig whole, cut;
    open_packed(&whole);
    open_packed(&cut);
    unsigned attended[2] = {0}, *next = attended;
    const int32_t rows[] = {4, 11};
    pippin_frame_observe(cut.frame, note_attended_rows, &next);
    pippin_frame_want_rows(cut.frame, 0, 1, rows, 2);
    const pippin_tensor *want = rig_run(&whole), *got = rig_run(&cut);
    assert_int_equal(attended[0], 07037); /* In octal, a digit for each segment. */
    assert_int_equal(attended[1], 04020);
    assert_true(pippin_shape_equal(&got->shape, &PIPPIN_SHAPE(1, 2, VOCABULARY)));
    for (size_t i = 0; i < 2; i++)
        assert_memory_equal(pippin_floats(got) + i * VOCABULARY, pippin_floats(want) + rows[i] * VOCABULARY,
                            sizeof(float) * VOCABULARY);

    next = attended;
    pippin_frame_want_rows(cut.frame, 0, 1, rows, 0);
    assert_int_equal(pippin_count(rig_run(&cut)), 0);
    assert_ptr_equal(next, attended);

    pippin_error err;
    pippin_frame_want_rows(cut.frame, 0, 1, (int32_t[]){TOKENS}, 1);
    assert_fails(pippin_execute(&cut.frame, 1, &err), &err, "lacks the wanted rows");
    rig_close(&whole);
    rig_close(&cut);
}

static void frames_in_step_get_their_own_bits(void **state) {
    (void)state;
    rig r;
    pippin_error err;
    open_packed(&r);
    float other[TOKENS * WIDTH], alone[2][TOKENS * VOCABULARY];
    for (size_t i = 0; i < PIPPIN_COUNT(other); i++) other[i] = random_unit(&r.seed);
    pippin_frame *frames[2] = {r.frame};
    assert_ok(pippin_frame_create(r.program, &frames[1], &err), &err);
    assert_ok(pippin_frame_set_input(frames[1], 0, &PIPPIN_SHAPE(1, TOKENS, WIDTH), other, &err), &err);
    assert_fails(pippin_execute(&frames[1], 1, &err), &err, "'mask' is missing");
    assert_ok(pippin_frame_set_input(frames[1], 1, &PIPPIN_SHAPE(1, 1, TOKENS, TOKENS), r.inputs[1], &err), &err);
    const int32_t row = 7;
    pippin_frame_want_rows(frames[1], 0, 1, &row, 1);
    for (size_t i = 0; i < 2; i++) {
        assert_ok(pippin_execute(&frames[i], 1, &err), &err);
        const pippin_tensor *out = pippin_frame_output(frames[i], 0);
        memcpy(alone[i], out->data, pippin_count(out) * sizeof(float));
    }
    assert_ok(pippin_execute(frames, 2, &err), &err);
    assert_memory_equal(pippin_frame_output(frames[0], 0)->data, alone[0], sizeof alone[0]);
    assert_memory_equal(pippin_frame_output(frames[1], 0)->data, alone[1], sizeof(float) * VOCABULARY);
    pippin_frame_destroy(frames[1]);
    rig_close(&r);
}

static void build_square(rig *r) {
    pippin_value *x = rig_input(r, "x", PIPPIN_FP16, PIPPIN_SHAPE(1));
    r->builder.label = "squared";
    pippin_build_output(B, "y", pippin_build_binary(B, "mul", x, x));
}

static void fp16_math_rounds_and_names_an_overflow(void **state) {
    (void)state;
    rig r;
    rig_open(&r, build_square, PIPPIN_PASSES_UNFUSED, PIPPIN_MATH_FP16);
    *(float *)r.inputs[0] = 255.01f;
    assert_true(*pippin_floats(rig_run(&r)) == 65024);
    assert_null(pippin_frame_overflow(r.frame));
    *(float *)r.inputs[0] = 256;
    rig_run(&r);
    require(pippin_frame_overflow(r.frame));
    assert_string_equal(pippin_node_label(pippin_frame_overflow(r.frame)), "squared");
    rig_close(&r);
}

static void refuses(const char *op, const char *second, pippin_shape second_shape, pippin_shape declared,
                    const char *text) {
    rig r;
    pippin_error err;
    rig_begin(&r);
    pippin_value *x = rig_input(&r, "x", PIPPIN_FP16, PIPPIN_SHAPE(2, 3));
    pippin_value *y = second ? rig_random(&r, second_shape) : NULL;
    r.builder.label = "culprit";
    pippin_build_output(
        &r.builder, "y",
        pippin_build(&r.builder, op, (pippin_type){PIPPIN_FP16, declared}, PIPPIN_ARGS({"x", x}, {second, y})));
    assert_fails(rig_compile(&r, PIPPIN_PASSES_ALL, PIPPIN_MATH_FAST, &err), &err, text);
    assert_non_null(strstr(err.message, "'culprit'"));
    rig_close(&r);
}

static void damaged_graphs_are_refused_at_load(void **state) {
    (void)state;
    pippin_shape right = PIPPIN_SHAPE(2, 3);
    refuses("teleport", NULL, right, right, "(teleport)");
    refuses("add", NULL, right, right, "'y' is missing");
    refuses("add", "z", right, right, "unknown parameter 'z'");
    refuses("add", "y", right, PIPPIN_SHAPE(2, 4), "declared as [2, 4]");
    refuses("linear", "weight", PIPPIN_SHAPE(3, 4), right, "does not take 3 inputs");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(demand_follows_the_mask),
        cmocka_unit_test(frames_in_step_get_their_own_bits),
        cmocka_unit_test(fp16_math_rounds_and_names_an_overflow),
        cmocka_unit_test(damaged_graphs_are_refused_at_load),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
