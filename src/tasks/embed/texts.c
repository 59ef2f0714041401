#include "tasks/embed/texts.h"

#include "base/bytes.h"
#include "base/utf8.h"
#include "text/tokenizer.h"

pippin_status pippin_text_reader_open(pippin_text_reader *reader, const pippin_tokenizer *tokenizer,
                                      const pippin_json *settings, size_t max_tokens, pippin_error *err) {
    static const pippin_json_member type = {"type", 4, {.kind = PIPPIN_JSON_STRING, .count = 9, .text = "Lowercase"}};
    *reader = (pippin_text_reader){.tokenizer = tokenizer,
                                   .max_tokens = max_tokens,
                                   .prompts = pippin_json_get(settings, "prompts"),
                                   .default_prompt = pippin_json_string(pippin_json_get(settings, "default_prompt")),
                                   .lowering.normalizer = &reader->lower_case};
    if (!pippin_json_is(reader->prompts, PIPPIN_JSON_OBJECT))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "its settings as an encoder lack an object of prompts");
    size_t special = pippin_tokenizer_wrapping(tokenizer, false) + pippin_tokenizer_wrapping(tokenizer, true);
    if (max_tokens <= special)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "a length of %zu leaves no room beside %zu special tokens",
                           max_tokens, special);
    bool lowers = false;
    pippin_json_bool(pippin_json_get(settings, "lower_case"), &lowers);
    pippin_json_bool(pippin_json_get(settings, "truncates_start"), &reader->truncates_start);
    const pippin_json step = {.kind = PIPPIN_JSON_OBJECT, .count = 1, .members = &type};
    return lowers ? pippin_normalizer_read(&reader->lower_case, &step, err) : PIPPIN_OK;
}

void pippin_text_reader_close(pippin_text_reader *reader) {
    pippin_normalizer_free(&reader->lower_case);
    pippin_buffer_free(&reader->joined);
    pippin_buffer_free(&reader->lowering.text);
    pippin_buffer_free(&reader->lowering.spare);
}

static pippin_status check_utf8(const char *what, pippin_embed_text text, pippin_error *err) {
    size_t valid = pippin_utf8_valid_prefix(text.text, text.size);
    if (valid == text.size) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the %s is not valid UTF-8 at byte %zu", what, valid);
}

/* `room` is as in pippin_encode_rules. */
static pippin_status encode(pippin_text_reader *reader, pippin_embed_text text, size_t room, pippin_buffer *ids,
                            pippin_error *err) {
    pippin_buffer *whole = &reader->joined;
    if (whole->failed) pippin_buffer_free(whole);
    pippin_buffer_truncate(whole, 0);
    pippin_buffer_add(whole, reader->prompt.text, reader->prompt.size);
    pippin_buffer_add(whole, text.text, text.size);
    PIPPIN_TRY(pippin_buffer_status(whole, err));
    pippin_text_range plain = {reader->prompt.size, whole->size, PIPPIN_FROM_STRANGER};
    if (reader->lower_case.count) {
        PIPPIN_TRY(pippin_normalize(&reader->lowering, pippin_buffer_text(whole), whole->size, &plain, 1, err));
        whole = &reader->lowering.text;
    }
    pippin_encode_rules rules = {.flags = PIPPIN_ENCODE_PARSE_SPECIAL | PIPPIN_ENCODE_ADD_SPECIAL,
                                 .plain = &plain,
                                 .plain_count = !reader->options.parse_special,
                                 .room = room};
    if (ids->failed) pippin_buffer_free(ids);
    pippin_buffer_truncate(ids, 0);
    return pippin_tokenizer_append(reader->tokenizer, pippin_buffer_text(whole), whole->size, rules, ids, err);
}

static pippin_status refuse_name(const pippin_json *prompts, const char *name, pippin_error *err) {
    pippin_buffer list = {0};
    for (size_t i = 0; i < prompts->count; i++)
        pippin_buffer_format(&list, "%s%.40s", i ? ", " : "", prompts->members[i].key);
    pippin_error_set(err, "the model has no prompt named '%.80s'; it has %s", name,
                     prompts->count ? pippin_buffer_text(&list) : "none, so give the prompt's text");
    pippin_buffer_free(&list);
    return PIPPIN_ERR_ARGUMENT;
}

pippin_status pippin_text_reader_begin(pippin_text_reader *reader, const pippin_embed_options *options,
                                       pippin_error *err) {
    reader->options = (pippin_embed_options)PIPPIN_EMBED_OPTIONS_INIT;
    PIPPIN_TRY(pippin_options_merge(&reader->options, sizeof reader->options, options, err));
    const char *prompt = reader->options.prompt, *name = reader->options.prompt_name;
    if (prompt && name) return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "give a prompt or the name of one, not both");
    if (!prompt && !name) name = reader->default_prompt;
    const pippin_json *named = name ? pippin_json_get(reader->prompts, name) : NULL;
    if (name && !named) return refuse_name(reader->prompts, name, err);
    if (named) prompt = pippin_json_string(named);
    reader->prompt = (pippin_embed_text){.text = prompt ? prompt : "", .size = prompt ? strlen(prompt) : 0};
    reader->prompt_tokens = 0;
    if (!reader->prompt.size) return PIPPIN_OK;

    PIPPIN_TRY(check_utf8("prompt", reader->prompt, err));
    pippin_buffer ids = {0};
    pippin_status status = encode(reader, (pippin_embed_text){.text = ""}, 0, &ids, err);
    size_t count = ids.size / sizeof(int32_t);
    pippin_buffer_free(&ids);
    PIPPIN_TRY(status);
    if (count >= reader->max_tokens)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "the prompt alone has %zu tokens; the limit is %zu", count,
                           reader->max_tokens);
    reader->prompt_tokens = count - pippin_tokenizer_wrapping(reader->tokenizer, true);
    return PIPPIN_OK;
}

pippin_status pippin_text_read(pippin_text_reader *reader, pippin_embed_text text, pippin_buffer *ids,
                               pippin_error *err) {
    size_t most = reader->max_tokens;
    bool truncates = reader->options.truncate;
    if (!text.size) text.text = "";
    PIPPIN_TRY(check_utf8("text", text, err));
    pippin_status status = encode(reader, text, truncates ? 0 : most, ids, err);
    if (status == PIPPIN_ERR_LIMIT && !truncates)
        return pippin_fail(err, status, "the text has far more tokens than the limit of %zu", most);
    PIPPIN_TRY(status);
    size_t count = ids->size / sizeof(int32_t);
    if (!count) return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the text has no tokens");
    if (count <= most) return PIPPIN_OK;
    if (!truncates) return pippin_fail(err, PIPPIN_ERR_LIMIT, "the text has %zu tokens; the limit is %zu", count, most);
    /* The special tokens at both ends stay. */
    size_t before = reader->truncates_start ? pippin_tokenizer_wrapping(reader->tokenizer, false)
                                            : most - pippin_tokenizer_wrapping(reader->tokenizer, true);
    size_t after = (most - before) * sizeof(int32_t);
    memmove(ids->data + before * sizeof(int32_t), ids->data + ids->size - after, after);
    pippin_buffer_truncate(ids, most * sizeof(int32_t));
    return PIPPIN_OK;
}
