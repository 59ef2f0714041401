/* The syntax of model.mil: damage gives an error, and nothing worse. */
#include <math.h>

#include "formats/mil_lexer.h"
#include "formats/mil_text.h"
#include "support/check.h"
#include "support/files.h"

#define FOLDER PIPPIN_TEST_DATA "/tiny.mlmodelc"

static pippin_error err;

static pippin_status transcode(const char *text, size_t size) {
    char *exact = test_malloc(size + 1);
    pippin_buffer message = {0};
    pippin_status status = pippin_mil_text_to_proto((pippin_bytes){memcpy(exact, text, size), size}, &message, &err);
    pippin_buffer_free(&message);
    test_free(exact);
    return status;
}

static void every_cut_is_refused(void **state) {
    (void)state;
    pippin_buffer text = {0};
    read_scratch_file(FOLDER, "model.mil", &text);
    assert_ok(transcode(text.data, text.size), &err);
    for (size_t size = 0; size < text.size; size++) assert_int_not_equal(transcode(text.data, size), PIPPIN_OK);
    pippin_buffer_free(&text);
}

static void a_changed_byte_is_read_or_blamed_on_its_line(void **state) {
    (void)state;
    static const char replacements[] = "\0\"([{<>}]),;=?9-.x\\\xff";
    pippin_buffer text = {0};
    read_scratch_file(FOLDER, "model.mil", &text);
    for (size_t i = 0; i < text.size; i++) {
        char before = text.data[i];
        text.data[i] = replacements[i % sizeof replacements];
        pippin_status status = transcode(text.data, text.size);
        if (status != PIPPIN_OK) assert_fails(status, &err, "line ");
        text.data[i] = before;
    }
    pippin_buffer_free(&text);
}

static double number(const char *text, pippin_status expected) {
    pippin_mil_lexer lexer = {text, text, text + strlen(text), .err = &err};
    double value = pippin_mil_float(&lexer);
    assert_int_equal(lexer.status, expected);
    return value;
}

static void floats_are_read_as_c_spells_them(void **state) {
    (void)state;
    assert_true(number("0x1.dfp-5", PIPPIN_OK) == 0x1.dfp-5);
    assert_true(number("-0x1.ep+3", PIPPIN_OK) == -15);
    assert_true(number("0x1p-24", PIPPIN_OK) == 0x1p-24);
    assert_true(number("12.5e-1", PIPPIN_OK) == 1.25);
    assert_true(number("-inf", PIPPIN_OK) == -INFINITY);
    assert_true(isnan(number("nan", PIPPIN_OK)));
    number("1.2.3", PIPPIN_ERR_FORMAT);
    number("0x1.8px", PIPPIN_ERR_FORMAT);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_cut_is_refused),
                                       cmocka_unit_test(a_changed_byte_is_read_or_blamed_on_its_line),
                                       cmocka_unit_test(floats_are_read_as_c_spells_them)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
