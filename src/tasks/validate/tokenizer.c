/* A release's tokenizer and chat templates against its source's. The other checks give both models the same ids, so
 * they cannot see a prompt go wrong. */
#include "base/file.h"
#include "base/tokenizer_file.h"
#include "base/utf8.h"
#include "checkpoint/adapter.h"
#include "model/locate.h"
#include "pippin/decide.h"
#include "tasks/validate/validation.h"
#include "text/chat.h"

typedef struct {
    const char *name, *text;
} chat_template;

/* The source or the release. */
typedef struct {
    pippin_arena *arena;
    const char *folder;
    pippin_chat *chat;
    pippin_buffer templates; /* Of chat_template. */
    int32_t *ids;
    size_t id_count;
    pippin_prompt *prompt;
} side;

typedef struct {
    pippin_validation *v;
    side source, own;
    pippin_buffer text;
} comparison;

static size_t template_count(const side *s) { return s->templates.size / sizeof(chat_template); }

static const chat_template *template_at(const side *s, size_t index) {
    return (const chat_template *)(const void *)s->templates.data + index;
}

static const char *find_template(const side *s, const char *name) {
    for (size_t i = 0; i < template_count(s); i++)
        if (!strcmp(template_at(s, i)->name, name)) return template_at(s, i)->text;
    return NULL;
}

static pippin_status add_template(void *context, const char *name, const char *file, const char *source, size_t size,
                                  pippin_error *err) {
    (void)file;
    side *s = context;
    chat_template added = {.name = name, .text = pippin_arena_copy(s->arena, source, size)};
    pippin_buffer_add(&s->templates, &added, sizeof added);
    return added.text ? pippin_buffer_status(&s->templates, err) : pippin_fail_nomem(err);
}

/* All of them, also those that pippin never renders. */
static pippin_status compare_templates(comparison *work, pippin_error *err) {
    side *source = &work->source, *own = &work->own;
    PIPPIN_TRY(pippin_chat_templates_visit(source->arena, source->folder, add_template, source, err));
    if (!template_count(source)) return PIPPIN_OK;
    PIPPIN_TRY(pippin_chat_templates_visit(own->arena, own->folder, add_template, own, err));
    for (size_t i = 0; i < template_count(source); i++) {
        const chat_template *wanted = template_at(source, i);
        const char *found = find_template(own, wanted->name);
        if (!found || strcmp(found, wanted->text) != 0)
            pippin_check_fault(work->v, "the chat template '%s' is %s", wanted->name,
                               found ? "not the source's" : "missing");
    }
    for (size_t i = 0; i < template_count(own); i++)
        if (!find_template(source, template_at(own, i)->name))
            pippin_check_fault(work->v, "the source has no chat template '%s'", template_at(own, i)->name);
    return PIPPIN_OK;
}

static bool same_token(const pippin_tokenizer *a, const pippin_tokenizer *b, int32_t id) {
    size_t size, other_size;
    const char *bytes = pippin_tokenizer_token_bytes(a, id, &size),
               *other = pippin_tokenizer_token_bytes(b, id, &other_size);
    return size == other_size && (!size || !memcmp(bytes, other, size)) &&
           pippin_tokenizer_is_special(a, id) == pippin_tokenizer_is_special(b, id);
}

static bool same_ids(const int32_t *a, size_t count, const int32_t *b, size_t other_count) {
    return count == other_count && (!count || !memcmp(a, b, count * sizeof *a));
}

static pippin_status encode(side *s, const pippin_buffer *text, pippin_error *err) {
    return pippin_tokenizer_encode(pippin_chat_tokenizer(s->chat), pippin_buffer_text(text), text->size,
                                   PIPPIN_ENCODE_PARSE_SPECIAL | PIPPIN_ENCODE_ADD_SPECIAL, &s->ids, &s->id_count, err);
}

/* By what they do, since each version of `tokenizers` spells the file differently. A text of every token, each
 * joined to both neighbours, tries the merges and the steps around them. */
