#include "tasks/convert/companions.h"

#include <fnmatch.h>

#include "base/file.h"
#include "checkpoint/decision_config.h"

#define NAMED_TEMPLATES "additional_chat_templates"

/* Patterns, without regard to case. */
static const pippin_companion KNOWN[] = {
    {"tokenizer.json", PIPPIN_COMPANION_TOKENIZER},
    {"tokenizer_config.json", PIPPIN_COMPANION_TOKENIZER},
    {"special_tokens_map.json", PIPPIN_COMPANION_TOKENIZER},
    {"added_tokens.json", PIPPIN_COMPANION_TOKENIZER},
    {"chat_template.jinja", PIPPIN_COMPANION_TOKENIZER},
    {"chat_template.json", PIPPIN_COMPANION_TOKENIZER},
    {NAMED_TEMPLATES "/*.jinja", PIPPIN_COMPANION_TOKENIZER},
    {"config.json", PIPPIN_COMPANION_GENERATION},
    {"generation_config.json", PIPPIN_COMPANION_GENERATION},
    {PIPPIN_DECISION_CONFIG, PIPPIN_COMPANION_DECISION},
    {PIPPIN_DECISION_RELEASE_CONFIG, PIPPIN_COMPANION_DECISION},
    {PIPPIN_DECISION_SCORE_BIAS, PIPPIN_COMPANION_DECISION},
    {"vocab.json", PIPPIN_COMPANION_TOKENIZER},
    {"merges.txt", PIPPIN_COMPANION_TOKENIZER},
    {"tokenizer.model", PIPPIN_COMPANION_INERT}, /* Others read it where there is no tokenizer.json. */
};
static const char *const LICENSES[] = {"*licen[cs]e*", "notice*", "copying*", "*use?policy*"};

static bool matches(const char *pattern, const char *name) {
    return !fnmatch(pattern, name, FNM_CASEFOLD | FNM_PERIOD | FNM_PATHNAME);
}

bool pippin_is_license_file(const char *name) {
    for (size_t i = 0; i < PIPPIN_COUNT(LICENSES); i++)
        if (matches(LICENSES[i], name)) return true;
    return false;
}

static bool is_superseded(const char *folder, const char *name) {
    return (!strcmp(name, "vocab.json") || !strcmp(name, "merges.txt")) && pippin_folder_has(folder, "tokenizer.json");
}

static pippin_status collect(pippin_arena *arena, const char *folder, const char *prefix, pippin_buffer *found,
                             pippin_error *err) {
    const char *inner = pippin_arena_format(arena, "%s/%s", folder, prefix), **names;
    if (!inner) return pippin_fail_nomem(err);
    size_t count = 0;
    if (pippin_is_folder(inner)) PIPPIN_TRY(pippin_list_folder(arena, inner, &names, &count, err));
    for (size_t i = 0; i < count; i++) {
        const char *path = pippin_arena_format(arena, "%s%s", inner, names[i]);
        if (!path) return pippin_fail_nomem(err);
        pippin_companion companion = {.name = path + strlen(folder) + 1};
        for (size_t j = 0; j < PIPPIN_COUNT(KNOWN) && !companion.kind; j++)
            if (matches(KNOWN[j].name, companion.name)) companion.kind = KNOWN[j].kind;
        if (is_superseded(folder, companion.name) || pippin_is_license_file(companion.name))
            companion.kind = PIPPIN_COMPANION_INERT;
        if (companion.kind && !pippin_is_folder(path)) pippin_buffer_add(found, &companion, sizeof companion);
    }
    return PIPPIN_OK;
}

pippin_status pippin_companions_list(pippin_arena *arena, const char *folder, const pippin_companion **out,
                                     pippin_error *err) {
    pippin_buffer found = {0};
    pippin_status status = collect(arena, folder, "", &found, err);
    if (status == PIPPIN_OK) status = collect(arena, folder, NAMED_TEMPLATES "/", &found, err);
    pippin_buffer_add(&found, &(pippin_companion){0}, sizeof **out);
    *out = found.failed ? NULL : pippin_arena_copy(arena, found.data, found.size);
    pippin_buffer_free(&found);
    PIPPIN_TRY(status);
    return *out ? PIPPIN_OK : pippin_fail_nomem(err);
}
