/* The options that say how to open a MODEL, and the opening. */
#ifndef PIPPIN_CLI_MODEL_H
#define PIPPIN_CLI_MODEL_H

#include "base/pool.h"
#include "hub/hub.h"

/* Zero is the default of each. */
typedef struct {
    int64_t threads, context, draft_block, draft_vocabulary;
    int math, quantize, kv_cache, draft_quantize;
    const char *tokenizer, *function, *package, *draft, *source, *base, *device;
    bool no_passes, random_weights;
    bool drafts_by_default;
    pippin_hub_want want;
} pippin_cli_model_options;

/* Rows for a command's table of options; `to` points at a pippin_cli_model_options. */
// clang-format off
#define PIPPIN_CLI_PACKAGE_OPTION(to) \
    {"package", "NAME", "Which of several packages: its name, or a part of it", .text = &(to)->package}
#define PIPPIN_CLI_BASE_OPTION(to) \
    {"base", "MODEL", "The base of a LoRA adapter (default: the one that it names)", .text = &(to)->base}
#define PIPPIN_CLI_TOKENIZER_OPTION(to) \
    {"tokenizer", "DIR", "The tokenizer's folder or hub name (default: beside the model)", .text = &(to)->tokenizer}
#define PIPPIN_CLI_SOURCE_OPTION(to) \
    {"source", "MODEL", "The checkpoint behind a package that lacks its embedding, rotation or tokenizer", \
     .text = &(to)->source}
#define PIPPIN_CLI_DRAFT_OPTIONS(to, usual) \
    {"draft", "DRAFTER|auto|none|lookup|mtp", \
     "Decode faster, to the same tokens; DRAFTER may be a small model (default: " usual ")", .text = &(to)->draft}, \
    {"draft-quantize", "auto|int4|int8|none", "Compress the drafter (default: int4; small matrices int8)", \
     .choice = &(to)->draft_quantize}, \
    {"draft-vocabulary", "N", "The ids that a drafter's head starts with (default: an eighth)", \
     .integer = &(to)->draft_vocabulary, .min = 1, .max = INT32_MAX}, \
    {"draft-block", "N", "Rows in a verifying pass (default: adapts, down to no drafting)", \
     .integer = &(to)->draft_block, .min = 1, .max = PIPPIN_MAX_DRAFT_BLOCK}
#define PIPPIN_CLI_MODEL_OPTIONS(to) \
    PIPPIN_CLI_PACKAGE_OPTION(to), \
    PIPPIN_CLI_SOURCE_OPTION(to), \
    PIPPIN_CLI_BASE_OPTION(to), \
    {"function", "NAME", "Which of the package's functions (default: its own default)", .text = &(to)->function}, \
    {"device", "NAME|cpu|vulkan", "Where to compute: one that `pippin devices` lists (default: cpu)", \
     .text = &(to)->device}, \
    {"threads", "N", "Threads (default: one per usable core)", .integer = &(to)->threads, .max = PIPPIN_MAX_THREADS}, \
    {"math", "fast|exact|fp16", "The arithmetic (default: fast)", .choice = &(to)->math}, \
    {"quantize", "none|fp16|int8|int4|lut4", "Compress a checkpoint while loading it", .choice = &(to)->quantize}, \
    {"kv-cache", "default|int8", "int8 nearly halves a checkpoint's KV cache", .choice = &(to)->kv_cache}, \
    {"context", "N", "Tokens in a session (default: the model's; a checkpoint's up to 8192)", \
     .integer = &(to)->context, .min = 1, .max = INT32_MAX}, \
    {"no-passes", NULL, "Run the plain ops, with every optimisation off", .flag = &(to)->no_passes}
// clang-format on

/* `name` is a path or a hub name. The caller closes `*out`. */
pippin_status pippin_cli_open_model(pippin_cli *cli, const char *name, const pippin_cli_model_options *options,
                                    pippin_model **out);
/* The same for commands that need text: a package without a tokenizer gets the one that its metadata names. */
pippin_status pippin_cli_open_text_model(pippin_cli *cli, const char *name, const pippin_cli_model_options *options,
                                         pippin_model **out);
/* Closes a model that has computed, and names the first op that overflowed under --math fp16. Accepts NULL. */
void pippin_cli_close_model(pippin_model *model);
/* Sets `*path` to the files of a path or hub name, unless `name` is NULL. */
pippin_status pippin_cli_locate(pippin_cli *cli, const char *name, pippin_hub_want want, const char **path);

#endif
