#include "tasks/convert/runner.h"

#include <math.h>

#include "models/decoder.h"
#include "tasks/convert/plain.h"

enum { CHECK_TOKENS = 4, CHECK_PASSES = 2 };

pippin_status pippin_runner_open(pippin_runner *runner, const pippin_conversion *conversion) {
    pippin_error *err = conversion->err;
    pippin_checkpoint_options options = {.context = (int32_t)runner->context};
    PIPPIN_TRY(pippin_checkpoint_read(conversion->source, &options, &runner->graph, err));
    pippin_function *function = runner->graph->functions;
    PIPPIN_TRY(pippin_decoder_bind(runner->graph, function, 0, &runner->decoder, err));
    PIPPIN_TRY(pippin_optimize(runner->graph, function, runner->passes, err));
    PIPPIN_TRY(pippin_engine_create(conversion->options.threads, runner->math, &runner->engine, err));
    PIPPIN_TRY(pippin_program_compile(runner->engine, runner->graph, function, &runner->program, err));
    PIPPIN_TRY(pippin_engine_pack(runner->engine, err));
    runner->decoder.program = runner->program;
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

/* Names the weight at fault, if there is one. */
static pippin_status explain_overflow(const pippin_graph *graph, pippin_error *err) {
    for (const pippin_node *node = graph->functions->first; node; node = node->next)
        for (size_t i = 0; i < node->arg_count; i++)
            if (node->args[i].value->mapped)
                PIPPIN_TRY(pippin_check_constant_fits(node->args[i].value, PIPPIN_FP16, err));
    return pippin_fail(err, PIPPIN_ERR_NUMERIC, "%s: the model's logits are not finite with an fp16 cache",
                       graph->path);
}

static pippin_status compare_decoding(pippin_runner *runner, pippin_conversion *conversion) {
    pippin_error *err = conversion->err;
    pippin_reporter progress = conversion->export.progress;
    size_t vocabulary = runner->decoder.vocab_size;
    int32_t tokens[CHECK_TOKENS];
    for (size_t i = 0; i < CHECK_TOKENS; i++) tokens[i] = (int32_t)((i + 1) * vocabulary / (2 * CHECK_TOKENS));

    PIPPIN_TRY(pippin_report_progress(progress, PIPPIN_STAGE_CHECK, 0, CHECK_PASSES, err));
    PIPPIN_TRY(pippin_decoder_feed(&(pippin_feed){runner->sequences[0], tokens, CHECK_TOKENS - 1}, 1, err));
    PIPPIN_TRY(pippin_report_progress(progress, PIPPIN_STAGE_CHECK, 1, CHECK_PASSES, err));
    pippin_feed feeds[] = {{runner->sequences[0], tokens + CHECK_TOKENS - 1, 1, 1},
                           {runner->sequences[1], tokens, CHECK_TOKENS, 1}};
    PIPPIN_TRY(pippin_decoder_feed(feeds, PIPPIN_COUNT(feeds), err));

    float difference = 0;
    for (size_t i = 0; i < vocabulary; i++) {
        if (!isfinite(feeds[0].logits[i]) || !isfinite(feeds[1].logits[i])) return explain_overflow(runner->graph, err);
        difference = fmaxf(difference, fabsf(feeds[0].logits[i] - feeds[1].logits[i]));
    }
    /* A row's bits never depend on the rows beside it, so there is no tolerance. */
    if (difference > 0)
        return pippin_fail(err, PIPPIN_ERR_NUMERIC, "%s: cached decoding differs from the full prefix by %g in a logit",
                           conversion->source, difference);
    pippin_json_begin_object(&conversion->report, "cache_check");
    pippin_json_put_int(&conversion->report, "tokens", CHECK_TOKENS);
    pippin_json_put_float(&conversion->report, "max_logit_difference", difference);
    pippin_json_end_object(&conversion->report);
    return pippin_report_progress(progress, PIPPIN_STAGE_CHECK, CHECK_PASSES, CHECK_PASSES, err);
}

pippin_status pippin_check_cached_decoding(pippin_conversion *conversion) {
    pippin_runner runner = {PIPPIN_MATH_EXACT, PIPPIN_PASSES_ALL, CHECK_TOKENS, 2};
    pippin_status status = pippin_runner_open(&runner, conversion);
    if (status == PIPPIN_OK) status = compare_decoding(&runner, conversion);
    pippin_runner_close(&runner);
    return status;
}
