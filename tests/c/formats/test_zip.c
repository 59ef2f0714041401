/* archive.zip was written by Python's zipfile, with ZIP64_LIMIT lowered so that it has every ZIP64 record. */
#include <stdlib.h>

#include "base/mapping.h"
#include "formats/zip.h"
#include "support/check.h"

enum { DEFLATED_SIZE = 5000 };

/* The content of one entry, which has `size` bytes if it can be had at all. */
static pippin_status extract(pippin_bytes file, const char *name, void *out, size_t size, pippin_error *err) {
    pippin_arena arena = {0};
    pippin_zip zip;
    pippin_status status = pippin_zip_index(&arena, file, &zip, err);
    const pippin_zip_entry *entry = pippin_zip_find(&zip, name);
    if (status == PIPPIN_OK)
        status = entry && entry->size == size ? pippin_zip_extract(entry, out, err) : PIPPIN_ERR_IO;
    pippin_arena_free(&arena);
    return status;
}

static void assert_pattern(const uint8_t *content) {
    for (size_t i = 0; i < DEFLATED_SIZE; i++) assert_int_equal(content[i], i % 7);
}

static void entries_have_their_content(void **state) {
    (void)state;
    pippin_error err;
    pippin_bytes file;
    uint8_t content[DEFLATED_SIZE];
    assert_ok(pippin_map_file(PIPPIN_TEST_DATA "/archive.zip", &file, &err), &err);
    assert_true(pippin_is_zip(file));
    assert_ok(extract(file, "stored.txt", content, 5, &err), &err);
    assert_memory_equal(content, "hello", 5);
    assert_ok(extract(file, "folder/", NULL, 0, &err), &err);
    assert_ok(extract(file, "folder/empty", NULL, 0, &err), &err);
    assert_ok(extract(file, "folder/deflated", content, sizeof content, &err), &err);
    assert_pattern(content);
    pippin_unmap_file(&file);
}

static void damage_never_gives_other_content(void **state) {
    (void)state;
    pippin_error err;
    pippin_bytes file;
    uint8_t content[DEFLATED_SIZE];
    assert_ok(pippin_map_file(PIPPIN_TEST_DATA "/archive.zip", &file, &err), &err);
    uint8_t *copy = malloc(file.size);
    for (size_t i = 0; i < file.size; i++) {
        memcpy(copy, file.data, file.size);
        assert_int_equal(extract((pippin_bytes){copy, i}, "stored.txt", content, 5, &err), PIPPIN_ERR_FORMAT);
        copy[i] ^= 0x55;
        if (extract((pippin_bytes){copy, file.size}, "folder/deflated", content, sizeof content, &err) == PIPPIN_OK)
            assert_pattern(content);
    }
    free(copy);
    pippin_unmap_file(&file);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(entries_have_their_content),
        cmocka_unit_test(damage_never_gives_other_content),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
