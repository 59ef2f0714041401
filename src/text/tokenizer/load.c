#include <stdlib.h>
#if defined(__GLIBC__)
#include <malloc.h>
#endif

#include "base/file.h"
#include "text/tokenizer/fields.h"
#include "text/tokenizer/parts.h"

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

static pippin_status check_decoder(void *context, const pippin_json *step, pippin_error *err) {
    (void)context;
    return pippin_step_is(step, "ByteLevel") ? PIPPIN_OK : pippin_step_refuse(step, "decoder", err);
}

static pippin_status read_parts(pippin_tokenizer *tokenizer, const pippin_json *root, const pippin_side_files *files,
                                pippin_arena *arena, pippin_buffer *listed, pippin_error *err) {
    const pippin_json *model = pippin_json_get(root, "model"), *added = pippin_json_get(root, "added_tokens");
    if (!pippin_json_is(model, PIPPIN_JSON_OBJECT))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "not a tokenizer: it has no \"model\"");
    if (pippin_json_get(model, "type") && !pippin_step_is(model, "BPE")) return pippin_step_refuse(model, "model", err);
    if (!pippin_json_is_set(added)) added = NULL;
    if (added && added->kind != PIPPIN_JSON_ARRAY)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "\"added_tokens\" is not a list");
    PIPPIN_TRY(pippin_normalizer_read(&tokenizer->normalizer, pippin_json_get(root, "normalizer"), err));
    PIPPIN_TRY(pippin_splitter_read(&tokenizer->splitter, pippin_json_get(root, "pre_tokenizer"), err));
    PIPPIN_TRY(pippin_steps_read(pippin_json_get(root, "decoder"), "decoders", check_decoder, NULL, err));
    PIPPIN_TRY(
        pippin_steps_read(pippin_json_get(root, "post_processor"), "processors", read_post_processor, tokenizer, err));
    const pippin_json *vocab = pippin_json_get(model, "vocab");
    PIPPIN_TRY(pippin_list_added_tokens(arena, added, files, listed, err));
    size_t count = listed->size / sizeof(pippin_listed_token);
    tokenizer->split_special = pippin_step_flag(files->config, "split_special_tokens", false);
    PIPPIN_TRY(pippin_vocabulary_read(&tokenizer->vocabulary, vocab, count, err));
    PIPPIN_TRY(pippin_bpe_read(&tokenizer->bpe, &tokenizer->vocabulary, model, err));
    return pippin_added_tokens_read(&tokenizer->added, (const void *)listed->data, count, &tokenizer->normalizer,
                                    &tokenizer->vocabulary, (int32_t)vocab->count, err);
}

/* A tokenizer under another name is none that transformers saved, and stands alone. */
static pippin_status read_side_files(pippin_arena *arena, const char *path, pippin_side_files *files,
                                     pippin_error *err) {
    if (strcmp(path, "tokenizer.json") != 0 && !pippin_ends_with(path, "/tokenizer.json")) return PIPPIN_OK;
    char *folder = pippin_path_parent(path);
    pippin_status status = folder ? pippin_side_files_read(arena, folder, files, err) : pippin_fail_nomem(err);
    free(folder);
    return status;
}

static pippin_status read_file(pippin_tokenizer *tokenizer, const char *path, pippin_error *err) {
    pippin_arena arena = {0};
    const pippin_json *root;
    pippin_status status = pippin_json_read_file(&arena, path, &root, err);
    pippin_side_files files = {0};
    if (status == PIPPIN_OK) status = read_side_files(&arena, path, &files, err);
    if (status == PIPPIN_OK) {
        pippin_buffer listed = {0};
        status = read_parts(tokenizer, root, &files, &arena, &listed, err);
        pippin_buffer_free(&listed);
        if (status != PIPPIN_OK) pippin_error_prepend(err, "%s", path);
    }
    pippin_arena_free(&arena);
#if defined(__GLIBC__)
    malloc_trim(0); /* The parsed file is several times the size of the tables, which pin it in the heap. */
#endif
    return status;
}

pippin_status pippin_tokenizer_open(const char *path, pippin_tokenizer **out, pippin_error *err) {
    pippin_tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    char *file = pippin_is_folder(path) ? pippin_path_join(path, "tokenizer.json") : strdup(path);
    pippin_status status = tokenizer && file ? read_file(tokenizer, file, err) : pippin_fail_nomem(err);
    free(file);
    if (status != PIPPIN_OK) pippin_tokenizer_close(tokenizer);
    *out = status == PIPPIN_OK ? tokenizer : NULL;
    return status;
}

void pippin_tokenizer_add_marks(pippin_tokenizer *tokenizer, const char *text, size_t size) {
    pippin_added_mark(&tokenizer->added.raw, &tokenizer->vocabulary, text, size);
    pippin_added_mark(&tokenizer->added.normalized, &tokenizer->vocabulary, text, size);
}

void pippin_tokenizer_close(pippin_tokenizer *tokenizer) {
    if (!tokenizer) return;
    pippin_arena_free(&tokenizer->added.arena);
    pippin_splitter_free(&tokenizer->splitter);
    pippin_bpe_free(&tokenizer->bpe);
    pippin_vocabulary_free(&tokenizer->vocabulary);
    pippin_buffer_free(&tokenizer->opening_ids);
    pippin_buffer_free(&tokenizer->closing_ids);
    free(tokenizer);
}
