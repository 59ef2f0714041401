#include "memory_table.h"
#include "support/allocations.h"

static void every_failed_allocation_is_reported(void **state) {
    (void)state;
    for (size_t i = 0; i < PIPPIN_COUNT(SAMPLE_TABLES); i++) {
        memory_source source = {SAMPLE_TABLES[i], strlen(SAMPLE_TABLES[i]), SIZE_MAX};
        allocations_reset(0);
        assert_int_equal(read_table(source, NULL), PIPPIN_OK);
        size_t count = allocations_made();
        assert_true(count > 0);
        for (size_t failing = 1; failing <= count; failing++) {
            allocations_reset(failing);
            assert_int_equal(read_table(source, NULL), PIPPIN_ERR_NOMEM);
        }
    }
    allocations_reset(0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_failed_allocation_is_reported)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
