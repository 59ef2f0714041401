/* Nested blocks, a list, an image and a classifier: see tests/data/make_blocks_package.py. */
#include <pippin.h>

#include "support/allocations.h"
#include "support/check.h"

static pippin_status classify(void) {
    static const uint8_t pixels[] = {1, 5, 2};
    const pippin_ndarray image = {"x", PIPPIN_ELEMENT_UINT8, 4, (const int64_t[]){1, 1, 1, 3}, pixels};
    pippin_model_options options = {.size = sizeof options, .threads = 1};
    pippin_model *model;
    pippin_ndarrays *outputs = NULL;
    pippin_status status = pippin_model_open(PIPPIN_TEST_DATA "/blocks.mlpackage", &options, &model, NULL);
    if (status == PIPPIN_OK) status = pippin_predict(model, NULL, NULL, &image, 1, &outputs, NULL);
    if (status == PIPPIN_OK) {
        const pippin_feature_info *label = pippin_model_feature(model, NULL, PIPPIN_FEATURE_OUTPUT, 0);
        assert_string_equal(label->labels[*(const int32_t *)outputs->items[0].data], "20");
        assert_memory_equal(outputs->items[1].data, ((const float[]){4, 16, 7}), 3 * sizeof(float));
    }
    pippin_ndarrays_free(outputs);
    pippin_model_close(model);
    return status;
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    allocations_reset(0);
    assert_int_equal(classify(), PIPPIN_OK);
    size_t refused = 0;
    for (size_t failing = 1, count = allocations_made(); failing <= count; failing++) {
        allocations_reset(failing);
        refused += classify() != PIPPIN_OK;
    }
    allocations_reset(0);
    assert_true(refused > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_allocation_may_fail)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
