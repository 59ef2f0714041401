#include "model.h"

#include <string.h>

static pippin_status locate(pippin_cli *cli, const char *name, const pippin_cli_model_options *given, const char **path,
                            pippin_model_options *options) {
    if (given->draft_block && !given->draft) pippin_cli_wrong_usage(cli, "--draft-block needs --draft");
    pippin_hub_request request = {name, .package = given->package, .want = given->want};
    pippin_hub_result found;
    PIPPIN_TRY(pippin_hub_locate(cli, &request, &found));
    *path = found.path;
    *options = (pippin_model_options){
        .size = sizeof *options,
        .threads = (int)given->threads,
        .math = given->math,
        .quantize = given->quantize,
        .no_passes = given->no_passes,
        .context = (size_t)given->context,
        .tokenizer = found.tokenizer,
        .function = given->function,
        .draft = given->draft,
        .draft_block = (size_t)given->draft_block,
    };
    if (given->draft && strcmp(given->draft, "lookup") != 0) {
        PIPPIN_TRY(pippin_hub_locate(cli, &(pippin_hub_request){given->draft, .want = PIPPIN_WANT_EVERYTHING}, &found));
        options->draft = found.folder;
    }
    if (!given->tokenizer) return PIPPIN_OK;
    PIPPIN_TRY(pippin_hub_locate(cli, &(pippin_hub_request){given->tokenizer, .want = PIPPIN_WANT_TOKENIZER}, &found));
    options->tokenizer = found.folder;
    return PIPPIN_OK;
}

pippin_status pippin_cli_open_model(pippin_cli *cli, const char *name, const pippin_cli_model_options *options,
                                    pippin_model **out) {
    const char *path;
    pippin_model_options opening;
    *out = NULL;
    PIPPIN_TRY(locate(cli, name, options, &path, &opening));
    return pippin_model_open(path, &opening, out, cli->err);
}

pippin_status pippin_cli_open_text_model(pippin_cli *cli, const char *name, const pippin_cli_model_options *options,
                                         pippin_model **out) {
    const char *path;
    pippin_model_options opening;
    *out = NULL;
    PIPPIN_TRY(locate(cli, name, options, &path, &opening));
    PIPPIN_TRY(pippin_model_open(path, &opening, out, cli->err));
    const pippin_model_info *info = pippin_model_describe(*out);
    if (opening.tokenizer || info->tokenizer_folder || !info->tokenizer_name) return PIPPIN_OK;

    pippin_hub_request request = {pippin_cli_format(cli, "%s", info->tokenizer_name), .want = PIPPIN_WANT_TOKENIZER};
    pippin_model_close(*out);
    *out = NULL;
    pippin_hub_result found;
    pippin_status status = pippin_hub_pull(cli, &request, &found);
    if (status != PIPPIN_OK)
        return pippin_error_prefix(cli->err, status, "%s has no tokenizer.json beside it (see --tokenizer), and names",
                                   path);
    opening.tokenizer = found.folder;
    return pippin_model_open(path, &opening, out, cli->err);
}

void pippin_cli_close_model(pippin_model *model) {
    const char *op, *label = model ? pippin_model_overflow(model, &op) : NULL;
    if (label) pippin_cli_note("%s %s was the first operation to overflow fp16", op, label);
    pippin_model_close(model);
}
