#include "model.h"

#include <string.h>

pippin_status pippin_cli_locate(pippin_cli *cli, const char *name, pippin_hub_want want, const char **path) {
    pippin_hub_result found;
    if (!name) return PIPPIN_OK;
    PIPPIN_TRY(pippin_hub_locate(cli, &(pippin_hub_request){.name = name, .want = want}, &found));
    *path = found.path;
    return PIPPIN_OK;
}

pippin_status pippin_cli_open_model(pippin_cli *cli, const char *name, const pippin_cli_model_options *options,
                                    pippin_model **out) {
    *out = NULL;
    if (options->draft_block && (!options->draft || !strcmp(options->draft, "none")))
        pippin_cli_wrong_usage(cli, "--draft-block needs --draft");
    pippin_hub_request request = {
        .name = name, .package = options->package, .base = options->base, .want = options->want};
    pippin_hub_result model;
    PIPPIN_TRY(pippin_hub_locate(cli, &request, &model));
    pippin_model_options opening = {
        .size = sizeof opening,
        .threads = (int)options->threads,
        .math = options->math,
        .quantize = options->quantize,
        .no_passes = options->no_passes,
        .context = (size_t)options->context,
        .tokenizer = model.tokenizer,
        .base = model.base,
        .function = options->function,
        .draft = !options->draft && options->drafts_by_default ? "auto" : options->draft,
        .draft_block = (size_t)options->draft_block,
        .draft_quantize = options->draft_quantize,
        .draft_vocabulary = (size_t)options->draft_vocabulary,
        .kv_cache = options->kv_cache,
        .device = options->device,
    };
    if (options->draft && pippin_draft_is_path(options->draft))
        PIPPIN_TRY(pippin_cli_locate(cli, options->draft, PIPPIN_WANT_MODEL, &opening.draft));
    PIPPIN_TRY(pippin_cli_locate(cli, options->tokenizer, PIPPIN_WANT_TOKENIZER, &opening.tokenizer));
    if (options->random_weights) return pippin_bench_open_random(model.path, &opening, out, cli->err);
    PIPPIN_TRY(pippin_cli_locate(cli, options->source, PIPPIN_WANT_CHECKPOINT, &opening.source));
    return pippin_model_open(model.path, &opening, out, cli->err);
}

/* The name comes from a stranger's file, so it is never taken for a path. */
static pippin_status fetch_named_tokenizer(pippin_cli *cli, pippin_model *model) {
    const pippin_model_info *info = pippin_model_describe(model);
    if (info->tokenizer_folder || !info->tokenizer_name) return PIPPIN_OK;
    pippin_hub_request request = {.name = info->tokenizer_name, .want = PIPPIN_WANT_TOKENIZER};
    pippin_hub_result found;
    pippin_status status = pippin_hub_pull(cli, &request, &found);
    if (status == PIPPIN_OK) return pippin_model_set_tokenizer(model, found.path, cli->err);
    return pippin_error_prefix(cli->err, status, "%s has no tokenizer.json beside it (see --tokenizer), and names",
                               info->path);
}

pippin_status pippin_cli_open_text_model(pippin_cli *cli, const char *name, const pippin_cli_model_options *options,
                                         pippin_model **out) {
    PIPPIN_TRY(pippin_cli_open_model(cli, name, options, out));
    pippin_status status = fetch_named_tokenizer(cli, *out);
    if (status != PIPPIN_OK) {
        pippin_model_close(*out);
        *out = NULL;
    }
    return status;
}

void pippin_cli_close_model(pippin_model *model) {
    const char *op, *label = model ? pippin_model_overflow(model, &op) : NULL;
    if (label) pippin_cli_note("%s %s was the first operation to overflow fp16", op, label);
    pippin_model_close(model);
}
