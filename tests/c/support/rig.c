#include "support/rig.h"

#include "backends/cpu/cpu.h"

void rig_begin(rig *r) {
    pippin_error err;
    *r = (rig){.seed = 7};
    assert_ok(pippin_graph_create(&r->builder.graph, &err), &err);
    pippin_build_function(&r->builder, "main", 18);
}

pippin_value *rig_input(rig *r, const char *name, pippin_dtype dtype, pippin_shape shape) {
    return pippin_build_input(&r->builder, name, dtype, shape, shape);
}

static float *random_floats(rig *r, size_t count) {
    float *values = pippin_arena_new(&r->builder.graph->arena, float, count);
    require(values);
    for (size_t i = 0; i < count; i++) values[i] = random_unit(&r->seed);
    return values;
}

pippin_value *rig_random(rig *r, pippin_shape shape) {
    return pippin_build_floats(&r->builder, (pippin_type){PIPPIN_FP16, shape},
                               random_floats(r, pippin_shape_count(&shape)));
}

pippin_status rig_compile(rig *r, pippin_passes passes, pippin_math math, pippin_error *err) {
    PIPPIN_TRY(pippin_builder_status(&r->builder, err));
    PIPPIN_TRY(pippin_engine_create(&pippin_cpu_backend, 2, math, &r->engine, err));
    PIPPIN_TRY(pippin_program_compile(r->engine, r->builder.graph, r->builder.function, passes, &r->program, err));
    return pippin_program_load(r->program, err);
}

void rig_open(rig *r, rig_builder *build, pippin_passes passes, pippin_math math) {
    pippin_error err;
    rig_begin(r);
    build(r);
    assert_ok(rig_compile(r, passes, math, &err), &err);
    assert_ok(pippin_states_create(r->builder.graph, &r->states, &err), &err);
    assert_ok(pippin_frame_create(r->program, &r->frame, &err), &err);
    pippin_frame_set_states(r->frame, r->states);
    const pippin_features *inputs = &r->builder.function->inputs;
    require(inputs->count <= RIG_MAX_INPUTS);
    for (size_t i = 0; i < inputs->count; i++) {
        const pippin_feature *input = &inputs->items[i];
        size_t count = pippin_shape_count(&input->shape);
        r->inputs[i] = random_floats(r, count);
        if (!pippin_dtype_is_float(input->dtype)) memset(r->inputs[i], 0, count * sizeof(int32_t));
        assert_ok(pippin_frame_set_input(r->frame, i, &input->shape, r->inputs[i], &err), &err);
    }
}

const pippin_tensor *rig_run(rig *r) {
    pippin_error err;
    assert_ok(pippin_execute(&r->frame, 1, &err), &err);
    return pippin_frame_output(r->frame, 0);
}

size_t rig_count(const rig *r, const char *op) {
    size_t count = 0;
    for (const pippin_node *node = r->builder.function->first; node; node = node->next) count += !strcmp(node->op, op);
    return count;
}

void rig_close(rig *r) {
    pippin_frame_destroy(r->frame);
    pippin_states_destroy(r->states);
    pippin_program_destroy(r->program);
    pippin_engine_destroy(r->engine);
    pippin_graph_destroy(r->builder.graph);
}
