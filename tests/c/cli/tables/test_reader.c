/* Damaged tables. tests/python/cli/test_tables.py puts sound ones beside Python's csv module. */
#include "base/utf8.h"
#include "memory_table.h"

static void damaged_tables_read_alike_in_pieces_of_any_size(void **state) {
    (void)state;
    static const char troublesome[] = "\"\"\n\r,;\t {}[]\\\xff\xfe\xc3\xa9\x81"; /* And its NUL. */
    uint64_t seed = 1;
    size_t with_rows = 0;
    for (int round = 0; round < 3000; round++) {
        const char *sample = SAMPLE_TABLES[round % PIPPIN_COUNT(SAMPLE_TABLES)];
        char data[256] = {0};
        size_t unit = round % 5 ? 1 : 2, size = strlen(sample) * unit; /* Some as UTF-16. */
        for (size_t i = 0; i < size; i += unit) data[i] = sample[i / unit];
        for (uint32_t edits = random_next(&seed) % 5; edits; edits--)
            data[8 + random_next(&seed) % (size - 8)] = troublesome[random_next(&seed) % sizeof troublesome];
        size -= random_next(&seed) % 4;

        const char *encoding = unit == 2 ? "utf-16le" : NULL;
        pippin_buffer whole = {0}, pieces = {0};
        pippin_status status = read_table((memory_source){data, size, SIZE_MAX, encoding}, &whole);
        assert_int_equal(read_table((memory_source){data, size, 1 + round % 7, encoding}, &pieces), status);
        assert_string_equal(pippin_buffer_text(&whole), pippin_buffer_text(&pieces));
        assert_int_equal(pippin_utf8_valid_prefix(pippin_buffer_text(&whole), whole.size), whole.size);
        with_rows += whole.size > 0;
        pippin_buffer_free(&whole);
        pippin_buffer_free(&pieces);
    }
    assert_true(with_rows > 2000);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(damaged_tables_read_alike_in_pieces_of_any_size)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
