/* The text formats: JSON, tokenizers, templates and tables. */
#include <limits.h>
#include <stdio.h>

#include "base/encoding.h"
#include "base/utf8.h"
#include "cli/tables/memory_table.h"
#include "fuzz.h"
#include "text/jinja/jinja.h"
#include "text/tokenizer.h"

static bool is_utf8(const void *data, size_t size) { return pippin_utf8_valid_prefix(data, size) == size; }

static bool rewrite_json(const char *text, size_t size, pippin_buffer *out) {
    pippin_arena arena = {0};
    const pippin_json *value;
    bool ok = fuzz_ok(pippin_json_parse(&arena, text, size, &value, &fuzz_error));
    if (ok) pippin_json_put_value(&(pippin_json_writer){.out = out, .sort_keys = size % 2}, NULL, value);
    pippin_arena_free(&arena);
    return ok;
}

/* Whatever was written can be read again. */
static void run_json(const uint8_t *data, size_t size) {
    pippin_buffer once = {0}, twice = {0}, decoded = {0};
    if (rewrite_json((const char *)data, size, &once))
        fuzz_check(rewrite_json(once.data, once.size, &twice) && once.size == twice.size);
    pippin_arena verbatim = {0};
    fuzz_ok(pippin_json_parse_verbatim(&verbatim, (const char *)data, size, &(const pippin_json *){0}, &fuzz_error));
    pippin_arena_free(&verbatim);
    pippin_encoding encoding = {.name = size % 2 ? NULL : "utf-16"};
    if (fuzz_ok(pippin_decode_text(encoding, false, data, size, &decoded, &fuzz_error)))
        fuzz_check(is_utf8(decoded.data, decoded.size));
    pippin_buffer_free(&once);
    pippin_buffer_free(&twice);
    pippin_buffer_free(&decoded);
}

static void seed_json(void) {
    fuzz_seed_file(FUZZ_TINY "/Manifest.json");
    fuzz_seed_text("\xef\xbb\xbf[1e308,-0.0,1E-400,1000000000000000019884624838656,"
                   "\"\\ud83d\\ude00\\u0000\xc3\xa9\\n\",{\"a\":null,\"a\":[true,false]}]");
    fuzz_seed("\xff\xfe[\0=\xd8\0\xde]\0", 10);
}

const fuzz_target fuzz_json = {"json", run_json, seed_json};

/* A tokenizer.json and its side files, each ended by a NUL, and then the text to encode. A first file that starts with
 * "#" is merges.txt, and the last is then vocab.json too. */
static void run_tokenizer(const uint8_t *data, size_t size) {
    static const char *const files[] = {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
                                        "added_tokens.json"};
    bool slow = size && *data == '#';
    const char *folder = NULL;
    for (size_t i = 0; i < PIPPIN_COUNT(files); i++) {
        size_t file_size = strnlen((const char *)data, size), used = file_size + (file_size < size);
        const char *name = slow && !i ? "merges.txt" : files[i];
        folder = file_size ? fuzz_write(name, data, file_size) : fuzz_write(name, "{}", 2);
        if (slow && i + 1 == PIPPIN_COUNT(files)) fuzz_write("vocab.json", data, file_size);
        data += used;
        size -= used;
    }
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, slow ? "vocab.json" : files[0]);
    size_t count, text_size;
    pippin_tokenizer *tokenizer;
    if (!fuzz_ok(pippin_tokenizer_open(path, &tokenizer, &fuzz_error))) return;
    pippin_buffer guarded = {0};
    pippin_text_range plain[] = {{size / 4, size / 2, PIPPIN_FROM_STRANGER}, {size / 2, size, PIPPIN_FROM_AUTHOR}};
    pippin_encode_rules rules = {PIPPIN_ENCODE_PARSE_SPECIAL, plain, PIPPIN_COUNT(plain), size % 32};
    fuzz_ok(pippin_tokenizer_append(tokenizer, (const char *)data, size, rules, &guarded, &fuzz_error));
    pippin_buffer_free(&guarded);
    for (unsigned flags = 0; flags < 4; flags += 3) {
        int32_t *ids;
        char *text;
        if (!fuzz_ok(pippin_tokenizer_encode(tokenizer, (const char *)data, size, flags, &ids, &count, &fuzz_error)))
            continue;
        for (size_t i = 0; i < count; i++) fuzz_check(ids[i] >= 0);
        fuzz_check(fuzz_ok(pippin_tokenizer_decode(tokenizer, ids, count, flags & 1, &text, &text_size, &fuzz_error)));
        fuzz_check(is_utf8(text, text_size));
        pippin_free(text);
        pippin_free(ids);
    }
    pippin_tokenizer_close(tokenizer);
}

