#include "text/tokenizer/listing.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"

static size_t count_of(const pippin_json *value, pippin_json_kind kind) {
    return pippin_json_is(value, kind) ? value->count : 0;
}

static void add(pippin_buffer *list, pippin_listing_kind kind, const pippin_json *token, int64_t id) {
    pippin_listed_token listed = {.kind = kind, .token = token, .id = id, .place = list->size};
    pippin_buffer_add(list, &listed, sizeof listed);
}

static pippin_status add_decoder(const pippin_json *decoder, pippin_buffer *list, pippin_error *err) {
    for (size_t i = 0; i < count_of(decoder, PIPPIN_JSON_OBJECT); i++) {
        const pippin_json_member *entry = &decoder->members[i];
        char *end;
        long long id = strtoll(entry->key, &end, 10);
        if (end == entry->key || *end || !pippin_json_string(pippin_json_get(&entry->value, "content")))
            return pippin_fail(
                err, PIPPIN_ERR_FORMAT,
                "tokenizer_config.json: \"%.60s\" in added_tokens_decoder is not an id with a token's content",
                entry->key);
        add(list, PIPPIN_LISTED_NUMBERED, &entry->value, id);
    }
    return PIPPIN_OK;
}

static pippin_status add_older_file(pippin_arena *arena, const pippin_json *file, pippin_buffer *list,
                                    pippin_error *err) {
    for (size_t i = 0; i < count_of(file, PIPPIN_JSON_OBJECT); i++) {
        const pippin_json_member *entry = &file->members[i];
        int64_t id;
        if (!pippin_json_int(&entry->value, &id))
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "added_tokens.json: \"%.60s\" has no id", entry->key);
        pippin_json *text = pippin_arena_new(arena, pippin_json, 1);
        if (!text) return pippin_fail_nomem(err);
        *text = (pippin_json){.kind = PIPPIN_JSON_STRING, .count = entry->key_size, .text = entry->key};
        add(list, PIPPIN_LISTED_NUMBERED, text, id);
    }
    return PIPPIN_OK;
}

static int compare_ids(const void *first, const void *second) {
    const pippin_listed_token *a = first, *b = second;
    if (a->id != b->id) return a->id < b->id ? -1 : 1;
    return (a->place > b->place) - (a->place < b->place);
}

static void add_named(pippin_buffer *list, const pippin_json *token) {
    if (pippin_token_content(token)) add(list, PIPPIN_LISTED_NAMED, token, 0);
}

static void add_each(pippin_buffer *list, const pippin_json *tokens) {
    for (size_t i = 0; i < count_of(tokens, PIPPIN_JSON_OBJECT); i++) add_named(list, &tokens->members[i].value);
    for (size_t i = 0; i < count_of(tokens, PIPPIN_JSON_ARRAY); i++) add_named(list, &tokens->items[i]);
}

static const char *const usual_names[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                          "pad_token", "cls_token", "mask_token"};

/* Such as "image_token". */
static void add_unusual(pippin_buffer *list, const pippin_json *file) {
    for (size_t i = 0; i < count_of(file, PIPPIN_JSON_OBJECT); i++) {
        bool wanted = pippin_ends_with(file->members[i].key, "_token");
        for (size_t j = 0; j < PIPPIN_COUNT(usual_names); j++)
            wanted &= strcmp(file->members[i].key, usual_names[j]) != 0;
        if (wanted) add_named(list, &file->members[i].value);
    }
}

static void add_special_tokens(pippin_buffer *list, const pippin_side_files *files) {
    const pippin_json *config = files->config, *map = files->special_tokens;
    for (size_t i = 0; i < PIPPIN_COUNT(usual_names); i++) add_named(list, pippin_named_token(files, usual_names[i]));
    add_unusual(list, map);
    add_unusual(list, config);
    add_each(list, pippin_json_get(config, "model_specific_special_tokens"));
    /* "additional" is the older word for "extra", and is read only where no newer list is. */
    const pippin_json *extra = pippin_json_get(config, "extra_special_tokens");
    const pippin_json *more = pippin_json_get(map, "extra_special_tokens");
    const pippin_json *additional = pippin_json_get(config, "additional_special_tokens");
    if (additional && (!extra || !extra->count)) extra = additional;
    add_each(list, extra);
    add_each(list, more);
    if (pippin_json_is(extra, PIPPIN_JSON_ARRAY) || pippin_json_is(more, PIPPIN_JSON_ARRAY)) return;
    const pippin_json *oldest = pippin_json_get(map, "additional_special_tokens");
    add_each(list, oldest ? oldest : additional);
}

pippin_status pippin_list_added_tokens(pippin_arena *arena, const pippin_json *own, const pippin_side_files *files,
                                       pippin_buffer *list, pippin_error *err) {
    for (size_t i = 0; own && i < own->count; i++) {
        if (!pippin_json_string(pippin_json_get(&own->items[i], "content")))
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "an added token has no content");
        add(list, PIPPIN_LISTED_OWN, &own->items[i], 0);
    }
    size_t numbered = list->size;
    PIPPIN_TRY(add_decoder(pippin_json_get(files->config, "added_tokens_decoder"), list, err));
    PIPPIN_TRY(add_older_file(arena, files->added_tokens, list, err));
    if (list->size > numbered)
        qsort(list->data + numbered, (list->size - numbered) / sizeof(pippin_listed_token), sizeof(pippin_listed_token),
              compare_ids);
    add_special_tokens(list, files);
    return pippin_buffer_status(list, err);
}
