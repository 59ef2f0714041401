#include "support/check.h"

#include <string.h>

#include "base/bytes.h"
#include "text/stream.h"

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})
#define BROKEN "\xef\xbf\xbd"

static void expect_text(pippin_buffer *found, const char *wanted) {
    assert_string_equal(pippin_buffer_text(found), wanted);
    pippin_buffer_free(found);
}

/* A bar follows what each piece gave. */
static void expect_detokenized(const char *const *pieces, const char *wanted) {
    pippin_detokenizer stream = {0};
    pippin_buffer out = {0};
    for (; *pieces; pieces++) {
        pippin_detokenizer_push_bytes(&stream, *pieces, strlen(*pieces), &out);
        pippin_buffer_add_byte(&out, '|');
    }
    pippin_detokenizer_finish(&stream, &out);
    expect_text(&out, wanted);
}

static void characters_are_never_split(void **state) {
    (void)state;
    expect_detokenized(LIST(" \xf0\x9f", "\x98\x80"), " |\xf0\x9f\x98\x80|");
    expect_detokenized(LIST(" \xf0\x9f"), " |" BROKEN);
    expect_detokenized(LIST("\xe2", "\x82", "x"), "||" BROKEN "x|");
    expect_detokenized(LIST("\xed", "\xa0", "\xff"), "|" BROKEN BROKEN "|" BROKEN "|");
}

static void expect_filtered(const char *const *stops, const char *const *pieces, const char *wanted, bool stopped) {
    size_t count = 0;
    while (stops[count]) count++;
    pippin_stop_filter filter;
    pippin_buffer out = {0};
    require(pippin_stop_filter_init(&filter, stops, count, NULL) == PIPPIN_OK);
    for (; *pieces; pieces++)
        pippin_buffer_add_byte(&out, pippin_stop_filter_push(&filter, *pieces, strlen(*pieces), &out) ? '$' : '|');
    assert_int_equal(pippin_stop_filter_finish(&filter, &out), stopped);
    pippin_stop_filter_free(&filter);
    expect_text(&out, wanted);
}

static void stop_strings_are_held_back(void **state) {
    (void)state;
    expect_filtered(LIST("END"), LIST("ok E", "N", "D!", "more"), "ok ||$$", true);
    expect_filtered(LIST("END"), LIST("ok E", "N"), "ok ||EN", false);
    expect_filtered(LIST("aab"), LIST("aaab"), "a$", true);
    expect_filtered(LIST("bc", "abcd"), LIST("xabc", "d"), "x|$", true);
    expect_filtered(LIST("bc", "abcd"), LIST("xabc"), "x|a", true);
    expect_filtered(LIST(""), LIST("a", "b"), "a|b|", false);
    expect_filtered(LIST("\xc3\xa9"), LIST("\xc3\xa8", "\xc3\xa9"), "\xc3\xa8|$", true);

    pippin_stop_filter filter;
    pippin_error err;
    assert_fails(pippin_stop_filter_init(&filter, LIST("a", "\xa9"), 2, &err), &err, "not valid UTF-8");
    assert_fails(pippin_stop_filter_init(&filter, NULL, PIPPIN_MAX_STOP_STRINGS + 1, &err), &err, "the limit is");
}

static void random_word(uint64_t *seed, char *out, size_t size) {
    for (size_t i = 0; i < size; i++) out[i] = (char)('a' + random_next(seed) % 3);
    out[size] = 0;
}

static void any_cutting_stops_at_the_earliest_match(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int round = 0; round < 5000; round++) {
        char text[25], stops[3][8];
        random_word(&seed, text, sizeof text - 1);
        size_t size = strlen(text), earliest = size;
        for (size_t i = 0; i < 3; i++) {
            random_word(&seed, stops[i], 2 + random_next(&seed) % 5);
            const char *found = strstr(text, stops[i]);
            if (found) earliest = pippin_min(earliest, (size_t)(found - text));
        }
        pippin_stop_filter filter;
        pippin_buffer out = {0};
        require(pippin_stop_filter_init(&filter, LIST(stops[0], stops[1], stops[2]), 3, NULL) == PIPPIN_OK);
        for (size_t at = 0, step; at < size; at += step) {
            step = pippin_min(random_next(&seed) % 6, size - at);
            pippin_stop_filter_push(&filter, text + at, step, &out);
        }
        assert_int_equal(pippin_stop_filter_finish(&filter, &out), earliest < size);
        pippin_stop_filter_free(&filter);
        text[earliest] = 0;
        expect_text(&out, text);
    }
}

static void expect_split(const char *prompt, const char *text, const char *reasoning, const char *content) {
    for (size_t size = strlen(text), step = 1; step <= size; step++) {
        pippin_reasoning_splitter splitter;
        pippin_buffer thought = {0}, answer = {0};
        pippin_reasoning_splitter_init(&splitter, prompt, strlen(prompt));
        for (size_t at = 0; at < size; at += step)
            pippin_reasoning_splitter_push(&splitter, text + at, pippin_min(step, size - at), &thought, &answer);
        pippin_reasoning_splitter_finish(&splitter, &thought, &answer);
        pippin_reasoning_splitter_free(&splitter);
        expect_text(&thought, reasoning);
        expect_text(&answer, content);
    }
}

static void reasoning_is_kept_apart(void **state) {
    (void)state;
    expect_split("assistant\n<think>\n", "x</think>y", "x", "y");
    expect_split("", "\n<think>\na\n\nb\n</think>\n\n c\n", "a\n\nb", " c\n");
    expect_split("", "<think>a<</th\n</think>b</think>", "a<</th", "b</think>");
    expect_split("", "<think>\n\n</think>\n\nb", "", "b");
    expect_split("", "<think>cut off </thi", "cut off </thi", "");
    expect_split("<think>\n\n</think>\n\n", "answer", "", "answer");
    expect_split("", " \n<thing> <think>", "", " \n<thing> <think>");
    expect_split("", " <thi", "", " <thi");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(characters_are_never_split),
        cmocka_unit_test(stop_strings_are_held_back),
        cmocka_unit_test(any_cutting_stops_at_the_earliest_match),
        cmocka_unit_test(reasoning_is_kept_apart),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