static void seed_other_models(void) {
    static const char *const files[] = {
        "{\"added_tokens\":[{\"content\":\"<s>\",\"special\":true,\"normalized\":true},{\"content\":\"bb\"}"
        "],\"normalizer\":{\"type\":\"Sequence\",\"normalizers\":[{\"type\":\"Strip\"},{\"type\":\"Prepend\","
        "\"prepend\":\"▁\"},{\"type\":\"Replace\",\"pattern\":{\"Regex\":\" +\"},\"content\":\"▁\"}]},\"decoder\""
        ":{\"type\":\"Sequence\",\"decoders\":[{\"type\":\"Replace\",\"pattern\":{\"String\":\"▁\"},\"content\""
        ":\" \"},{\"type\":\"ByteFallback\"},{\"type\":\"Fuse\"},{\"type\":\"Strip\",\"content\":\" \",\"start\":"
        "1,\"stop\":0}]},\"model\":{\"type\":\"BPE\",\"byte_fallback\":true,\"unk_token\":\"<s>\",\"vocab\":{"
        "\"<s>\":0,\"▁\":1,\"a\":2,\"▁a\":3,\"<0xC3>\":4,\"<0xA9>\":5},\"merges\":[\"▁ a\"]}}",
        "{\"added_tokens\":[{\"content\":\"<s>\",\"special\":true,\"normalized\":true},{\"content\":\"bb\"}"
        "],\"normalizer\":{\"type\":\"Precompiled\",\"precompiled_charsmap\":\"kAEAAAAEAAAAAAAAAAAAgAA"
        "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
        "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
        "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
        "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
        "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
        "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAGGJAQAAAAA"
        "AAAAAAAAAAADDqQA=\"},\"pre_tokenizer\":{\"type\":\"Metaspace\",\"replacement\":\"▁\",\"prepend_s"
        "cheme\":\"first\"},\"decoder\":{\"type\":\"Metaspace\",\"replacement\":\"▁\"},\"model\":{\"unk_id\":0"
        ",\"byte_fallback\":true,\"vocab\":[[\"<s>\",0.0],[\"▁\",-1.5],[\"éb\",-2.25],[\"b\",-3],[\"<0x31>"
        "\",-9]]}}",
        "{\"added_tokens\":[{\"content\":\"<s>\",\"special\":true,\"normalized\":true},{\"content\":\"bb\"}"
        "],\"normalizer\":{\"type\":\"BertNormalizer\"},\"pre_tokenizer\":{\"type\":\"BertPreTokenizer\"}"
        ",\"decoder\":{\"type\":\"WordPiece\",\"prefix\":\"##\"},\"model\":{\"unk_token\":\"?\",\"continuing_s"
        "ubword_prefix\":\"##\",\"max_input_chars_per_word\":9,\"vocab\":{\"?\":0,\"a\":1,\"##b\":2,\".\":3}"
        "}}"};
    for (size_t i = 0; i < PIPPIN_COUNT(files); i++) {
        pippin_buffer seed = {0};
        pippin_buffer_format(&seed, "%s%c%c%c%c a  ab <s> bb 11. É漢é\r\n", files[i], 0, 0, 0, 0);
        fuzz_seed(seed.data, seed.size);
        pippin_buffer_free(&seed);
    }
    static const char slow[] =
        "#version: 0.2\na b\n\0{\"tokenizer_class\":\"Qwen2Tokenizer\",\"add_eos_token\":true}\0\0"
        "{\"a\":0,\"b\":1,\"ab\":2}\0ab a";
    fuzz_seed(slow, sizeof slow - 1);
}

