#include "formats/package.h"
#include "support/allocations.h"
#include "support/check.h"

/* Leaks show under the address sanitizer. */
static void any_allocation_may_fail(void **state) {
    const char *path = *state;
    pippin_error err;
    pippin_graph *graph;
    allocations_reset(0);
    assert_ok(pippin_package_read_with(pippin_package_read_into, path, &graph, &err), &err);
    pippin_graph_destroy(graph);
    size_t total = allocations_made();
    assert_true(total > 0);
    for (size_t failing = 1; failing <= total; failing++) {
        allocations_reset(failing);
        pippin_status status = pippin_package_read_with(pippin_package_read_into, path, &graph, &err);
        allocations_reset(0);
        assert_fails(status, &err, "out of memory");
        assert_int_equal(status, PIPPIN_ERR_NOMEM);
        assert_null(graph);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(any_allocation_may_fail, PIPPIN_TEST_DATA "/tiny.mlpackage"),
        cmocka_unit_test_prestate(any_allocation_may_fail, PIPPIN_TEST_DATA "/tiny.mlmodelc"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
