/* Choosing a model's drafter. */
#include "tasks/speculate/dflash.h"

pippin_status pippin_drafter_open(pippin_model *target, pippin_error *err) {
    const pippin_model_options *options = &target->options;
    if (options->draft_block > PIPPIN_MAX_DRAFT_BLOCK)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "a draft block of %zu was asked for; the limit is %d",
                           options->draft_block, PIPPIN_MAX_DRAFT_BLOCK);
    if (!options->draft)
        return options->draft_block ? pippin_fail(err, PIPPIN_ERR_ARGUMENT, "a draft block needs a drafter")
                                    : PIPPIN_OK;
    if (strcmp(options->draft, "lookup") != 0) return pippin_dflash_open(target, err);
    target->drafter = pippin_arena_new(&target->arena, pippin_drafter, 1);
    if (!target->drafter) return pippin_fail_nomem(err);
    *target->drafter = (pippin_drafter){&pippin_lookup_kind, PIPPIN_MAX_DRAFT_BLOCK};
    return PIPPIN_OK;
}
