#include "text/tokenizer/slow_files.h"

#include "base/encoding.h"
#include "text/tokenizer/fields.h"
#include "text/tokenizer/merges.h"

#define END_OF_TEXT "\"<|endoftext|>\""

typedef struct {
    const char *names;       /* With a space around each. */
    const char *model_types; /* Those of config.json that mean this class, where none is named. */
    const char *defaults;    /* Its special tokens, as in tokenizer_config.json. */
    const char *pattern;     /* As JSON. It comes with NFC. NULL for ByteLevel's own. */
} tokenizer_class;

static const tokenizer_class classes[] = {
    {.names = " GPT2Tokenizer GPT2TokenizerFast ",
     .model_types = " gpt2 ",
     .defaults = "{\"bos_token\":" END_OF_TEXT ",\"eos_token\":" END_OF_TEXT ",\"unk_token\":" END_OF_TEXT "}"},
    {.names = " Qwen2Tokenizer Qwen2TokenizerFast ",
     .model_types = " qwen2 qwen3 ",
     .defaults = "{\"eos_token\":" END_OF_TEXT ",\"unk_token\":" END_OF_TEXT ",\"pad_token\":" END_OF_TEXT "}",
     .pattern = "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\\\r\\\\n\\\\p{L}\\\\p{N}]?\\\\p{L}+|\\\\p{N}|"
                " ?[^\\\\s\\\\p{L}\\\\p{N}]+[\\\\r\\\\n]*|\\\\s*[\\\\r\\\\n]+|\\\\s+(?!\\\\S)|\\\\s+"},
    {.names = " RobertaTokenizer RobertaTokenizerFast BartTokenizer BartTokenizerFast ",
     .model_types = " roberta bart ",
     .defaults = "{\"bos_token\":\"<s>\",\"eos_token\":\"</s>\",\"unk_token\":\"<unk>\",\"sep_token\":\"</s>\","
                 "\"pad_token\":\"<pad>\",\"cls_token\":\"<s>\",\"mask_token\":\"<mask>\"}"},
};

static pippin_status find_class(pippin_arena *arena, const char *folder, const pippin_json *config,
                                const tokenizer_class **out, pippin_error *err) {
    const char *name = pippin_json_string(pippin_json_get(config, "tokenizer_class"));
    if (!name) PIPPIN_TRY(pippin_side_file_read(arena, folder, "config.json", &config, err));
    if (!name) name = pippin_json_string(pippin_json_get(config, "tokenizer_class"));
    const char *given = name ? name : pippin_json_string(pippin_json_get(config, "model_type"));
    const char *word = pippin_arena_format(arena, " %s ", given ? given : "");
    if (!word) return pippin_fail_nomem(err);
    for (*out = classes; *out < classes + PIPPIN_COUNT(classes); ++*out)
        if (strstr(name ? (*out)->names : (*out)->model_types, word)) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                       "%s: without a tokenizer.json, tokenizer_config.json must give the tokenizer_class "
                       "GPT2Tokenizer, Qwen2Tokenizer or RobertaTokenizer%s%.60s",
                       folder, name ? ", not " : "", name ? name : "");
}

/* A merge is a line. The list lives in `arena`. */
static pippin_status list_lines(pippin_arena *arena, const char *path, const pippin_buffer *content, pippin_json *list,
                                pippin_error *err) {
    size_t count = 1;
    for (size_t i = 0; i < content->size; i++) count += content->data[i] == '\n';
    if (count > PIPPIN_MAX_MERGES + 2)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "%s: %zu lines; the limit is %d merges", path, count,
                           PIPPIN_MAX_MERGES);
    char *text = pippin_arena_copy(arena, pippin_buffer_text(content), content->size), *rest;
    pippin_json *lines = pippin_arena_new(arena, pippin_json, count);
    if (!text || !lines) return pippin_fail_nomem(err);
    *list = (pippin_json){.kind = PIPPIN_JSON_ARRAY, .items = lines};
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        lines[list->count++] = (pippin_json){.kind = PIPPIN_JSON_STRING, .count = strlen(line), .text = line};
    return PIPPIN_OK;
}

