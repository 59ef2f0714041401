#include "tasks/convert/runner.h"

#include "backends/cpu/cpu.h"
#include "checkpoint/language_model.h"

pippin_status pippin_runner_open(pippin_runner *runner, const pippin_conversion *conversion) {
    pippin_error *err = conversion->err;
    pippin_checkpoint_options options = {.context = (int32_t)runner->context};
    PIPPIN_TRY(pippin_checkpoint_read(conversion->source, &options, &runner->graph, err));
    pippin_function *function = runner->graph->functions;
    PIPPIN_TRY(pippin_decoder_bind(runner->graph, function, 0, &runner->decoder, err));
    PIPPIN_TRY(
        pippin_engine_create(&pippin_cpu_backend, conversion->options.threads, runner->math, &runner->engine, err));
    PIPPIN_TRY(pippin_program_compile(runner->engine, runner->graph, function, runner->passes, &runner->program, err));
    PIPPIN_TRY(pippin_program_load(runner->program, err));
    PIPPIN_TRY(pippin_decoder_set_programs(&runner->decoder, runner->program, NULL, &runner->graph->arena, err));
    for (size_t i = 0; i < runner->sequence_count; i++)
        PIPPIN_TRY(pippin_sequence_create(&runner->decoder, &runner->sequences[i], err));
    return PIPPIN_OK;
}

void pippin_runner_close(pippin_runner *runner) {
    for (size_t i = 0; i < runner->sequence_count; i++) pippin_sequence_destroy(runner->sequences[i]);
    pippin_program_destroy(runner->program);
    pippin_engine_destroy(runner->engine);
    pippin_graph_destroy(runner->graph);
}
