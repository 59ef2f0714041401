/* A damaged package gets a verdict or a message: never a crash, a leak or a hang. */
#include "base/file.h"
#include "pippin.h"
#include "support/check.h"
#include "support/files.h"

#define MODEL_FILE "Data/com.apple.CoreML/model.mlmodel"
#define TINY PIPPIN_TEST_DATA "/tiny.mlpackage"

enum { CHANGES = 1000 };

static const char *const files[] = {"Manifest.json", MODEL_FILE, "Data/com.apple.CoreML/weights/weight.bin"};

typedef struct {
    char *folder, *path;
    pippin_buffer contents[PIPPIN_COUNT(files)];
} package;

static bool passes(const package *p) {
    pippin_validate_options options = PIPPIN_VALIDATE_OPTIONS_INIT;
    options.threads = 1;
    options.max_tokens = 2;
    options.skip = (const char *[]){"compile"};
    options.skip_count = 1;
    pippin_error err = {0};
    bool ok;
    char *json;
    pippin_status status = pippin_validate(p->path, &options, &ok, &json, &err);
    assert_true(status == PIPPIN_OK ? ok == !strstr(json, "\"failed\"") : !ok && err.message[0]);
    pippin_free(json);
    return ok;
}

static void put(const package *p, size_t file, size_t size) {
    write_scratch_file(p->path, files[file], p->contents[file].data, size);
}

static package copy_of(const char *source) {
    package p = {scratch_create()};
    require((p.path = pippin_path_join(p.folder, "m.mlpackage")));
    for (size_t file = 0; file < PIPPIN_COUNT(files); file++) {
        read_scratch_file(source, files[file], &p.contents[file]);
        put(&p, file, p.contents[file].size);
    }
    assert_true(passes(&p));
    return p;
}

static void discard(package *p) {
    assert_true(passes(p));
    for (size_t file = 0; file < PIPPIN_COUNT(files); file++) pippin_buffer_free(&p->contents[file]);
    free(p->path);
    scratch_remove(p->folder);
}

static void a_package_may_be_cut_at_any_length(void **state) {
    (void)state;
    package p = copy_of(TINY);
    for (size_t file = 0; file < PIPPIN_COUNT(files); file++) {
        const pippin_buffer *content = &p.contents[file];
        for (size_t size = 0; size <= content->size; size++) {
            put(&p, file, size);
            bool only_space_is_lost = !file && strspn(content->data + size, " \n") == content->size - size;
            assert_int_equal(passes(&p), size == content->size || only_space_is_lost);
        }
    }
    discard(&p);
}

static void any_byte_may_be_changed(void **state) {
    package p = copy_of(*state);
    size_t total = 0, failures = 0;
    for (size_t file = 0; file < PIPPIN_COUNT(files); file++) total += p.contents[file].size;
    for (uint64_t seed = 1, left = CHANGES; left--;) {
        size_t at = random_next(&seed) % total, file = 0;
        while (file + 1 < PIPPIN_COUNT(files) && at >= p.contents[file].size) at -= p.contents[file++].size;
        char *byte = &p.contents[file].data[at], old = *byte;
        *byte = (char)(old ^ (left % 2 ? 1 << random_next(&seed) % 8 : 1 + (int)(random_next(&seed) % 255)));
        put(&p, file, p.contents[file].size);
        failures += !passes(&p);
        *byte = old;
        put(&p, file, p.contents[file].size);
    }
    assert_in_range(failures, CHANGES / 4, CHANGES - 1); /* Many a changed weight or name is as good as the old one. */
    discard(&p);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_package_may_be_cut_at_any_length),
        cmocka_unit_test_prestate(any_byte_may_be_changed, (void *)TINY),
        cmocka_unit_test_prestate(any_byte_may_be_changed,
                                  (void *)PIPPIN_TEST_DATA "/../fuzz/packages/converted-int4.mlpackage"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
