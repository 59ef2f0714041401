/* Choosing a model's drafter. */
#include "drafters/dflash.h"

pippin_status pippin_drafter_open(const pippin_draft_target *target, pippin_drafter **out, pippin_error *err) {
    const pippin_model_options *options = target->options;
    if (options->draft_block > PIPPIN_MAX_DRAFT_BLOCK)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "a draft block of %zu was asked for; the limit is %d",
                           options->draft_block, PIPPIN_MAX_DRAFT_BLOCK);
    if (!options->draft)
        return options->draft_block ? pippin_fail(err, PIPPIN_ERR_ARGUMENT, "a draft block needs a drafter")
                                    : PIPPIN_OK;
    if (strcmp(options->draft, "lookup") != 0) return pippin_dflash_open(target, out, err);
    *out = pippin_arena_new(target->arena, pippin_drafter, 1);
    if (!*out) return pippin_fail_nomem(err);
    **out = (pippin_drafter){.kind = &pippin_lookup_kind,
                             .block = options->draft_block ? options->draft_block : PIPPIN_MAX_DRAFT_BLOCK,
                             .fixed = options->draft_block};
    return PIPPIN_OK;
}
