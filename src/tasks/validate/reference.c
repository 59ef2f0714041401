#include "tasks/validate/reference.h"

#include "tasks/model/model.h"

pippin_status pippin_reference_open(const char *path, int threads, const char *tokenizer, pippin_model **out,
                                    pippin_error *err) {
    pippin_model_options options = {
        .size = sizeof options, .threads = threads, .math = PIPPIN_MATH_EXACT, .tokenizer = tokenizer};
    PIPPIN_TRY(pippin_model_open(path, &options, out, err));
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
