#include "text/chat.h"

#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/encoding.h"
#include "base/file.h"
#include "text/jinja/jinja.h"
#include "text/literal.h"
#include "text/messages.h"
#include "text/side_files.h"

typedef struct {
    const char *name;
    const char *file; /* Without the folder: a server passes rendering errors on to its clients. */
    const pippin_jinja_template *program;
    pippin_status status; /* Without a program: why, for whoever asks for this one. */
    const char *problem;
} variant;

struct pippin_chat_template {
    pippin_arena arena;
    const char *folder;     /* While it is being opened. */
    pippin_buffer variants; /* Of variant; the last of a name wins. */
    pippin_buffer tokens;   /* Of pippin_jinja_variable; likewise. */
    pippin_buffer literals;
};

typedef struct {
    pippin_arena *arena;
    const char *folder;
    pippin_template_visitor *visit;
    void *context;
    size_t count;
    pippin_error *err;
} loader;

static pippin_status compile(void *context, const char *name, const char *file, const char *source, size_t size,
                             pippin_error *err) {
    pippin_chat_template *chat = context;
    variant added = {.name = name, .file = file};
    pippin_error cause;
    added.status = pippin_jinja_compile(&chat->arena, source, size, &added.program, &chat->literals, &cause);
    if (added.status != PIPPIN_OK) {
        if (added.status == PIPPIN_ERR_NOMEM || !strcmp(name, "default"))
            return pippin_fail(err, added.status, "%s/%s: chat template: %s", chat->folder, file, cause.message);
        added.problem = pippin_arena_format(&chat->arena, "%s", cause.message);
        if (!added.problem) return pippin_fail_nomem(err);
    }
    pippin_buffer_add(&chat->variants, &added, sizeof added);
    return pippin_buffer_status(&chat->variants, err);
}

static pippin_status found(loader *l, const char *name, const char *file, const char *source, size_t size) {
    l->count++;
    return l->visit(l->context, name, file, source, size, l->err);
}

static pippin_status load_template_file(loader *l, const char *name, const char *file) {
    const char *path = name && file ? pippin_arena_format(l->arena, "%s/%s", l->folder, file) : NULL;
    if (!path) return pippin_fail_nomem(l->err);
    if (!pippin_is_file(path)) return PIPPIN_OK;
    pippin_buffer source = {0};
    pippin_status status = pippin_read_text_file(path, &source, l->err);
    if (status == PIPPIN_OK && !source.size)
        status = pippin_fail(l->err, PIPPIN_ERR_FORMAT, "%s: the file is empty", path);
    if (status == PIPPIN_OK) status = found(l, name, file, source.data, source.size);
    pippin_buffer_free(&source);
    return status;
}

static pippin_status load_template_folder(loader *l, const char *name) {
    static const char extension[] = ".jinja";
    pippin_arena *arena = l->arena;
    const char *path = pippin_arena_format(arena, "%s/%s", l->folder, name), **files;
    if (!path) return pippin_fail_nomem(l->err);
    size_t count = 0;
    if (pippin_is_folder(path)) PIPPIN_TRY(pippin_list_folder(arena, path, &files, &count, l->err));
    for (size_t i = 0; i < count; i++)
        if (files[i][0] != '.' && pippin_ends_with(files[i], extension))
            PIPPIN_TRY(load_template_file(l, pippin_arena_copy(arena, files[i], strlen(files[i]) - strlen(extension)),
                                          pippin_arena_format(arena, "%s/%s", name, files[i])));
    return PIPPIN_OK;
}

static pippin_status load_named(loader *l, const char *file, const char *name, const pippin_json *source) {
    if (!name || !pippin_json_string(source))
        return pippin_fail(l->err, PIPPIN_ERR_FORMAT,
                           "%s/%s: chat_template must be a string, or a list of objects with a name and a template",
                           l->folder, file);
    return source->count ? found(l, name, file, source->text, source->count) : PIPPIN_OK;
}

