#include <stdlib.h>
#if defined(__GLIBC__)
#include <malloc.h>
#endif

#include "base/file.h"
#include "base/tokenizer_file.h"
#include "text/tokenizer/fields.h"
#include "text/tokenizer/parts.h"
#include "text/tokenizer/slow_files.h"
#include "text/tokenizer/trie.h"

enum { MAX_WRAPPING_IDS = 1024 };

static pippin_status add_id(const pippin_json *value, pippin_buffer *ids, pippin_error *err) {
    int64_t id;
    if (!pippin_json_int(value, &id) || id < 0 || id > PIPPIN_MAX_TOKEN_ID)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "a token of the post-processor has no valid id");
    if (ids->size == MAX_WRAPPING_IDS * sizeof(int32_t))
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "the post-processor adds more than %d tokens", MAX_WRAPPING_IDS);
    pippin_buffer_add(ids, &(int32_t){(int32_t)id}, sizeof(int32_t));
    return pippin_buffer_status(ids, err);
}

static pippin_status read_template(pippin_tokenizer *tokenizer, const pippin_json *step, pippin_error *err) {
    const pippin_json *single = pippin_json_get(step, "single");
    size_t texts = 0;
    for (size_t i = 0; pippin_json_is(single, PIPPIN_JSON_ARRAY) && i < single->count; i++) {
        if (pippin_json_get(&single->items[i], "Sequence")) {
            texts++;
            continue;
        }
        const char *name =
            pippin_json_string(pippin_json_get(pippin_json_get(&single->items[i], "SpecialToken"), "id"));
        const pippin_json *token = name ? pippin_json_get(pippin_json_get(step, "special_tokens"), name) : NULL;
        const pippin_json *ids = pippin_json_get(token, "ids");
        if (!pippin_json_is(ids, PIPPIN_JSON_ARRAY))
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "the post-processor uses a token that it does not define");
        for (size_t j = 0; j < ids->count; j++)
            PIPPIN_TRY(add_id(&ids->items[j], texts ? &tokenizer->closing_ids : &tokenizer->opening_ids, err));
    }
    if (texts == 1) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "the post-processor's template holds the text %zu times", texts);
}

/* The id in ["<s>", 0]. */
static const pippin_json *second_item(const pippin_json *pair) {
    return pippin_json_is(pair, PIPPIN_JSON_ARRAY) && pair->count == 2 ? &pair->items[1] : NULL;
}

static pippin_status read_post_processor(void *context, const pippin_json *step, pippin_error *err) {
    pippin_tokenizer *tokenizer = context;
    if (pippin_step_is(step, "ByteLevel")) return PIPPIN_OK; /* It changes only offsets. */
    if (tokenizer->opening_ids.size || tokenizer->closing_ids.size)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "a second post-processor that adds tokens is not supported");
    if (pippin_step_is(step, "TemplateProcessing")) return read_template(tokenizer, step, err);
    if (!pippin_step_is(step, "RobertaProcessing") && !pippin_step_is(step, "BertProcessing"))
        return pippin_step_refuse(step, "post-processor", err);
    PIPPIN_TRY(add_id(second_item(pippin_json_get(step, "cls")), &tokenizer->opening_ids, err));
    return add_id(second_item(pippin_json_get(step, "sep")), &tokenizer->closing_ids, err);
}

