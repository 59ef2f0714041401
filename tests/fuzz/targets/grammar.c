#include <string.h>

#include "base/utf8.h"
#include "fuzz.h"
#include "support/check.h"
#include "support/tiny_model.h"

enum { WALKS = 3, STEPS = 60 };

static const pippin_tokenizer *byte_tokenizer(void) {
    static pippin_tokenizer *tokenizer;
    if (tokenizer) return tokenizer;
    char *folder = tiny_model_create((tiny_model_options){.layers = 1});
    fuzz_check(fuzz_ok(pippin_tokenizer_open(folder, &tokenizer, &fuzz_error)));
    scratch_remove(folder);
    return tokenizer;
}

/* A walk meets no dead end, accepts just what its masks allow, and ends in UTF-8, which for a schema is JSON. */
static void walk(pippin_matcher *matcher, uint64_t seed, bool is_json) {
    char text[STEPS];
    uint32_t mask[TINY_VOCAB_SIZE / 32 + 1];
    for (size_t size = 0; size < STEPS && fuzz_ok(pippin_matcher_mask(matcher, mask, &fuzz_error)); size++) {
        bool complete = pippin_matcher_is_complete(matcher);
        pippin_arena arena = {0};
        const pippin_json *json;
        fuzz_check(!complete || pippin_utf8_valid_prefix(text, size) == size);
        fuzz_check(!complete || !is_json || fuzz_ok(pippin_json_parse(&arena, text, size, &json, &fuzz_error)));
        pippin_arena_free(&arena);
        uint32_t byte = random_next(&seed) % 256, tries = 0;
        for (; tries < 256 && !(mask[byte / 32] >> byte % 32 & 1); tries++, byte = (byte + 1) % 256)
            if (tries < 4) fuzz_check(pippin_matcher_accept(matcher, (int32_t)byte, NULL) != PIPPIN_OK);
        fuzz_check(tries < 256 || complete);
        pippin_status status = tries < 256 ? pippin_matcher_accept(matcher, (int32_t)byte, NULL) : PIPPIN_ERR_LIMIT;
        if (status == PIPPIN_ERR_LIMIT) return;
        fuzz_check(status == PIPPIN_OK);
        text[size] = (char)byte;
    }
}

/* The first byte says what the rest is. */
static void run_grammar(const uint8_t *data, size_t size) {
    if (!size--) return;
    char kind = (char)*data++;
    pippin_schema_options options = {.size = sizeof options,
                                     .closed = kind == 'c',
                                     .python = kind == 'p',
                                     .quote = kind == 'q' ? "<q>" : NULL,
                                     .raw_end = kind == 'x' ? "</x>" : NULL};
    pippin_grammar *grammar;
    fuzz_check(fuzz_ok(pippin_grammar_create(&grammar, &fuzz_error)));
    pippin_phrase whole = kind == 'r' ? pippin_phrase_regex(grammar, (const char *)data, size)
                                      : pippin_phrase_schema(grammar, (const char *)data, size, &options);
    for (uint64_t i = 0; i < WALKS && fuzz_ok(pippin_grammar_finish(grammar, whole, &fuzz_error)); i++) {
        pippin_matcher *matcher;
        fuzz_check(fuzz_ok(pippin_matcher_create(grammar, byte_tokenizer(), &matcher, &fuzz_error)));
        walk(matcher, size * WALKS + i + 1, kind == 's' || kind == 'c');
        pippin_matcher_destroy(matcher);
    }
    pippin_grammar_destroy(grammar);
}

static void seed_grammar(void) {
    static const char *const schemas[] = {
        "{}",
        "{\"type\":\"object\",\"properties\":{\"a\":{\"enum\":[1.5,\"x\\n\",[null],{\"k\":true}]},\"b\":{\"$ref\":\"#"
        "\"}},"
        "\"required\":[\"a\"],\"patternProperties\":{\"^x\":false},\"maxProperties\":3,\"minProperties\":1}",
        "{\"type\":[\"number\",\"array\"],\"exclusiveMinimum\":-1e-3,\"maximum\":70,\"multipleOf\":0.25,"
        "\"prefixItems\":[{\"const\":2}],\"items\":{\"type\":\"integer\"},\"minItems\":2,\"maxItems\":3}",
        "{\"$id\":\"http://a/b\",\"$defs\":{\"d\":{\"$anchor\":\"e\",\"format\":\"date\"}},\"type\":\"string\","
        "\"oneOf\":[{\"$ref\":\"#e\"},{\"pattern\":\"^a+$\",\"maxLength\":4}],\"allOf\":[{\"minLength\":2}]}",
        "{\"if\":{\"required\":[\"a\"],\"minimum\":2},\"then\":{\"dependencies\":{\"a\":[\"b\"]}},\"else\":{\"not\":"
        "{\"anyOf\":[{\"type\":\"integer\"},{\"enum\":[\"a\",1]}]}},\"propertyNames\":{\"maxLength\":1}}"};
    for (const char *kind = "scpqx"; *kind; kind++)
        for (size_t i = 0; i < PIPPIN_COUNT(schemas); i++) {
            pippin_buffer text = {0};
            pippin_buffer_format(&text, "%c%s", *kind, schemas[i]);
            fuzz_seed(text.data, text.size);
            pippin_buffer_free(&text);
        }
    fuzz_seed_text(
        "r^(?=.{2,9}$)(?!a)(?:[^\\s\\d-f]|\\u00e9|\\x41+?){1,3}(?<n>$|\\.\\w*)|\\u{1F600}\\cA\\ud83d\\ude00");
    fuzz_seed_text("r(^a|b$)*[\\p{Lu}\\b]{2,}");
}

const fuzz_target fuzz_grammar = {"grammar", run_grammar, seed_grammar};
