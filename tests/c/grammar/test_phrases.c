#include <string.h>

#include "grammar/matcher.h"
#include "support/check.h"
#include "support/tiny_model.h"

static pippin_error err;
static pippin_tokenizer *tokenizer;

static int set_up(void **state) {
    (void)state;
    char *folder = tiny_model_create((tiny_model_options){.layers = 1});
    assert_ok(pippin_tokenizer_open(folder, &tokenizer, &err), &err);
    scratch_remove(folder);
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    pippin_tokenizer_close(tokenizer);
    return 0;
}

/* The byte 1 stands for the token <|im_start|>. Destroys the matcher. */
static bool matches(pippin_matcher *matcher, const char *text) {
    bool taken = true;
    for (; taken && *text; text++) {
        uint32_t mask[TINY_VOCAB_SIZE / 32 + 1];
        int32_t id = *text == 1 ? TINY_IM_START : (uint8_t)*text;
        assert_ok(pippin_matcher_mask(matcher, mask, &err), &err);
        taken = pippin_matcher_accept(matcher, id, NULL) == PIPPIN_OK;
        assert_int_equal(mask[id / 32] >> id % 32 & 1, taken);
    }
    taken = taken && pippin_matcher_is_complete(matcher);
    pippin_matcher_destroy(matcher);
    return taken;
}

static pippin_matcher *start(const pippin_grammar *grammar) {
    pippin_matcher *matcher;
    assert_ok(pippin_matcher_create(grammar, tokenizer, &matcher, &err), &err);
    return matcher;
}

static void free_text_gives_way_to_calls(void **state) {
    (void)state;
    pippin_grammar *g;
    assert_ok(pippin_grammar_create(&g, &err), &err);
    pippin_phrase names[] = {pippin_phrase_literal(g, "f"), pippin_phrase_regex(g, "g+", 2)};
    pippin_phrase call[] = {
        pippin_phrase_mark(g, "<|im_start|>"), pippin_phrase_choice(g, names, 2),
        pippin_phrase_schema(g, "{}", 2, &(pippin_schema_options){sizeof(pippin_schema_options), .object = true})};
    pippin_phrase whole[] = {pippin_phrase_text(g, (const char *[]){"<|im_start|>"}, 1),
                             pippin_phrase_repeat(g, pippin_phrase_sequence(g, call, 3), 0, 2)};
    pippin_matcher *early;
    assert_fails(pippin_matcher_create(g, tokenizer, &early, &err), &err, "not finished");
    assert_ok(pippin_grammar_finish(g, pippin_phrase_sequence(g, whole, 2), &err), &err);
    static const char *const good[] = {"", "é <|im_", "a\1f{}", "<|im_start|>gg{\"a\": 1}\1f{}"};
    static const char *const bad[] = {"\xc3",   "<|im_start|>",    "\1h{}",         "\1f[]",
                                      "\1f{}a", "\1f{}\1f{}\1f{}", "\1f{\"\1\": 1}"};
    for (size_t i = 0; i < PIPPIN_COUNT(good); i++) assert_true(matches(start(g), good[i]));
    for (size_t i = 0; i < PIPPIN_COUNT(bad); i++) assert_false(matches(start(g), bad[i]));
    pippin_grammar_destroy(g);
}