static void seed_tokenizer(void) {
    seed_other_models();
    static const char *const steps[] = {
        "\"pre_tokenizer\":{\"type\":\"ByteLevel\",\"add_prefix_space\":true}",
        "\"normalizer\":{\"type\":\"NFC\"},\"pre_tokenizer\":{\"type\":\"Sequence\",\"pretokenizers\":["
        "{\"type\":\"Split\",\"pattern\":{\"Regex\":\"(?i:'s)|\\\\p{L}+|\\\\s+(?!\\\\S)\"},\"behavior\":\"Isolated\"},"
        "{\"type\":\"Digits\",\"individual_digits\":true},{\"type\":\"ByteLevel\",\"use_regex\":false}]}",
        "\"pre_tokenizer\":{\"type\":\"ByteLevel\"},\"post_processor\":{\"type\":\"TemplateProcessing\",\"single\":["
        "{\"SpecialToken\":{\"id\":\"<s>\"}},{\"Sequence\":{\"id\":\"A\"}}],\"special_tokens\":{\"<s>\":{\"ids\":[6]}}"
        "}"};
    static const char *const configs[PIPPIN_COUNT(steps)] = {
        "", "{\"eos_token\":\"<e>\",\"extra_special_tokens\":{\"image_token\":\"<i>\"}}",
        "{\"added_tokens_decoder\":{\"9\":{\"content\":\"<e>\",\"special\":true},\"7\":{\"content\":\"bb\"}}}"};
    for (size_t i = 0; i < PIPPIN_COUNT(steps); i++) {
        pippin_buffer seed = {0};
        pippin_buffer_format(
            &seed,
            "{%s,\"decoder\":{\"type\":\"ByteLevel\"},\"added_tokens\":[{\"id\":6,\"content\":\"<s>\",\"special\":true,"
            "\"lstrip\":true,\"rstrip\":true,\"normalized\":false},{\"id\":7,\"content\":\"bb\",\"single_word\":true,"
            "\"normalized\":true}],"
            "\"model\":{\"type\":\"BPE\",\"ignore_merges\":false,\"vocab\":{\"a\":0,\"b\":1,\"ab\":2,\"\\u0120\":3,"
            "\"\\u0120ab\":4,\"1\":5},\"merges\":[\"a b\",\"\\u0120 ab\"]}}%c%s%c"
            "{\"pad_token\":{\"content\":\"<p>\"},\"additional_special_tokens\":[\"ab\"]}%c{\"<o>\":8}%c"
            " ab's <s> bb 11<p><o><e> e\xcc\x81\n",
            steps[i], 0, configs[i], 0, 0, 0);
        fuzz_seed(seed.data, seed.size);
        pippin_buffer_free(&seed);
    }
}

const fuzz_target fuzz_tokenizer = {"tokenizer", run_tokenizer, seed_tokenizer};

static void run_jinja(const uint8_t *data, size_t size) {
    static const char json[] =
        "{\"s\":\" H\\u00e9llo, w\\u00f6rld\\n\",\"d\":{\"A\":[1,2.5,null],\"b\":{}},"
        "\"big\":1000000000000000019884624838656,\"messages\":[{\"role\":\"user\",\"content\":\"Hi\"}]}";
    if (!is_utf8(data, size)) return;
    pippin_arena arena = {0};
    const pippin_json *values;
    fuzz_check(fuzz_ok(pippin_json_parse(&arena, json, sizeof json - 1, &values, &fuzz_error)));
    pippin_jinja_variable variables[4];
    for (size_t i = 0; i < PIPPIN_COUNT(variables); i++)
        variables[i] = (pippin_jinja_variable){values->members[i].key, &values->members[i].value, PIPPIN_FROM_STRANGER};
    pippin_jinja_input input = {variables, PIPPIN_COUNT(variables), &(struct tm){.tm_year = 100, .tm_mday = 1}};
    const pippin_jinja_template *program;
    pippin_buffer text = {0}, ranges = {0};
    if (fuzz_ok(pippin_jinja_compile(&arena, (const char *)data, size, &program, NULL, &fuzz_error)) &&
        fuzz_ok(pippin_jinja_render(program, &input, &text, &ranges, &fuzz_error)))
        fuzz_check(is_utf8(text.data, text.size));
    pippin_buffer_free(&text);
    pippin_buffer_free(&ranges);
    pippin_arena_free(&arena);
}

static void seed_jinja(void) {
    fuzz_seed_lines(PIPPIN_TEST_DATA "/jinja/rendered.txt");
    fuzz_seed_lines(PIPPIN_TEST_DATA "/jinja/refused.txt");
}

const fuzz_target fuzz_jinja = {"jinja", run_jinja, seed_jinja};

/* The rows do not depend on the pieces in which the bytes arrive. */
static void run_table(const uint8_t *data, size_t size) {
    pippin_buffer whole = {0}, pieces = {0};
    fuzz_check(read_table((memory_source){(const char *)data, size, SIZE_MAX}, &whole) ==
               read_table((memory_source){(const char *)data, size, 1 + size % 7}, &pieces));
    fuzz_check(!strcmp(pippin_buffer_text(&whole), pippin_buffer_text(&pieces)));
    pippin_buffer_free(&whole);
    pippin_buffer_free(&pieces);
}

static void seed_table(void) {
    for (size_t i = 0; i < PIPPIN_COUNT(SAMPLE_TABLES); i++) fuzz_seed_text(SAMPLE_TABLES[i]);
}

const fuzz_target fuzz_table = {"table", run_table, seed_table};