static pippin_status compare_tokenizers(comparison *work, pippin_error *err) {
    side *source = &work->source, *own = &work->own;
    PIPPIN_TRY(pippin_chat_open(source->folder, &source->chat, err));
    PIPPIN_TRY(pippin_chat_open(own->folder, &own->chat, err));
    const pippin_tokenizer *wanted = pippin_chat_tokenizer(source->chat), *found = pippin_chat_tokenizer(own->chat);
    int32_t count = (int32_t)pippin_max(pippin_tokenizer_vocab_size(wanted), pippin_tokenizer_vocab_size(found));
    for (int32_t id = 0; id < count; id++) {
        if (!same_token(wanted, found, id))
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "token %d is not the source's", id);
        size_t size;
        const char *bytes = pippin_tokenizer_token_bytes(wanted, id, &size);
        if (!size || pippin_utf8_valid_prefix(bytes, size) != size) continue;
        pippin_buffer_add(&work->text, bytes, size);
        pippin_buffer_add_byte(&work->text, '\n');
        pippin_buffer_add(&work->text, bytes, size);
    }
    PIPPIN_TRY(pippin_buffer_status(&work->text, err));
    PIPPIN_TRY(encode(source, &work->text, err));
    PIPPIN_TRY(encode(own, &work->text, err));
    if (same_ids(source->ids, source->id_count, own->ids, own->id_count)) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "the tokenizer has the source's tokens, but cuts text into others");
}

/* Templates also read variables such as bos_token, from the tokenizer's side files. */
static pippin_status compare_prompts(comparison *work, pippin_error *err) {
    static const char messages[] =
        "[{\"role\":\"user\",\"content\":\"Hi\"},{\"role\":\"assistant\",\"content\":\"Hello\"},"
        "{\"role\":\"user\",\"content\":\"Bye\"}]";
    side *source = &work->source, *own = &work->own;
    pippin_chat_options options = {.size = sizeof options, .time = 1};
    pippin_status status = pippin_chat_encode(source->chat, messages, strlen(messages), &options, &source->prompt, err);
    if (status != PIPPIN_OK) return pippin_ends_validation(status) ? status : PIPPIN_OK; /* No fault of the release. */
    PIPPIN_TRY(pippin_chat_encode(own->chat, messages, strlen(messages), &options, &own->prompt, err));
    if (same_ids(source->prompt->ids, source->prompt->count, own->prompt->ids, own->prompt->count)) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT,
                       "a conversation gives another prompt: see the special tokens in tokenizer_config.json");
}

static pippin_status compare(comparison *work, pippin_error *err) {
    static const char config[] = "tokenizer_config.json";
    pippin_validation *v = work->v;
    const char *file = pippin_tokenizer_file_in(work->source.folder);
    if (file && !pippin_tokenizer_file_in(work->own.folder))
        pippin_check_fault(v, "%s is missing", strcmp(file, "vocab.json") != 0 ? file : "vocab.json or merges.txt");
    if (pippin_folder_has(work->source.folder, config) && !pippin_folder_has(work->own.folder, config))
        pippin_check_fault(v, "%s is missing", config);
    if (!pippin_model_is_decision(v->model)) PIPPIN_TRY(compare_templates(work, err));
    if (v->fault_count) return PIPPIN_OK;
    if (!file) return pippin_check_skip(v, "the source has no tokenizer.json");
    PIPPIN_TRY(compare_tokenizers(work, err));
    size_t templates = template_count(&work->source);
    if (templates) PIPPIN_TRY(compare_prompts(work, err));
    pippin_check_note(v, "the tokenizer and %zu chat template%s are the source's", templates,
                      templates == 1 ? "" : "s");
    return PIPPIN_OK;
}

static bool is_release(const pippin_release_validation *release) {
    static const char *const signs[] = {PIPPIN_INVENTORY_NAME, "config.json", "tokenizer_config.json"};
    for (size_t i = 0; i < PIPPIN_COUNT(signs); i++)
        if (pippin_folder_has(release->folder, signs[i])) return true;
    return release->whole_folder;
}

static void close_side(side *s) {
    pippin_prompt_free(s->prompt);
    pippin_free(s->ids);
    pippin_buffer_free(&s->templates);
    pippin_chat_close(s->chat);
}

pippin_status pippin_check_tokenizer(pippin_validation *v, pippin_error *err) {
    comparison work = {.v = v,
                       .source.arena = v->arena,
                       .own.arena = v->arena,
                       .source.folder = pippin_locate_companions(v->arena, v->release->source->info.path),
                       .own.folder = pippin_locate_companions(v->arena, v->path)};
    if (!work.source.folder || !work.own.folder) return pippin_fail_nomem(err);
    work.source.folder = pippin_adapter_tokenizer_folder(work.source.folder, v->release->source->options.base);
    if (!pippin_tokenizer_file_in(work.own.folder)) {
        if (!v->options->tokenizer && !is_release(v->release))
            return pippin_check_skip(v, "it is a package alone, with no release around it");
        work.own.folder = v->options->tokenizer ? v->model->companions : v->release->folder;
    }
    pippin_status status = compare(&work, err);
    close_side(&work.source);
    close_side(&work.own);
    pippin_buffer_free(&work.text);
    return status;
}
