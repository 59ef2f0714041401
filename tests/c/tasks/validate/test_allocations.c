/* Running out of memory, or being cancelled, ends a validation. It never becomes a verdict on the package. */
#include <string.h>

#include "base/file.h"
#include "support/allocations.h"
#include "support/check.h"
#include "support/tiny_model.h"

enum { TRIALS = 160 };

static pippin_error err;

typedef struct {
    char *source, *release;
    pippin_validate_options options;
} fixture;

static int set_up(void **state) {
    static fixture f;
    f = (fixture){tiny_model_create((tiny_model_options){0}), scratch_create(), PIPPIN_VALIDATE_OPTIONS_INIT};
    static const char *const skip[] = {"compile"};
    f.options.against = f.source;
    f.options.max_tokens = 2;
    f.options.min_top1 = 0;
    f.options.threads = 1;
    f.options.keep_report = true;
    f.options.skip = skip;
    f.options.skip_count = PIPPIN_COUNT(skip);
    pippin_convert_options convert = {sizeof convert, PIPPIN_QUANTIZE_INT8, .max_context_length = 8, .threads = 1};
    char *package = pippin_path_join(f.release, "m.mlpackage"), *report;
    assert_ok(pippin_convert(f.source, package, &convert, &report, &err), &err);
    pippin_free(report);
    free(package);
    *state = &f;
    return 0;
}

static int tear_down(void **state) {
    fixture *f = *state;
    scratch_remove(f->source);
    scratch_remove(f->release);
    return 0;
}

/* Evenly spaced ones, or all with PIPPIN_TEST_ALL_ALLOCATIONS set. Leaks show under the address sanitizer. */
static void allocations_may_fail(void **state) {
    const fixture *f = *state;
    char *expected, *json;
    bool ok;
    allocations_reset(0);
    assert_ok(pippin_validate(f->release, &f->options, &ok, &expected, &err), &err);
    if (!ok) fail_msg("%s", expected);
    size_t total = allocations_made(), step = getenv("PIPPIN_TEST_ALL_ALLOCATIONS") ? 1 : total / TRIALS + 1;
    for (size_t failing = 1; failing <= total; failing += step) {
        allocations_reset(failing);
        pippin_status status = pippin_validate(f->release, &f->options, &ok, &json, &err);
        allocations_reset(0);
        if (status == PIPPIN_OK)
            assert_string_equal(json, expected);
        else if (json || ok || !strstr(err.message, "memory"))
            fail_msg("allocation %zu: %s", failing, err.message);
        pippin_free(json);
    }
    pippin_free(expected);
}

static bool count_down(void *user, const char *package, const char *check) {
    assert_string_equal(package, "m.mlpackage");
    assert_non_null(check);
    return (*(size_t *)user)-- > 0;
}

static void any_step_may_be_cancelled(void **state) {
    const fixture *f = *state;
    pippin_validate_options options = f->options;
    size_t left, allowed = 0;
    options.progress = count_down;
    options.user = &left;
    bool ok;
    char *json;
    for (left = 0; pippin_validate(f->release, &options, &ok, &json, &err) == PIPPIN_ERR_CANCELLED; left = ++allowed)
        assert_null(json);
    assert_true(ok && !left && allowed > 14);
    pippin_free(json);
}

static void an_unknown_check_is_refused(void **state) {
    const fixture *f = *state;
    pippin_validate_options options = f->options;
    options.skip = (const char *[]){"hashes"};
    bool ok;
    char *json;
    assert_fails(pippin_validate(f->release, &options, &ok, &json, &err), &err, "no check named hashes");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(allocations_may_fail),
        cmocka_unit_test(any_step_may_be_cancelled),
        cmocka_unit_test(an_unknown_check_is_refused),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
