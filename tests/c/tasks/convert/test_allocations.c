#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "support/allocations.h"
#include "support/check.h"
#include "support/tiny_model.h"

static pippin_error err;

typedef struct {
    char *source, *scratch, folder[512], output[600];
    pippin_convert_options options;
} fixture;

static int set_up(void **state) {
    static fixture f;
    f = (fixture){tiny_model_create((tiny_model_options){.layers = 1}), scratch_create(),
                  .options = PIPPIN_CONVERT_OPTIONS_INIT};
    snprintf(f.folder, sizeof f.folder, "%s/release", f.scratch);
    snprintf(f.output, sizeof f.output, "%s/a.mlpackage", f.folder);
    f.options.threads = 1;
    f.options.max_context_length = 8;
    *state = &f;
    return 0;
}

static int tear_down(void **state) {
    scratch_remove(((fixture *)*state)->source);
    scratch_remove(((fixture *)*state)->scratch);
    return 0;
}

/* The report holds every file's hash. Leaks show under the address sanitizer. */
static void fail_each_allocation(const fixture *f, const char *output, size_t step) {
    char *expected, *report;
    allocations_reset(0);
    assert_ok(pippin_convert(f->source, output, &f->options, &expected, &err), &err);
    for (size_t failing = 1, total = allocations_made(); failing <= total; failing += step) {
        pippin_remove_tree(f->folder);
        allocations_reset(failing);
        pippin_status status = pippin_convert(f->source, output, &f->options, &report, &err);
        allocations_reset(0);
        if (status == PIPPIN_OK)
            assert_string_equal(report, expected);
        else if (!strstr(err.message, "memory") || pippin_is_folder(f->folder))
            fail_msg("allocation %zu: %s", failing, err.message);
        pippin_free(report);
    }
    pippin_free(expected);
}

static void any_allocation_may_fail(void **state) {
    fixture *f = *state;
    f->options.calibrate_self = true;
    f->options.calibration_tokens = 2;
    fail_each_allocation(f, f->output, 1);
}

static void any_allocation_for_parts_may_fail(void **state) {
    fixture *f = *state;
    f->options.target = PIPPIN_TARGET_NEURAL_ENGINE;
    f->options.quantize = PIPPIN_QUANTIZE_INT8;
    f->options.max_context_length = 2;
    fail_each_allocation(f, f->folder, getenv("PIPPIN_TEST_ALL_ALLOCATIONS") ? 1 : 11);
}

static bool count_down(void *user, pippin_convert_stage stage, uint64_t done, uint64_t total) {
    (void)stage;
    assert_true(done <= total);
    return (*(size_t *)user)-- > 0;
}

static void it_may_be_cancelled_at_any_point(void **state) {
    fixture *f = *state;
    size_t left, calls = 0;
    f->options.calibrate_self = true;
    f->options.calibration_tokens = 4;
    f->options.progress = count_down;
    f->options.user = &left;
    char *report;
    for (;; calls++) {
        left = calls;
        pippin_status status = pippin_convert(f->source, f->output, &f->options, &report, &err);
        if (status == PIPPIN_OK) break;
        require(status == PIPPIN_ERR_CANCELLED && !pippin_is_folder(f->folder));
    }
    assert_true(calls > 10);
    pippin_free(report);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(any_allocation_may_fail, set_up, tear_down),
        cmocka_unit_test_setup_teardown(any_allocation_for_parts_may_fail, set_up, tear_down),
        cmocka_unit_test_setup_teardown(it_may_be_cancelled_at_any_point, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
