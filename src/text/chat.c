#include "text/chat.h"

#include <stdlib.h>
#include <string.h>

#include "base/encoding.h"
#include "base/file.h"
#include "text/jinja/jinja.h"

typedef struct {
    const char *file; /* Its name alone: a server passes rendering errors on to its clients. */
    const pippin_jinja_template *program;
} variant;

struct pippin_chat_template {
    pippin_arena arena;
    variant usual, with_tools;
    pippin_buffer tokens; /* Of pippin_jinja_variable; the last of a name wins. */
};

typedef struct {
    pippin_chat_template *chat;
    const char *folder;
    pippin_error *err;
} loader;

/* `*path` is NULL when the folder has no such file. */
static pippin_status find_file(const loader *l, const char *name, const char **path) {
    *path = pippin_arena_format(&l->chat->arena, "%s/%s", l->folder, name);
    if (!*path) return pippin_fail_nomem(l->err);
    if (!pippin_is_file(*path)) *path = NULL;
    return PIPPIN_OK;
}

/* `*out` is NULL when the folder has no such file. */
static pippin_status read_config(const loader *l, const char *name, const pippin_json **out) {
    const char *path;
    *out = NULL;
    PIPPIN_TRY(find_file(l, name, &path));
    if (!path) return PIPPIN_OK;
    PIPPIN_TRY(pippin_json_read_file(&l->chat->arena, path, out, l->err));
    if (pippin_json_is(*out, PIPPIN_JSON_OBJECT)) return PIPPIN_OK;
    return pippin_fail(l->err, PIPPIN_ERR_FORMAT, "%s: expected a JSON object", path);
}

static pippin_status compile(const loader *l, const char *file, const char *source, size_t size, variant *out) {
    out->file = file;
    pippin_status status = pippin_jinja_compile(&l->chat->arena, source, size, &out->program, l->err);
    return status == PIPPIN_OK ? status : pippin_error_prefix(l->err, status, "%s/%s: chat template", l->folder, file);
}

static pippin_status load_template_file(const loader *l, const char *name, variant *out) {
    const char *path;
    PIPPIN_TRY(find_file(l, name, &path));
    if (!path) return PIPPIN_OK;
    pippin_buffer source = {0};
    pippin_status status = pippin_read_text_file(path, &source, l->err);
    if (status == PIPPIN_OK && !source.size)
        status = pippin_fail(l->err, PIPPIN_ERR_FORMAT, "%s: the file is empty", path);
    if (status == PIPPIN_OK) status = compile(l, name, source.data, source.size, out);
    pippin_buffer_free(&source);
    return status;
}

static pippin_status load_named(const loader *l, const char *file, const char *name, const pippin_json *source) {
    if (!name || !pippin_json_string(source))
        return pippin_fail(l->err, PIPPIN_ERR_FORMAT,
                           "%s/%s: chat_template must be a string, or a list of objects with a name and a template",
                           l->folder, file);
    variant *slot = !strcmp(name, "default")    ? &l->chat->usual
                    : !strcmp(name, "tool_use") ? &l->chat->with_tools
                                                : NULL;
    return slot && source->count ? compile(l, file, source->text, source->count, slot) : PIPPIN_OK;
}

static pippin_status load_from_config(const loader *l, const char *file, const pippin_json *config) {
    const pippin_json *entry = pippin_json_get(config, "chat_template");
    if (!pippin_json_is_set(entry)) return PIPPIN_OK;
    if (entry->kind != PIPPIN_JSON_ARRAY && entry->kind != PIPPIN_JSON_OBJECT)
        return load_named(l, file, "default", entry);
    for (size_t i = 0; i < entry->count; i++) {
        bool keyed = entry->kind == PIPPIN_JSON_OBJECT;
        const char *name =
            keyed ? entry->members[i].key : pippin_json_string(pippin_json_get(&entry->items[i], "name"));
        PIPPIN_TRY(load_named(l, file, name,
                              keyed ? &entry->members[i].value : pippin_json_get(&entry->items[i], "template")));
    }
    return PIPPIN_OK;
}

static void add_variable(pippin_buffer *variables, const char *name, const pippin_json *value, bool marked) {
    pippin_buffer_add(variables, &(pippin_jinja_variable){name, value, marked}, sizeof(pippin_jinja_variable));
}

/* Members such as "eos_token", whose text stands alone or as the "content" of an object. */
static void add_tokens(pippin_buffer *tokens, const pippin_json *config) {
    for (size_t i = 0; pippin_json_is(config, PIPPIN_JSON_OBJECT) && i < config->count; i++) {
        const pippin_json_member *member = &config->members[i];
        const pippin_json *text =
            pippin_json_string(&member->value) ? &member->value : pippin_json_get(&member->value, "content");
        if (pippin_ends_with(member->key, "_token") && pippin_json_string(text))
            add_variable(tokens, member->key, text, false);
    }
}

