#include "model_files.h"

#include <fnmatch.h>

#include "base/file.h"
#include "base/output.h"
#include "hub/hub.h"

enum { MAX_DEPTH = 5 }; /* Of a package's weights, from the folder around it. */

/* Results may be kept in a model's folder under any other name. */
static const char *const PARTS[] = {"*.mlpackage",
                                    "*.mlmodelc",
                                    "model*.safetensors*",
                                    "pytorch_model*.bin*",
                                    "adapter_model.*",
                                    "backbone",
                                    "[0-9]_Pooling",
                                    "[0-9]_Dense",
                                    "[0-9]_LayerNorm",
                                    "modules.json",
                                    "config_sentence_transformers.json",
                                    "decision_head.*",
                                    "MODEL_MANIFEST.json",
                                    "score_bias.json",
                                    "calibration.json",
                                    "*config.json",
                                    "tokenizer.json",
                                    "vocab.json",
                                    "merges.txt",
                                    "special_tokens_map.json",
                                    "added_tokens.json",
                                    "*chat_template*",
                                    "coreml_artifacts.json",
                                    "*.fp16",
                                    "*.ml*.zip"};

static pippin_status check_under(pippin_cli *cli, const char *path, int depth, const char *output) {
    if (!pippin_is_folder(path)) return pippin_check_not_input(output, path, cli->err);
    const char **names;
    size_t count = 0;
    if (depth < MAX_DEPTH) PIPPIN_TRY(pippin_list_folder(&cli->arena, path, &names, &count, cli->err));
    for (size_t i = 0; i < count; i++) {
        bool part = depth > 0 || pippin_hub_is_manifest(names[i]);
        for (size_t j = 0; j < PIPPIN_COUNT(PARTS); j++) part |= !fnmatch(PARTS[j], names[i], 0);
        if (part) PIPPIN_TRY(check_under(cli, pippin_cli_format(cli, "%s/%s", path, names[i]), depth + 1, output));
    }
    return PIPPIN_OK;
}

pippin_status pippin_cli_check_not_model(pippin_cli *cli, const pippin_model *model, const char *output) {
    const pippin_model_info *info = pippin_model_describe(model);
    if (!output || !pippin_is_file(strcmp(output, "-") != 0 ? output : "/dev/stdout")) return PIPPIN_OK;
    bool whole = info->is_package;
    for (size_t i = 0; !pippin_hub_is_package(info->path) && pippin_model_manifest_name(i); i++)
        whole &= !pippin_folder_has(info->path, pippin_model_manifest_name(i));
    PIPPIN_TRY(check_under(cli, info->path, whole, output));
    return info->tokenizer_folder ? check_under(cli, info->tokenizer_folder, 0, output) : PIPPIN_OK;
}
