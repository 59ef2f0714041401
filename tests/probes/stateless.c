/* stateless CHECKPOINT INPUT OUTPUT: calls a checkpoint's stateless graph on the int32 tensors of a safetensors file.
 */
#include <stdio.h>

#include "backends/cpu/cpu.h"
#include "base/file.h"
#include "checkpoint/language_model.h"
#include "formats/safetensors.h"
#include "runtime/runtime.h"

typedef struct {
    pippin_arena arena;
    pippin_bytes file;
    pippin_graph *graph;
    pippin_engine *engine;
    pippin_program *program;
    pippin_frame *frame;
} resources;

static pippin_status call(resources *r, char **paths, pippin_error *err) {
    pippin_safetensors inputs;
    PIPPIN_TRY(pippin_safetensors_open(&r->arena, paths[1], &r->file, &inputs, err));
    const pippin_stored_tensor *positions = pippin_safetensors_find(&inputs, "cache_position");
    if (!positions) return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "cache_position is missing");
    pippin_checkpoint_options options = {.context = (int32_t)positions->shape.dims[0], .stateless = true};
    PIPPIN_TRY(pippin_checkpoint_read(paths[0], &options, &r->graph, err));
    pippin_function *function = r->graph->functions;
    PIPPIN_TRY(pippin_engine_create(&pippin_cpu_backend, 1, PIPPIN_MATH_EXACT, &r->engine, err));
    PIPPIN_TRY(pippin_program_compile(r->engine, r->graph, function, PIPPIN_PASSES_NONE, &r->program, err));
    PIPPIN_TRY(pippin_program_load(r->program, err));
    PIPPIN_TRY(pippin_frame_create(r->program, &r->frame, err));
    for (size_t i = 0; i < function->inputs.count; i++) {
        const char *name = function->inputs.items[i].name;
        const pippin_stored_tensor *input = pippin_safetensors_find(&inputs, name);
        if (!input || input->dtype != PIPPIN_INT32) return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "no int32 %s", name);
        PIPPIN_TRY(pippin_frame_set_input(r->frame, i, &input->shape, input->data, err));
    }
    PIPPIN_TRY(pippin_execute(&r->frame, 1, err));
    const pippin_tensor *logits = pippin_frame_output(r->frame, 0);
    return pippin_safetensors_write(
        paths[2], &(pippin_stored_tensor){"logits", PIPPIN_FP32, logits->shape, logits->data}, 1, err);
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    resources r = {0};
    pippin_error err;
    pippin_status status = call(&r, argv + 1, &err);
    if (status != PIPPIN_OK) fprintf(stderr, "%s\n", err.message);
    pippin_frame_destroy(r.frame);
    pippin_program_destroy(r.program);
    pippin_engine_destroy(r.engine);
    pippin_graph_destroy(r.graph);
    pippin_unmap_file(&r.file);
    pippin_arena_free(&r.arena);
    return status != PIPPIN_OK;
}
