/* A peak loop that skipped work, or claimed more than it did, would inflate the limits. */
#include "kernels/kernels.h"
#include "support/check.h"

static void every_level_does_the_work_that_it_claims(void **state) {
    (void)state;
    enum { RUN = 3 * PIPPIN_PEAK_LINE, STREAMS = 4, WORDS = RUN * STREAMS / 4, ROUNDS = 5 };
    uint32_t memory[WORDS];
    for (uint32_t i = 0; i < WORDS; i++) memory[i] = i + 1;
    for (pippin_cpu_level level = 0; level < PIPPIN_CPU_LEVEL_COUNT; level++) {
        if (!pippin_cpu_supports(level)) continue;
        const pippin_peak_kernels *peak = pippin_kernels_select(level).peak;
        assert_int_equal(peak->read((const uint8_t *)memory, RUN, STREAMS), WORDS * (WORDS + 1) / 2);
        /* Each product is 1, and some levels keep two 16-bit sums in a word. */
        uint32_t sums = peak->int8(ROUNDS);
        if (level != PIPPIN_CPU_AMX) sums = (sums >> 16) + (sums & 0xffff);
        assert_int_equal(2 * (size_t)sums, ROUNDS * peak->int8_operations);
        /* Each product is a quarter, and costs two operations. */
        assert_true(8 * (peak->fp32(ROUNDS) - peak->fp32(0)) == (float)(ROUNDS * peak->fp32_operations));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_level_does_the_work_that_it_claims)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
