/* The API's contract. tests/python compares ids with the reference. */
#include "support/check.h"

#include <pthread.h>

#include "base/file.h"
#include "base/output.h"
#include "text/tokenizer.h"

static const char description[] =
    "{\"added_tokens\":[{\"id\":6,\"content\":\"<s>\",\"special\":true},{\"id\":7,\"content\":\"\\u00e9!\"}],"
    "\"normalizer\":{\"type\":\"NFC\"},"
    "\"pre_tokenizer\":{\"type\":\"Sequence\",\"pretokenizers\":[{\"type\":\"Split\",\"behavior\":\"Isolated\","
    "\"pattern\":{\"Regex\":\"[\\\\d-]{1,3}\"}},{\"type\":\"ByteLevel\",\"use_regex\":false}]},"
    "\"post_processor\":{\"type\":\"BertProcessing\",\"cls\":[\"<s>\",6],\"sep\":[\"<s>\",6]},"
    "\"model\":{\"vocab\":{\"a\":0,\"b\":1,\"\\u0120\":2,\"ab\":3,\"\\u0120ab\":4,\"\\u00c3\":20},"
    "\"merges\":[\"a b\",[\"\\u0120\",\"ab\"]]}}";

typedef struct {
    char *folder, *path;
    pippin_tokenizer *tokenizer;
} fixture;

static pippin_status open_text(const fixture *f, const char *text, size_t size, pippin_tokenizer **out,
                               pippin_error *err) {
    require(pippin_write_file(f->path, text, size, NULL) == PIPPIN_OK);
    return pippin_tokenizer_open(f->folder, out, err);
}

static int set_up(void **state) {
    static fixture f;
    f.folder = scratch_create();
    f.path = pippin_path_join(f.folder, "tokenizer.json");
    *state = &f;
    return open_text(&f, description, strlen(description), &f.tokenizer, NULL);
}

static int tear_down(void **state) {
    fixture *f = *state;
    pippin_tokenizer_close(f->tokenizer);
    free(f->path);
    scratch_remove(f->folder);
    return 0;
}

static void tokens_by_id_and_by_text(void **state) {
    const pippin_tokenizer *tokenizer = ((fixture *)*state)->tokenizer;
    size_t size;
    assert_int_equal(pippin_tokenizer_vocab_size(tokenizer), 21);
    assert_memory_equal(pippin_tokenizer_token_bytes(tokenizer, 4, &size), " ab", 3);
    assert_int_equal(size, 3);
    static const int32_t absent[] = {-1, 5, 21, INT32_MAX};
    for (size_t i = 0; i < PIPPIN_COUNT(absent); i++) {
        assert_null(pippin_tokenizer_token_bytes(tokenizer, absent[i], &size));
        assert_false(size || pippin_tokenizer_is_special(tokenizer, absent[i]));
    }
    assert_int_equal(pippin_tokenizer_token_id(tokenizer, " ab", 3), 4);
    assert_int_equal(pippin_tokenizer_token_id(tokenizer, "<s>", 3), 6);
    assert_int_equal(pippin_tokenizer_token_id(tokenizer, "ba", 2), -1);
    assert_true(pippin_tokenizer_is_special(tokenizer, 6) && !pippin_tokenizer_is_special(tokenizer, 7));
}

static void decoding_and_bad_arguments(void **state) {
    const pippin_tokenizer *tokenizer = ((fixture *)*state)->tokenizer;
    pippin_error err;
    char *text;
    const int32_t ids[] = {6, 3, 999, 7, 20, -1};
    assert_ok(pippin_tokenizer_decode(tokenizer, ids, 5, PIPPIN_DECODE_SKIP_SPECIAL, &text, NULL, &err), &err);
    assert_string_equal(text, "ab\xc3\xa9!\xef\xbf\xbd");
    pippin_free(text);
    assert_fails(pippin_tokenizer_decode(tokenizer, ids, 6, 0, &text, NULL, &err), &err, "id -1");
    int32_t *encoded;
    size_t count;
    assert_fails(pippin_tokenizer_encode(tokenizer, "ab\xff", 3, 0, &encoded, &count, &err), &err, "UTF-8 at byte 2");
    assert_fails(pippin_tokenizer_encode(tokenizer, "ab", 2, 4, &encoded, &count, &err), &err, "flags");
    assert_ok(pippin_tokenizer_encode(tokenizer, NULL, 0, 0, &encoded, &count, &err), &err);
    assert_int_equal(count, 0);
    pippin_free(encoded);
}

/* Returns NULL when every result is right. */
static void *encode_often(void *tokenizer) {
    static const char text[] = "ab ab<s>e\xcc\x81! ab";
    static const int32_t wanted[] = {6, 3, 4, 6, 7, 4, 6};
    bool right = true;
    for (int i = 0; i < 50 && right; i++) {
        int32_t *ids;
        size_t count;
        pippin_tokenizer_encode(tokenizer, text, strlen(text), PIPPIN_ENCODE_PARSE_SPECIAL | PIPPIN_ENCODE_ADD_SPECIAL,
                                &ids, &count, NULL);
        right = count == PIPPIN_COUNT(wanted) && !memcmp(ids, wanted, sizeof wanted);
        pippin_free(ids);
    }
    return right ? NULL : tokenizer;
}

static void threads_share_a_tokenizer(void **state) {
    pippin_tokenizer *tokenizer = ((fixture *)*state)->tokenizer;
    pthread_t other;
    require(!pthread_create(&other, NULL, encode_often, tokenizer));
    void *mine = encode_often(tokenizer), *theirs;
    pthread_join(other, &theirs);
    assert_true(!mine && !theirs);
}

static void damaged_files_are_named(void **state) {
    const fixture *f = *state;
    pippin_tokenizer *tokenizer;
    pippin_error err;
    size_t size = strlen(description);
    for (size_t cut = 0; cut < size; cut++)
        assert_fails(open_text(f, description, cut, &tokenizer, &err), &err, f->path);
    for (size_t at = 0; at < size; at++) {
        for (const char *byte = "9[{"; *byte; byte++) {
            char changed[sizeof description];
            memcpy(changed, description, sizeof description);
            changed[at] = *byte;
            if (open_text(f, changed, size, &tokenizer, &err) == PIPPIN_OK)
                encode_often(tokenizer); /* Any ids will do; the sanitizers judge. */
            else
                assert_true(!tokenizer && strstr(err.message, f->path));
            pippin_tokenizer_close(tokenizer);
        }
    }
    pippin_remove_tree(f->path);
    assert_fails(pippin_tokenizer_open(f->folder, &tokenizer, &err), &err, "tokenizer.json: No such file");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tokens_by_id_and_by_text),
        cmocka_unit_test(decoding_and_bad_arguments),
        cmocka_unit_test(threads_share_a_tokenizer),
        cmocka_unit_test(damaged_files_are_named),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
