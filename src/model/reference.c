#include "model/reference.h"

#include "checkpoint/language_model.h"
#include "model/model.h"

static pippin_status open_in_fp32(const char *path, const pippin_model_options *options, pippin_model **out,
                                  pippin_error *err) {
    PIPPIN_TRY(pippin_model_open(path, options, out, err));
    pippin_engine_detach((*out)->engine, false); /* It lives for one comparison, which is worth no copy. */
    /* Only states keep their declared type while running, and nothing has been compiled yet. */
    const pippin_graph *graph = (*out)->graph;
    for (size_t i = 0; i < graph->function_count; i++) {
        const pippin_features *states = &graph->functions[i].states;
        for (size_t j = 0; j < states->count; j++)
            if (states->items[j].dtype == PIPPIN_FP16)
                states->items[j].dtype = states->items[j].value->type.dtype = PIPPIN_FP32;
    }
    return PIPPIN_OK;
}

pippin_status pippin_reference_open(const char *path, pippin_model_options options, pippin_model **out,
                                    pippin_error *err) {
    options.size = sizeof options;
    options.math = PIPPIN_MATH_EXACT;
    return open_in_fp32(path, &options, out, err);
}

pippin_status pippin_reference_extend(pippin_model **reference, size_t tokens, pippin_error *err) {
    pippin_model *shorter = *reference;
    if (shorter->info.is_package || !shorter->info.context || shorter->info.context >= tokens) return PIPPIN_OK;
    pippin_model_options options = shorter->options;
    options.context = pippin_min(tokens, PIPPIN_MAX_CONTEXT);
    options.tokenizer = shorter->info.tokenizer_folder;
    pippin_model *longer;
    PIPPIN_TRY(open_in_fp32(shorter->info.path, &options, &longer, err));
    pippin_model_close(shorter);
    *reference = longer;
    return PIPPIN_OK;
}