static pippin_status read_model(pippin_tokenizer *tokenizer, const pippin_json *json, size_t added_count,
                                pippin_error *err) {
    static const pippin_tokenizer_model *const models[] = {&pippin_bpe_model, &pippin_unigram_model,
                                                           &pippin_wordpiece_model};
    const pippin_json *vocab = pippin_json_get(json, "vocab");
    const pippin_tokenizer_model *model = NULL;
    for (size_t i = 0; i < PIPPIN_COUNT(models); i++)
        if (pippin_step_is(json, models[i]->type)) model = models[i];
    if (!pippin_json_get(json, "type")) /* Older files have none. */
        model = pippin_json_get(json, "merges")            ? &pippin_bpe_model
                : pippin_json_is(vocab, PIPPIN_JSON_ARRAY) ? &pippin_unigram_model
                                                           : &pippin_wordpiece_model;
    if (!model) return pippin_step_refuse(json, "model", err);
    if (tokenizer->splitter.byte_level && model != &pippin_bpe_model)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "the model %s is not supported after ByteLevel", model->type);
    if (!pippin_json_is(vocab, model == &pippin_unigram_model ? PIPPIN_JSON_ARRAY : PIPPIN_JSON_OBJECT) ||
        !vocab->count)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "the model has no vocabulary");
    tokenizer->model = model;
    tokenizer->vocabulary.byte_level = tokenizer->splitter.byte_level;
    PIPPIN_TRY(pippin_vocabulary_read(&tokenizer->vocabulary, vocab, added_count, err));
    return model->read(&tokenizer->model_arena, &tokenizer->vocabulary, json, &tokenizer->model_state, err);
}

static pippin_status add_wrapper(pippin_tokenizer *tokenizer, const pippin_side_files *files, bool after,
                                 pippin_error *err) {
    const pippin_json *token = pippin_slow_files_wrapper(files, after);
    int32_t id = token ? pippin_tokenizer_token_id(tokenizer, token->text, token->count) : -1;
    pippin_buffer *ids = after ? &tokenizer->closing_ids : &tokenizer->opening_ids;
    if (id >= 0) pippin_buffer_add(ids, &id, sizeof id);
    return pippin_buffer_status(ids, err);
}

/* transformers' BertTokenizer sets its normaliser from the config, whatever tokenizer.json says. */
static pippin_status read_normalizer(pippin_tokenizer *tokenizer, const pippin_json *step, const pippin_json *config,
                                     pippin_error *err) {
    static const char *const keys[][2] = {{"type"},
                                          {"clean_text"},
                                          {"lowercase", "do_lower_case"},
                                          {"strip_accents", "strip_accents"},
                                          {"handle_chinese_chars", "tokenize_chinese_chars"}};
    const char *class_name = pippin_json_string(pippin_json_get(config, "tokenizer_class"));
    if (!class_name || strncmp(class_name, "BertTokenizer", strlen("BertTokenizer")) != 0 ||
        !pippin_step_is(step, "BertNormalizer"))
        return pippin_normalizer_read(&tokenizer->normalizer, step, err);
    pippin_json_member members[PIPPIN_COUNT(keys)];
    pippin_json changed = {.kind = PIPPIN_JSON_OBJECT, .members = members};
    for (size_t i = 0; i < PIPPIN_COUNT(keys); i++) {
        const pippin_json *value = keys[i][1] ? pippin_json_get(config, keys[i][1]) : pippin_json_get(step, keys[i][0]);
        if (value) members[changed.count++] = (pippin_json_member){keys[i][0], strlen(keys[i][0]), *value};
    }
    return pippin_normalizer_read(&tokenizer->normalizer, &changed, err);
}

static pippin_status read_parts(pippin_tokenizer *tokenizer, const pippin_json *root, const pippin_side_files *files,
                                pippin_arena *arena, pippin_buffer *listed, pippin_error *err) {
    const pippin_json *model = pippin_json_get(root, "model"), *added = pippin_json_get(root, "added_tokens");
    if (!pippin_json_is(model, PIPPIN_JSON_OBJECT))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "not a tokenizer: it has no \"model\"");
    if (!pippin_json_is_set(added)) added = NULL;
    if (added && added->kind != PIPPIN_JSON_ARRAY)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "\"added_tokens\" is not a list");
    PIPPIN_TRY(read_normalizer(tokenizer, pippin_json_get(root, "normalizer"), files->config, err));
    PIPPIN_TRY(pippin_splitter_read(&tokenizer->splitter, pippin_json_get(root, "pre_tokenizer"), err));
    PIPPIN_TRY(
        pippin_steps_read(pippin_json_get(root, "post_processor"), "processors", read_post_processor, tokenizer, err));
    PIPPIN_TRY(pippin_list_added_tokens(arena, added, files, listed, err));
    size_t count = listed->size / sizeof(pippin_listed_token);
    tokenizer->split_special = pippin_step_flag(files->config, "split_special_tokens", false);
    PIPPIN_TRY(read_model(tokenizer, model, count, err));
    PIPPIN_TRY(pippin_added_tokens_read(&tokenizer->added, (const void *)listed->data, count, &tokenizer->normalizer,
                                        &tokenizer->vocabulary, (int32_t)pippin_json_get(model, "vocab")->count, err));
    PIPPIN_TRY(pippin_token_decoder_read(&tokenizer->decoder, pippin_json_get(root, "decoder"), &tokenizer->vocabulary,
                                         &tokenizer->added, err));
    if (!files->defaults) return PIPPIN_OK;
    PIPPIN_TRY(add_wrapper(tokenizer, files, false, err));
    return add_wrapper(tokenizer, files, true, err);
}

