#include "tasks/convert/host_configs.h"

#include "base/file.h"
#include "text/chat.h"
#include "text/side_files.h"

#define CLASS_KEY "tokenizer_class"

enum { MAX_EDITS = 2 };

typedef struct {
    const char *name;
    const pippin_json *old; /* NULL if there is no such file. */
    pippin_json_member edits[MAX_EDITS];
    size_t count;
} config;

static void set(config *file, const char *key, pippin_json value) {
    file->edits[file->count++] = (pippin_json_member){.key = key, .key_size = strlen(key), .value = value};
}

static void set_text(config *file, const char *key, const char *text) {
    const char *old = pippin_json_string(pippin_json_get(file->old, key));
    if (text && !(old && !strcmp(old, text)))
        set(file, key, (pippin_json){.kind = PIPPIN_JSON_STRING, .count = strlen(text), .text = text});
}

static pippin_status save(pippin_release *release, const config *file, pippin_error *err) {
    if (!file->old || !file->count) return PIPPIN_OK;
    const pippin_json edits = {.kind = PIPPIN_JSON_OBJECT, .count = file->count, .members = file->edits};
    pippin_buffer text = {0};
    pippin_json_writer json = {.out = &text, .indent = 2};
    pippin_json_begin_object(&json, NULL);
    for (const pippin_json_member *old = file->old->members; old < file->old->members + file->old->count; old++)
        if (!pippin_json_get(&edits, old->key)) pippin_json_put_value(&json, old->key, &old->value);
    for (size_t i = 0; i < file->count; i++) pippin_json_put_value(&json, file->edits[i].key, &file->edits[i].value);
    pippin_json_end_object(&json);
    pippin_buffer_add_byte(&text, '\n');
    return pippin_release_replace_text(release, file->name, &text, err);
}

typedef struct {
    pippin_arena *arena;
    const char *source;
} template_search;

/* One that stands in a config is where the hosts look, or has several names, which must all stay. */
static pippin_status keep_template(void *context, const char *name, const char *file, const char *source, size_t size,
                                   pippin_error *err) {
    template_search *search = context;
    if (strcmp(name, "default") != 0 || !strcmp(file, "tokenizer_config.json")) return PIPPIN_OK;
    search->source = pippin_arena_copy(search->arena, source, size);
    return search->source ? PIPPIN_OK : pippin_fail_nomem(err);
}

static pippin_status set_stop_ids(pippin_arena *arena, config *model, const pippin_stop_ids *stops, pippin_error *err) {
    int64_t only;
    bool given = pippin_json_int(pippin_json_get(model->old, "eos_token_id"), &only);
    if (!stops->count || (stops->count == 1 && given && only == *stops->ids)) return PIPPIN_OK;
    pippin_json *ids = pippin_arena_new(arena, pippin_json, stops->count);
    if (!ids) return pippin_fail_nomem(err);
    for (size_t i = 0; i < stops->count; i++) {
        const char *digits = pippin_arena_format(arena, "%d", stops->ids[i]);
        if (!digits) return pippin_fail_nomem(err);
        ids[i] = (pippin_json){.kind = PIPPIN_JSON_INTEGER, .count = strlen(digits), .text = digits};
    }
    set(model, "eos_token_id", (pippin_json){.kind = PIPPIN_JSON_ARRAY, .count = stops->count, .items = ids});
    return PIPPIN_OK;
}

pippin_status pippin_adapt_configs(pippin_release *release, const pippin_stop_ids *stops, pippin_error *err) {
    pippin_arena *arena = &release->stage.arena;
    config tokenizer = {.name = "tokenizer_config.json"}, model = {.name = "config.json"};
    template_search search = {.arena = arena};
    PIPPIN_TRY(pippin_side_file_read(arena, release->tokenizer, tokenizer.name, &tokenizer.old, err));
    PIPPIN_TRY(pippin_side_file_read(arena, release->stage.fresh, model.name, &model.old, err));
    PIPPIN_TRY(pippin_chat_templates_visit(arena, release->tokenizer, keep_template, &search, err));
    const char *kind = pippin_json_string(pippin_json_get(tokenizer.old, CLASS_KEY));
    /* The Python host asks for the slow class, whose files a release lacks. Every library knows this one. */
    if (pippin_folder_has(release->tokenizer, "tokenizer.json")) kind = "PreTrainedTokenizerFast";
    set_text(&tokenizer, CLASS_KEY, kind);
    set_text(&tokenizer, "chat_template", search.source);
    set_text(&model, CLASS_KEY, kind);
    PIPPIN_TRY(set_stop_ids(arena, &model, stops, err));
    PIPPIN_TRY(save(release, &tokenizer, err));
    return save(release, &model, err);
}
