/* Dolphin 3.0's release for the Neural Engine: an embedding, blocks of layers and a head, all [1, channels, 1, 1]. */
#include "base/file.h"
#include "base/json.h"
#include "conventions/link.h"
#include "conventions/table.h"

#define MANIFEST "manifest.json"
#define COSINES "rope_cos.fp16"

enum { FORMAT_VERSION = 2 };

/* Other things have a file of that name too. */
static bool holds_blocks(const char *folder) {
    return pippin_folder_has(folder, COSINES) || pippin_part_exists(folder, "block_00");
}

static pippin_status list_blocks(const pippin_json *manifest, const pippin_json **out, pippin_error *err) {
    int64_t version;
    if (!pippin_json_int(pippin_json_get(manifest, "format_version"), &version) || version != FORMAT_VERSION)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "format_version is not %d", FORMAT_VERSION);
    const pippin_json *names = *out = pippin_json_get(manifest, "block_names");
    bool sound = pippin_json_is(names, PIPPIN_JSON_ARRAY) && names->count && names->count <= PIPPIN_MAX_CHUNKS;
    for (size_t i = 0; sound && i < names->count; i++) {
        sound = pippin_json_string(&names->items[i]);
        for (size_t j = 0; sound && j < i; j++) sound = strcmp(names->items[i].text, names->items[j].text) != 0;
    }
    if (sound) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "block_names must be a list of 1 to %d different names",
                       PIPPIN_MAX_CHUNKS);
}

static pippin_status link_blocks(pippin_linker *linker) {
    const char *path = pippin_arena_join(&linker->graph->arena, linker->folder, MANIFEST);
    if (!path) return pippin_fail_nomem(linker->err);
    const pippin_json *manifest, *blocks = NULL;
    PIPPIN_TRY(pippin_json_read_file(&linker->graph->arena, path, &manifest, linker->err));
    pippin_status status = list_blocks(manifest, &blocks, linker->err);
    if (status != PIPPIN_OK) return pippin_error_prefix(linker->err, status, "%s", path);
    pippin_part parts[PIPPIN_MAX_PARTS];
    PIPPIN_TRY(pippin_part_read(linker, "embedding", parts));
    for (size_t i = 0; i < blocks->count; i++)
        PIPPIN_TRY(pippin_part_read(linker, blocks->items[i].text, &parts[i + 1]));
    PIPPIN_TRY(pippin_part_read(linker, "head", &parts[blocks->count + 1]));
    return pippin_link_model(linker, parts, blocks->count + 2);
}

const pippin_convention pippin_dolphin_convention = {
    .name = "dolphin-blocks",
    .ports = {PIPPIN_LINKED_INPUTS, PIPPIN_LINKED_FIRST_SLOT,
              PIPPIN_LINKED_LOGITS, [PIPPIN_ROLE_KV] = {.name = "Cache"}},
    .blocked = -PIPPIN_FP16_MAX,
    .slots_last = true,
    .check = pippin_caches_span_mask,
    .wires = (const pippin_input_wire[]){{"inputIds", PIPPIN_GIVEN_TOKENS, true},
                                         {"hiddenStates", PIPPIN_GIVEN_HIDDEN},
                                         {"ropeCos", PIPPIN_GIVEN_COS},
                                         {"ropeSin", PIPPIN_GIVEN_SIN},
                                         {"writeMask", PIPPIN_GIVEN_WRITE_MASK},
                                         {"causalMask", PIPPIN_GIVEN_MASK},
                                         {0}},
    .hidden_output = "outputHiddenStates",
    .rotation_files = {COSINES, "rope_sin.fp16"},
    .settings = {.file = MANIFEST, .stop_ids = "eos_token_ids"},
    .manifests = {MANIFEST},
    .holds = holds_blocks,
    .link = link_blocks,
};