static bool is_named(const char *path, const char *name) {
    const char *slash = strrchr(path, '/');
    return !strcmp(slash ? slash + 1 : path, name);
}

/* A tokenizer under another name is none that transformers saved, and stands alone. */
static pippin_status read_files(pippin_arena *arena, const char *path, const pippin_json **root,
                                pippin_side_files *files, pippin_error *err) {
    bool slow = is_named(path, "vocab.json");
    if (!slow) PIPPIN_TRY(pippin_json_read_file(arena, path, root, err));
    if (!slow && !is_named(path, "tokenizer.json")) return PIPPIN_OK;
    char *folder = pippin_path_parent(path);
    pippin_status status = folder ? pippin_side_files_read(arena, folder, files, err) : pippin_fail_nomem(err);
    if (status == PIPPIN_OK && slow) status = pippin_slow_files_read(arena, folder, files, root, err);
    free(folder);
    return status;
}

static pippin_status read_file(pippin_tokenizer *tokenizer, const char *path, pippin_error *err) {
    pippin_arena arena = {0};
    const pippin_json *root = NULL;
    pippin_side_files files = {0};
    pippin_status status = read_files(&arena, path, &root, &files, err);
    if (status == PIPPIN_OK) {
        pippin_buffer listed = {0};
        status = read_parts(tokenizer, root, &files, &arena, &listed, err);
        pippin_buffer_free(&listed);
        if (status != PIPPIN_OK) pippin_error_prepend(err, "%s%s", path, files.defaults ? " with merges.txt" : "");
    }
    pippin_arena_free(&arena);
#if defined(__GLIBC__)
    malloc_trim(0); /* The parsed file is several times the size of the tables, which pin it in the heap. */
#endif
    return status;
}

pippin_status pippin_tokenizer_open(const char *path, pippin_tokenizer **out, pippin_error *err) {
    pippin_tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    const char *name = pippin_tokenizer_file_in(path);
    char *file = pippin_is_folder(path) ? pippin_path_join(path, name ? name : "tokenizer.json") : strdup(path);
    pippin_status status = tokenizer && file ? read_file(tokenizer, file, err) : pippin_fail_nomem(err);
    free(file);
    if (status != PIPPIN_OK) pippin_tokenizer_close(tokenizer);
    *out = status == PIPPIN_OK ? tokenizer : NULL;
    return status;
}

void pippin_tokenizer_add_marks(pippin_tokenizer *tokenizer, const char *text, size_t size) {
    pippin_added_mark(&tokenizer->added, &tokenizer->vocabulary, text, size);
}

void pippin_tokenizer_close(pippin_tokenizer *tokenizer) {
    if (!tokenizer) return;
    pippin_arena_free(&tokenizer->added.arena);
    pippin_splitter_free(&tokenizer->splitter);
    pippin_normalizer_free(&tokenizer->normalizer);
    pippin_arena_free(&tokenizer->model_arena);
    pippin_token_decoder_free(&tokenizer->decoder);
    pippin_token_trie_destroy(tokenizer->trie);
    pippin_vocabulary_free(&tokenizer->vocabulary);
    pippin_buffer_free(&tokenizer->opening_ids);
    pippin_buffer_free(&tokenizer->closing_ids);
    free(tokenizer);
}