static pippin_status load_tokens(const loader *l, const pippin_json *config) {
    /* The older file overrides the config, but transformers reads it only beside a config of the older kind. */
    const pippin_json *map = NULL;
    if (!pippin_json_get(config, "added_tokens_decoder")) PIPPIN_TRY(read_config(l, "special_tokens_map.json", &map));
    add_tokens(&l->chat->tokens, config);
    add_tokens(&l->chat->tokens, map);
    add_tokens(&l->chat->tokens, pippin_json_get(config, "extra_special_tokens"));
    add_tokens(&l->chat->tokens, pippin_json_get(config, "model_specific_special_tokens"));
    return pippin_buffer_status(&l->chat->tokens, l->err);
}

static bool has_template(const pippin_chat_template *chat) { return chat->usual.program || chat->with_tools.program; }

static pippin_status load(const loader *l) {
    const pippin_json *config;
    PIPPIN_TRY(read_config(l, "tokenizer_config.json", &config));
    PIPPIN_TRY(load_tokens(l, config));
    PIPPIN_TRY(load_template_file(l, "chat_template.jinja", &l->chat->usual));
    PIPPIN_TRY(load_template_file(l, "additional_chat_templates/tool_use.jinja", &l->chat->with_tools));
    if (!has_template(l->chat)) PIPPIN_TRY(load_from_config(l, "tokenizer_config.json", config));
    if (!has_template(l->chat)) {
        PIPPIN_TRY(read_config(l, "chat_template.json", &config));
        PIPPIN_TRY(load_from_config(l, "chat_template.json", config));
    }
    if (has_template(l->chat)) return PIPPIN_OK;
    return pippin_fail(l->err, PIPPIN_ERR_UNSUPPORTED,
                       "%s: no chat template in chat_template.jinja or tokenizer_config.json", l->folder);
}

pippin_status pippin_chat_template_open(const char *folder, pippin_chat_template **out, pippin_error *err) {
    *out = NULL;
    if (!pippin_is_folder(folder)) return pippin_fail(err, PIPPIN_ERR_IO, "%s: no such folder", folder);
    pippin_chat_template *chat = calloc(1, sizeof *chat);
    if (!chat) return pippin_fail_nomem(err);
    pippin_status status = load(&(loader){chat, folder, err});
    if (status == PIPPIN_OK)
        *out = chat;
    else
        pippin_chat_template_close(chat);
    return status;
}

void pippin_chat_template_close(pippin_chat_template *chat) {
    if (!chat) return;
    pippin_buffer_free(&chat->tokens);
    pippin_arena_free(&chat->arena);
    free(chat);
}

const char *pippin_chat_template_token(const pippin_chat_template *chat, const char *name) {
    const pippin_jinja_variable *tokens = (const pippin_jinja_variable *)chat->tokens.data;
    for (size_t i = chat->tokens.size / sizeof *tokens; i--;)
        if (!strcmp(tokens[i].name, name)) return tokens[i].value->text;
    return NULL;
}

static pippin_status check_input(const pippin_chat_input *input, pippin_error *err) {
    if (!pippin_json_is(input->messages, PIPPIN_JSON_ARRAY) || !input->messages->count)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "messages must be an array of at least one message");
    for (size_t i = 0; i < input->messages->count; i++)
        if (input->messages->items[i].kind != PIPPIN_JSON_OBJECT)
            return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "messages[%zu] must be an object", i);
    if (pippin_json_is_set(input->variables) && input->variables->kind != PIPPIN_JSON_OBJECT)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the template's variables must be an object");
    return PIPPIN_OK;
}

pippin_status pippin_chat_template_render(const pippin_chat_template *chat, const pippin_chat_input *input,
                                          pippin_buffer *text, pippin_buffer *ranges, pippin_error *err) {
    PIPPIN_TRY(check_input(input, err));
    bool tools = pippin_json_is_set(pippin_json_get(input->variables, "tools"));
    const variant *chosen = tools && chat->with_tools.program ? &chat->with_tools : &chat->usual;
    if (!chosen->program)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "%s: the only chat template needs tools", chat->with_tools.file);

    const pippin_json prompt = {.kind = PIPPIN_JSON_BOOL, .boolean = input->add_generation_prompt};
    pippin_buffer variables = {0};
    pippin_buffer_add(&variables, chat->tokens.data, chat->tokens.size);
    add_variable(&variables, "tools", NULL, false);
    add_variable(&variables, "documents", NULL, false);
    for (size_t i = 0; pippin_json_is_set(input->variables) && i < input->variables->count; i++) {
        const pippin_json_member *member = &input->variables->members[i];
        add_variable(&variables, member->key, &member->value,
                     !strcmp(member->key, "tools") || !strcmp(member->key, "documents"));
    }
    add_variable(&variables, "messages", input->messages, true);
    add_variable(&variables, "add_generation_prompt", &prompt, false);

    pippin_jinja_input context = {(const pippin_jinja_variable *)variables.data,
                                  variables.size / sizeof(pippin_jinja_variable), input->now};
    pippin_status status = pippin_buffer_status(&variables, err);
    if (status == PIPPIN_OK) status = pippin_jinja_render(chosen->program, &context, text, ranges, err);
    pippin_buffer_free(&variables);
    return status == PIPPIN_OK ? status : pippin_error_prefix(err, status, "%s: chat template", chosen->file);
}