static pippin_status load_from_config(loader *l, const char *file, const pippin_json *config) {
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

pippin_status pippin_chat_templates_visit(pippin_arena *arena, const char *folder, pippin_template_visitor *visit,
                                          void *context, pippin_error *err) {
    static const char *const configs[] = {"tokenizer_config.json", "chat_template.json"};
    loader l = {.arena = arena, .folder = folder, .visit = visit, .context = context, .err = err};
    PIPPIN_TRY(load_template_file(&l, "default", "chat_template.jinja"));
    PIPPIN_TRY(load_template_folder(&l, "additional_chat_templates"));
    for (size_t i = 0; i < PIPPIN_COUNT(configs) && !l.count; i++) {
        const pippin_json *config;
        PIPPIN_TRY(pippin_side_file_read(arena, folder, configs[i], &config, err));
        PIPPIN_TRY(load_from_config(&l, configs[i], config));
    }
    return PIPPIN_OK;
}

static void add_variable(pippin_buffer *variables, pippin_jinja_variable variable) {
    pippin_buffer_add(variables, &variable, sizeof variable);
}

/* Members such as "eos_token". */
static void add_tokens(pippin_chat_template *chat, const pippin_json *config) {
    for (size_t i = 0; pippin_json_is(config, PIPPIN_JSON_OBJECT) && i < config->count; i++) {
        const pippin_json_member *member = &config->members[i];
        const pippin_json *text = pippin_token_content(&member->value);
        if (!text || !pippin_ends_with(member->key, "_token")) continue;
        add_variable(&chat->tokens, (pippin_jinja_variable){.name = member->key, .value = text});
        pippin_buffer_add(&chat->literals, text->text, text->count + 1);
    }
}

static pippin_status load(pippin_chat_template *chat, const char *folder, pippin_error *err) {
    chat->folder = folder;
    pippin_side_files files;
    PIPPIN_TRY(pippin_side_files_read(&chat->arena, folder, &files, err));
    add_tokens(chat, files.config);
    add_tokens(chat, files.special_tokens);
    add_tokens(chat, pippin_json_get(files.config, "extra_special_tokens"));
    add_tokens(chat, pippin_json_get(files.config, "model_specific_special_tokens"));
    PIPPIN_TRY(pippin_chat_templates_visit(&chat->arena, folder, compile, chat, err));
    if (chat->tokens.failed || chat->literals.failed) return pippin_fail_nomem(err);
    if (chat->variants.size) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                       "%s: no chat template in chat_template.jinja or tokenizer_config.json", folder);
}

pippin_status pippin_chat_template_open(const char *folder, pippin_chat_template **out, pippin_error *err) {
    *out = NULL;
    if (!pippin_is_folder(folder)) return pippin_fail(err, PIPPIN_ERR_IO, "%s: no such folder", folder);
    pippin_chat_template *chat = calloc(1, sizeof *chat);
    if (!chat) return pippin_fail_nomem(err);
    pippin_status status = load(chat, folder, err);
    if (status == PIPPIN_OK)
        *out = chat;
    else
        pippin_chat_template_close(chat);
    return status;
}

void pippin_chat_template_close(pippin_chat_template *chat) {
    if (!chat) return;
    pippin_buffer_free(&chat->variants);
    pippin_buffer_free(&chat->tokens);
    pippin_buffer_free(&chat->literals);
    pippin_arena_free(&chat->arena);
    free(chat);
}

const pippin_buffer *pippin_chat_template_literals(const pippin_chat_template *chat) { return &chat->literals; }

static const variant *find_variant(const pippin_chat_template *chat, const char *name) {
    const variant *variants = (const variant *)chat->variants.data;
    for (size_t i = chat->variants.size / sizeof *variants; i--;)
        if (!strcmp(variants[i].name, name)) return &variants[i];
    return NULL;
}

static bool offers_tools(const pippin_chat_input *input) {
    return input->tools && input->tools->count && input->tools->variable;
}

