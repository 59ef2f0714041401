/* One package with flexible shapes and Apple's own conventions, which suits the GPU. */
#include "export/plain.h"
#include "export/targets/target.h"

enum { DEFAULT_CONTEXT = 2048 };

static pippin_status plan(const pippin_model_config *config, const pippin_convert_options *options,
                          pippin_checkpoint_options *shape, const pippin_convention **convention, pippin_error *err) {
    (void)err;
    size_t usual =
        pippin_min(options->stateless ? PIPPIN_DEFAULT_STATELESS_CONTEXT : DEFAULT_CONTEXT, config->max_positions);
    size_t context = pippin_min(options->max_context_length ? options->max_context_length : usual, INT32_MAX);
    size_t query = config->recurrent_layers ? PIPPIN_DEFAULT_HYBRID_BLOCK : PIPPIN_DEFAULT_QUERY_LENGTH;
    if (options->max_query_length) query = options->max_query_length;
    shape->context = (int32_t)context;
    shape->max_query_length = (int32_t)(options->stateless ? context : pippin_min(query, context));
    shape->stateless = options->stateless;
    shape->fixed = true;
    *convention = pippin_convention_for(!options->stateless, config->recurrent_layers);
    return PIPPIN_OK;
}

static pippin_status partition(pippin_partition *job) { return job->sink(job->context, job->graph, NULL); }

const pippin_export_target pippin_gpu_target = {
    .name = "gpu", .extension = ".mlpackage", .plan = plan, .lower = pippin_make_plain, .partition = partition};
