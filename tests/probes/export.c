/* export WEIGHTS PACKAGE BITS: writes four functions that share a palettised matrix and an fp32 head.
 * WEIGHTS holds the first, [64, 96], and then the second, [5, 64], as raw fp32. */
#include <stdio.h>

#include "backends/cpu/cpu.h"
#include "export/export.h"
#include "export/plain.h"
#include "ops/composites.h"
#include "runtime/runtime.h"

enum { INPUTS = 96, HIDDEN = 64, OUTPUTS = 5 };

static void build_function(pippin_builder *builder, const char *name, int64_t rows, const float *weights,
                           pippin_quantize format) {
    pippin_build_function(builder, name, 18);
    builder->label = "2 odd.names";
    pippin_value *x =
        pippin_build_input(builder, "x", PIPPIN_FP16, PIPPIN_SHAPE(rows, INPUTS), PIPPIN_SHAPE(rows, INPUTS));
    pippin_value *matrix =
        pippin_build_constant(builder, (pippin_type){PIPPIN_FP32, PIPPIN_SHAPE(HIDDEN, INPUTS)}, weights);
    pippin_value *head = pippin_build_constant(builder, (pippin_type){PIPPIN_FP32, PIPPIN_SHAPE(OUTPUTS, HIDDEN)},
                                               weights + HIDDEN * INPUTS);
    if (builder->failed) return;
    matrix->name = "tensor";
    head->name = "x";
    pippin_value *hidden = pippin_build_linear(builder, x, pippin_build_quantized(builder, matrix, format), NULL);
    pippin_value *scores = pippin_build_linear(builder, pippin_build_cast(builder, hidden, PIPPIN_FP32), head, NULL);
    pippin_build_output(builder, "probabilities", pippin_build_unary(builder, "softmax", scores));
    pippin_build_output(builder, "hidden", hidden);
    pippin_build_output(builder, "hidden_again", hidden);
}

static pippin_status export_functions(char **argv, pippin_graph **graph, pippin_engine **engine, pippin_error *err) {
    static const char *const names[] = {"rows1", "rows2", "rows3", "rows4"};
    pippin_bytes file;
    PIPPIN_TRY(pippin_graph_create(graph, err));
    PIPPIN_TRY(pippin_graph_map_file(*graph, argv[1], &file, err));
    if (file.size != (INPUTS + OUTPUTS) * HIDDEN * sizeof(float))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "wrong size");
    pippin_builder builder = {*graph};
    pippin_quantize format = *argv[3] == '4'   ? PIPPIN_QUANTIZE_LUT4
                             : *argv[3] == '6' ? PIPPIN_QUANTIZE_LUT6
                                               : PIPPIN_QUANTIZE_LUT8;
    for (size_t i = 0; i < PIPPIN_COUNT(names); i++)
        build_function(&builder, names[i], (int64_t)i + 1, (const void *)file.data, format);
    PIPPIN_TRY(pippin_builder_status(&builder, err));
    (*graph)->specification = 9;
    (*graph)->default_function = 1;
    PIPPIN_TRY(pippin_engine_create(&pippin_cpu_backend, 2, PIPPIN_MATH_EXACT, engine, err));
    pippin_export_options options = {.compute = pippin_engine_compute(*engine), .lower = pippin_make_plain};
    return pippin_export_package(*graph, argv[2], &options, &(pippin_export_result){0}, err);
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    pippin_graph *graph = NULL;
    pippin_engine *engine = NULL;
    pippin_error err;
    pippin_status status = export_functions(argv, &graph, &engine, &err);
    if (status != PIPPIN_OK) fprintf(stderr, "%s\n", err.message);
    pippin_engine_destroy(engine);
    pippin_graph_destroy(graph);
    return status != PIPPIN_OK;
}