static pippin_status choose(const pippin_chat_template *chat, const pippin_chat_input *input, const variant **out,
                            pippin_error *err) {
    const pippin_json *variables = input->variables;
    const pippin_json *asked = pippin_json_get(variables, "chat_template");
    const variant *with_tools = find_variant(chat, "tool_use");
    if (pippin_json_is_set(asked)) {
        *out = pippin_json_string(asked) ? find_variant(chat, asked->text) : NULL;
        if (!*out)
            return pippin_fail(err, PIPPIN_ERR_ARGUMENT,
                               "chat_template is not the name of one of the model's templates");
    } else {
        bool offered = offers_tools(input) || pippin_json_is_set(pippin_json_get(variables, "tools"));
        *out = with_tools && offered ? with_tools : find_variant(chat, "default");
        if (!*out)
            return pippin_fail(err, PIPPIN_ERR_ARGUMENT,
                               "no chat template is named default, so it needs %sa name in chat_template",
                               with_tools ? "tools, or " : "");
    }
    if ((*out)->program) return PIPPIN_OK;
    return pippin_fail(err, (*out)->status, "%s: chat template: %s", (*out)->file, (*out)->problem);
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

static pippin_status render(const pippin_chat_template *chat, const pippin_chat_input *input,
                            const pippin_messages *messages, pippin_buffer *text, pippin_buffer *ranges,
                            pippin_error *err) {
    const variant *chosen;
    PIPPIN_TRY(choose(chat, input, &chosen, err));

    const pippin_json prompt = {.kind = PIPPIN_JSON_BOOL, .boolean = input->add_generation_prompt};
    pippin_buffer variables = {0};
    pippin_buffer_add(&variables, chat->tokens.data, chat->tokens.size);
    add_variable(&variables, (pippin_jinja_variable){.name = "tools"});
    add_variable(&variables, (pippin_jinja_variable){.name = "documents"});
    for (size_t i = 0; pippin_json_is_set(input->variables) && i < input->variables->count; i++) {
        const pippin_json_member *member = &input->variables->members[i];
        bool foreign =
            !strcmp(member->key, "tools") || !strcmp(member->key, "xml_tools") || !strcmp(member->key, "documents");
        add_variable(&variables,
                     (pippin_jinja_variable){.name = member->key,
                                             .value = &member->value,
                                             .origin = foreign ? PIPPIN_FROM_STRANGER : PIPPIN_FROM_TEMPLATE});
    }
    if (offers_tools(input))
        add_variable(&variables, (pippin_jinja_variable){.name = input->tools->variable,
                                                         .value = input->tools->list,
                                                         .origin = PIPPIN_FROM_STRANGER});
    add_variable(&variables, (pippin_jinja_variable){.name = "messages",
                                                     .value = &messages->list,
                                                     .item_origin = pippin_message_origin,
                                                     .content_origins = messages->origins});
    add_variable(&variables, (pippin_jinja_variable){.name = "add_generation_prompt", .value = &prompt});

    pippin_jinja_input context = {.variables = (const pippin_jinja_variable *)variables.data,
                                  .variable_count = variables.size / sizeof(pippin_jinja_variable),
                                  .now = input->now};
    pippin_status status = pippin_buffer_status(&variables, err);
    if (status == PIPPIN_OK) status = pippin_jinja_render(chosen->program, &context, text, ranges, err);
    pippin_buffer_free(&variables);
    return status == PIPPIN_OK ? status : pippin_error_prefix(err, status, "%s: chat template", chosen->file);
}

/* Ends the text that was added after `begin` where its last message's content ends. A template that trims the tag's
 * space would have trimmed the content too. */
static pippin_status cut_at_tag(pippin_buffer *text, size_t begin, pippin_buffer *ranges, pippin_error *err) {
    size_t size = strlen(PIPPIN_CONTINUE_TAG), end = text->size;
    while (end >= begin + size && memcmp(text->data + end - size, PIPPIN_CONTINUE_TAG, size) != 0) end--;
    if (end < begin + size)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT,
                           "the chat template leaves out the message that is to be continued");
    bool trims = text->data[end] != ' ';
    for (end -= size; trims && end > begin && pippin_is_blank(text->data[end - 1]);) end--;
    pippin_buffer_truncate(text, end);
    while (ranges && ranges->size) {
        pippin_text_range *last = (pippin_text_range *)(ranges->data + ranges->size) - 1;
        last->end = pippin_min(last->end, end);
        if (last->begin < end) break;
        pippin_buffer_truncate(ranges, ranges->size - sizeof *last);
    }
    return PIPPIN_OK;
}

pippin_status pippin_chat_template_render(const pippin_chat_template *chat, const pippin_chat_input *input,
                                          pippin_buffer *text, pippin_buffer *ranges, pippin_error *err) {
    PIPPIN_TRY(check_input(input, err));
    pippin_arena arena = {0};
    pippin_messages messages;
    size_t begin = text->size;
    bool continued = input->continue_final_message;
    pippin_status status = pippin_messages_adapt(&arena, input->messages, input->tools, continued, &messages, err);
    if (status == PIPPIN_OK) status = render(chat, input, &messages, text, ranges, err);
    pippin_arena_free(&arena);
    return status == PIPPIN_OK && continued ? cut_at_tag(text, begin, ranges, err) : status;
}