static void values_have_other_spellings(void **state) {
    (void)state;
    static const char schema[] =
        "{\"properties\": {\"s\": {\"$ref\": \"#/$defs/s\"}, \"e\": {\"enum\": [\"a'\", true]}},"
        "\"$defs\": {\"s\": {\"type\": \"string\", \"maxLength\": 4}}}";
    static const struct {
        pippin_schema_options options;
        const char *good, *bad;
    } cases[] = {
        {{.closed = true}, "{\"e\": true}", "{\"z\": true}"},
        {{.python = true}, "{'s': \"it's\", \"e\": 'a\\'', 'z': [None, False]}", "{'s': None}"},
        {{.quote = "<|im_start|>"}, "{s:\1\"\n\1,e:\1a'\1,z:{k:1}}", "{s:\"a\"}"},
        {{.property = "s", .raw_end = "</"}, "\"<\n", "a</"},
        {{.property = "e", .raw_end = "</"}, "a'", "\"a'\""},
    };
    for (size_t i = 0; i < PIPPIN_COUNT(cases); i++) {
        pippin_grammar *g;
        pippin_schema_options options = cases[i].options;
        options.size = sizeof options;
        assert_ok(pippin_grammar_create(&g, &err), &err);
        assert_ok(pippin_grammar_finish(g, pippin_phrase_schema(g, schema, strlen(schema), &options), &err), &err);
        assert_true(matches(start(g), cases[i].good));
        assert_false(matches(start(g), cases[i].bad));
        pippin_grammar_destroy(g);
    }
}

static void a_space_that_is_dropped_does_not_count(void **state) {
    (void)state;
    pippin_grammar *g;
    assert_ok(pippin_grammar_from_choices((const char *[]){"a", " b"}, 2, &g, &err), &err);
    static const char *const texts[] = {"a", " a", "  b", " b", "  a"};
    for (size_t i = 0; i < PIPPIN_COUNT(texts); i++) {
        pippin_matcher *matcher = start(g);
        pippin_matcher_drop_space(matcher);
        assert_int_equal(matches(matcher, texts[i]), i < 3);
    }
    pippin_grammar_destroy(g);
}

/* Under a count no state comes twice. */
static void a_long_text_takes_bounded_memory(void **state) {
    (void)state;
    static const char schema[] = "{\"maxItems\": 2000, \"items\": {\"properties\": {\"b\": {\"$ref\": \"#\"}, \"a\": "
                                 "{\"pattern\": \"^x+$\", \"maxLength\": 3}}, \"required\": [\"a\"]}}";
    pippin_grammar *g;
    assert_ok(pippin_grammar_from_schema(schema, strlen(schema), &g, &err), &err);
    pippin_matcher *matcher = start(g);
    for (int item = 0; item < 2000; item++) {
        assert_ok(pippin_matcher_accept(matcher, item ? ',' : '[', &err), &err);
        for (const char *text = "{\"b\": [], \"a\": \"xxx\"}"; *text; text++) {
            uint32_t mask[TINY_VOCAB_SIZE / 32 + 1];
            assert_ok(pippin_matcher_mask(matcher, mask, &err), &err);
            assert_true(mask[*text / 32] >> *text % 32 & 1);
            assert_ok(pippin_matcher_accept(matcher, *text, &err), &err);
        }
    }
    assert_in_range(pippin_matcher_bytes(matcher), 0, 16 << 20);
    assert_fails(pippin_matcher_accept(matcher, ',', &err), &err, "allows no token");
    assert_true(matches(matcher, "]"));
    pippin_grammar_destroy(g);
}

static void mistakes_are_reported_at_the_end(void **state) {
    (void)state;
    pippin_grammar *g;
    assert_fails(pippin_grammar_from_choices(NULL, 0, &g, &err), &err, "no text can match");
    assert_fails(pippin_grammar_from_choices((const char *[]){"\xff"}, 1, &g, &err), &err, "UTF-8");
    assert_fails(pippin_grammar_from_schema("{", 1, &g, &err), &err, "invalid JSON");
    assert_null(g);
    assert_ok(pippin_grammar_create(&g, &err), &err);
    pippin_phrase_repeat(g, 12345, 0, 1);
    assert_fails(pippin_grammar_finish(g, pippin_phrase_literal(g, "a"), &err), &err, "not from this grammar");
    pippin_grammar_destroy(g);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(free_text_gives_way_to_calls), cmocka_unit_test(values_have_other_spellings),
        cmocka_unit_test(a_space_that_is_dropped_does_not_count), cmocka_unit_test(a_long_text_takes_bounded_memory),
        cmocka_unit_test(mistakes_are_reported_at_the_end)};
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
