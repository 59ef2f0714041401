/* The parts of JSON and text decoding that the comparison with Python's json does not reach. */
#include <math.h>
#include <string.h>

#include "base/encoding.h"
#include "base/json.h"
#include "support/check.h"

static void every_prefix_is_refused_without_reading_past_it(void **state) {
    (void)state;
    static const char whole[] = "{\"a\\ud83d\\ude00\xc3\xa9\": [-1.5e+3, true, null, \"\\n\"], \"b\": {}}";
    for (size_t size = 1; size < sizeof whole; size++) {
        char *exact = malloc(size);
        require(exact);
        pippin_arena arena = {0};
        const pippin_json *value;
        pippin_status status = pippin_json_parse(&arena, memcpy(exact, whole, size), size, &value, NULL);
        assert_int_equal(status, size == strlen(whole) ? PIPPIN_OK : PIPPIN_ERR_FORMAT);
        pippin_arena_free(&arena);
        free(exact);
    }
}

static void integers_are_given_only_when_they_fit(void **state) {
    (void)state;
    static const char text[] = "[-9223372036854775808, 9223372036854775808, 1.0]";
    pippin_arena arena = {0};
    pippin_error err;
    const pippin_json *list;
    assert_fails(pippin_json_parse(&arena, "NaN", 3, &list, &err), &err, "expected a value");
    require(pippin_json_parse(&arena, text, strlen(text), &list, &err) == PIPPIN_OK);
    int64_t integer = 0;
    double real = 0;
    assert_true(pippin_json_int(&list->items[0], &integer));
    assert_false(pippin_json_int(&list->items[1], &integer) || pippin_json_int(&list->items[2], &integer));
    assert_true(integer == INT64_MIN);
    assert_true(pippin_json_number(&list->items[1], &real) && real == 0x1p63);
    pippin_arena_free(&arena);
}

static void the_writer_never_makes_invalid_json(void **state) {
    (void)state;
    pippin_buffer out = {0};
    pippin_json_writer writer = {.out = &out};
    pippin_json_begin_object(&writer, NULL);
    pippin_json_put_string(&writer, "cut", "a\xc3");
    pippin_json_put_string(&writer, "none", NULL);
    pippin_json_put_float(&writer, "nan", NAN);
    pippin_json_end_object(&writer);
    assert_string_equal(pippin_buffer_text(&out), "{\"cut\":\"a\xef\xbf\xbd\",\"none\":null,\"nan\":null}");
    assert_true(writer.non_finite);
    pippin_buffer_free(&out);
}

static void text_loses_its_mark_and_keeps_its_nuls(void **state) {
    (void)state;
    pippin_buffer out = {0};
    pippin_error err;
    assert_ok(pippin_decode_text((pippin_encoding){0}, true, "\xef\xbb\xbfx\0\r\n", 7, &out, &err), &err);
    assert_int_equal(out.size, 4);
    assert_memory_equal(out.data, "x\0\r\n", 4);
    pippin_buffer_truncate(&out, 0);
    assert_fails(pippin_decode_text((pippin_encoding){0}, false, "a\r\n\xe9", 4, &out, &err), &err, "line 2 is not");
    pippin_buffer_free(&out);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_prefix_is_refused_without_reading_past_it),
        cmocka_unit_test(integers_are_given_only_when_they_fit),
        cmocka_unit_test(the_writer_never_makes_invalid_json),
        cmocka_unit_test(text_loses_its_mark_and_keeps_its_nuls),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