static pippin_status read_model(pippin_arena *arena, const char *folder, pippin_json *model, pippin_error *err) {
    const char *vocab_path = pippin_arena_format(arena, "%s/vocab.json", folder);
    const char *merges_path = pippin_arena_format(arena, "%s/merges.txt", folder);
    pippin_json_member *members = pippin_arena_new(arena, pippin_json_member, 2);
    if (!vocab_path || !merges_path || !members) return pippin_fail_nomem(err);
    const pippin_json *vocab;
    PIPPIN_TRY(pippin_json_read_file(arena, vocab_path, &vocab, err));
    members[0] = (pippin_json_member){.key = "vocab", .key_size = strlen("vocab"), .value = *vocab};
    members[1] = (pippin_json_member){.key = "merges", .key_size = strlen("merges")};
    *model = (pippin_json){.kind = PIPPIN_JSON_OBJECT, .count = 2, .members = members};
    pippin_buffer content = {0};
    pippin_status status = pippin_read_text_file(merges_path, &content, err);
    if (status == PIPPIN_OK) status = list_lines(arena, merges_path, &content, &members[1].value, err);
    pippin_buffer_free(&content);
    return status;
}

/* The first member is the model, which is left null. */
static const char *describe(pippin_arena *arena, const tokenizer_class *class, const pippin_json *config) {
    const char *space = pippin_step_flag(config, "add_prefix_space", false) ? "true" : "false";
    if (!class->pattern)
        return pippin_arena_format(
            arena, "{\"model\":null,\"pre_tokenizer\":{\"type\":\"ByteLevel\",\"add_prefix_space\":%s}}", space);
    return pippin_arena_format(arena,
                               "{\"model\":null,\"normalizer\":{\"type\":\"NFC\"},"
                               "\"pre_tokenizer\":{\"type\":\"Sequence\",\"pretokenizers\":["
                               "{\"type\":\"Split\",\"pattern\":{\"Regex\":\"%s\"},\"behavior\":\"Isolated\"},"
                               "{\"type\":\"ByteLevel\",\"add_prefix_space\":%s,\"use_regex\":false}]}}",
                               class->pattern, space);
}

pippin_status pippin_slow_files_read(pippin_arena *arena, const char *folder, pippin_side_files *files,
                                     const pippin_json **root, pippin_error *err) {
    const tokenizer_class *class;
    PIPPIN_TRY(find_class(arena, folder, files->config, &class, err));
    PIPPIN_TRY(pippin_json_parse(arena, class->defaults, strlen(class->defaults), &files->defaults, err));
    const char *text = describe(arena, class, files->config);
    if (!text) return pippin_fail_nomem(err);
    const pippin_json *steps;
    PIPPIN_TRY(pippin_json_parse(arena, text, strlen(text), &steps, err));
    pippin_json_member *members = pippin_arena_copy(arena, steps->members, steps->count * sizeof *members);
    pippin_json *whole = pippin_arena_new(arena, pippin_json, 1);
    if (!members || !whole) return pippin_fail_nomem(err);
    *whole = (pippin_json){.kind = PIPPIN_JSON_OBJECT, .count = steps->count, .members = members};
    *root = whole;
    return read_model(arena, folder, &members[0].value, err);
}

const pippin_json *pippin_slow_files_wrapper(const pippin_side_files *files, bool after) {
    if (pippin_json_get(files->defaults, "cls_token"))
        return pippin_token_content(pippin_named_token(files, after ? "sep_token" : "cls_token"));
    if (!pippin_step_flag(files->config, after ? "add_eos_token" : "add_bos_token", false)) return NULL;
    return pippin_token_content(pippin_named_token(files, after ? "eos_token" : "bos_token"));
}
