/* Streamed text from a vocabulary with byte fallback and a space before the first word. */
#include "support/check.h"

#include "base/file.h"
#include "base/output.h"
#include "tasks/generate/transcript.h"

enum { START, SPACED_A, A, NEWLINE, LEAD, TRAIL, BYTE_A, END = -1 };

static const char description[] =
    "{\"added_tokens\":[{\"content\":\"<s>\",\"special\":true}],\"decoder\":{\"type\":\"Sequence\",\"decoders\":["
    "{\"type\":\"Replace\",\"pattern\":{\"String\":\"▁\"},\"content\":\" \"},{\"type\":\"ByteFallback\"},"
    "{\"type\":\"Fuse\"},{\"type\":\"Strip\",\"content\":\" \",\"start\":1,\"stop\":0}]},"
    "\"model\":{\"byte_fallback\":true,\"merges\":[],"
    "\"vocab\":{\"<s>\":0,\"▁a\":1,\"a\":2,\"<0x0A>\":3,\"<0xC3>\":4,\"<0xA9>\":5,\"<0x61>\":6}}}";

static int set_up(void **state) {
    char *folder = scratch_create(), *path = pippin_path_join(folder, "tokenizer.json");
    pippin_tokenizer *tokenizer;
    require(pippin_write_file(path, description, strlen(description), NULL) == PIPPIN_OK);
    pippin_status status = pippin_tokenizer_open(folder, &tokenizer, NULL);
    *state = tokenizer;
    free(path);
    scratch_remove(folder);
    return status;
}

static int tear_down(void **state) {
    pippin_tokenizer_close(*state);
    return 0;
}

/* A bar follows what each token gave. */
static void expect(void **state, int32_t prompt, const char *stop, const int32_t *ids, const char *wanted) {
    pippin_transcript transcript = {0};
    pippin_generate_options options = {.max_tokens = 8, .stop = &stop, .stop_count = 1};
    require(pippin_transcript_start(&transcript, *state, &options, &prompt, 1, NULL) == PIPPIN_OK);
    for (; *ids != END && !transcript.stopped; ids++) {
        require(pippin_transcript_push(&transcript, *ids, NULL) == PIPPIN_OK);
        pippin_buffer_add_byte(&transcript.content, '|');
    }
    require(pippin_transcript_finish(&transcript, NULL) == PIPPIN_OK);
    assert_string_equal(transcript.content.data, wanted);
    pippin_transcript_free(&transcript);
}

static void the_first_space_stays_only_where_a_text_goes_on(void **state) {
    const int32_t ids[] = {SPACED_A, SPACED_A, END};
    expect(state, START, "", ids, "a| a|");
    expect(state, A, "", ids, " a| a|");
}

static void byte_tokens_wait_for_the_end_of_their_run(void **state) {
    expect(state, A, "", (const int32_t[]){LEAD, TRAIL, A, NEWLINE, END}, "||éa||\n");
    expect(state, A, "", (const int32_t[]){NEWLINE, LEAD, END}, "||\xef\xbf\xbd\xef\xbf\xbd");
}

static void a_stop_string_in_byte_tokens_stops_at_once(void **state) {
    expect(state, A, "\n", (const int32_t[]){LEAD, TRAIL, NEWLINE, NEWLINE, END}, "||é|");
    expect(state, A, "a\n", (const int32_t[]){SPACED_A, NEWLINE, A, END}, " ||");
}

static void tokens_are_found_by_what_they_stand_for(void **state) {
    size_t size;
    assert_memory_equal(pippin_tokenizer_token_bytes(*state, SPACED_A, &size), " a", 2);
    assert_int_equal(size, 2);
    assert_int_equal(pippin_tokenizer_token_id(*state, " a", 2), SPACED_A);
    assert_int_equal(pippin_tokenizer_token_id(*state, "a", 1), A);
    assert_int_equal(pippin_tokenizer_token_id(*state, "\n", 1), NEWLINE);
    assert_int_equal(pippin_tokenizer_token_id(*state, "<s>", 3), START);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_space_stays_only_where_a_text_goes_on),
        cmocka_unit_test(byte_tokens_wait_for_the_end_of_their_run),
        cmocka_unit_test(a_stop_string_in_byte_tokens_stops_at_once),
        cmocka_unit_test(tokens_are_found_by_what_they_stand_for),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
