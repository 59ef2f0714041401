#include <stdio.h>

#include "base/file.h"
#include "base/output.h"
#include "formats/inventory.h"
#include "support/check.h"

/* Of "abc", from FIPS 180. */
#define HASH "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"

static pippin_error err;

/* Single quotes stand for double ones. */
static void write_json(pippin_arena *arena, const char *folder, const char *name, const char *text) {
    char *json = pippin_arena_format(arena, "%s", text);
    require(json);
    for (char *quote = json; (quote = strchr(quote, '\''));) *quote = '"';
    assert_ok(pippin_write_file(pippin_arena_format(arena, "%s/%s", folder, name), json, strlen(json), &err), &err);
}

static void publishers_layouts_read_alike(void **state) {
    (void)state;
    static const char *const layouts[] = {
        "{'files': [{'path': 'a.mlpackage/Manifest.json', 'bytes': 3, 'sha256': '" HASH "'}]}",
        "[{'file': './a.mlpackage/Manifest.json', 'size': 3, 'hash': 'sha256:" HASH "'}]",
        "{'artifacts': [{'files': [{'path': 'Manifest.json', 'sha256': '" HASH
        "'}], 'path': 'a.mlpackage', 'sha256': '" HASH "'}]}",
        "{'packages': {'a.mlpackage': {'files': {'Manifest.json': {'size_bytes': 3, 'sha256': '" HASH "'}}}}}",
        "{'output': '/somewhere/a.mlpackage', 'hashes': {'Manifest.json': '" HASH "'}, 'source': {'x.bin': '" HASH
        "'}}",
    };
    char *folder = scratch_create();
    pippin_arena arena = {0};
    pippin_sha256 hash;
    assert_ok(pippin_sha256_of("abc", 3, &hash, &err), &err);
    assert_ok(pippin_make_folders(pippin_arena_format(&arena, "%s/validation", folder), &err), &err);
    for (size_t i = 0; i < PIPPIN_COUNT(layouts); i++) {
        pippin_inventory lists[2], none;
        write_json(&arena, folder, PIPPIN_INVENTORY_NAME, layouts[i]);
        write_json(&arena, folder, "validation/their_export_report.json", layouts[i]);
        assert_ok(pippin_inventory_read(&arena, folder, NULL, &lists[0], &err), &err);
        assert_ok(pippin_export_report_read(&arena, folder, "a.mlpackage", &lists[1], &err), &err);
        for (size_t j = 0; j < PIPPIN_COUNT(lists); j++) {
            require(lists[j].count == 1);
            assert_string_equal(lists[j].files->path, "a.mlpackage/Manifest.json");
            assert_string_equal(lists[j].files->sha256.hex, hash.hex);
            assert_true(lists[j].files->bytes == (strstr(layouts[i], ": 3") ? 3 : PIPPIN_SIZE_UNKNOWN));
        }
        assert_ok(pippin_export_report_read(&arena, folder, "b.mlpackage", &none, &err), &err);
        assert_null(none.path);
    }
    write_json(&arena, folder, PIPPIN_INVENTORY_NAME, "{'../x': '" HASH "'}");
    assert_fails(pippin_inventory_read(&arena, folder, NULL, &(pippin_inventory){0}, &err), &err, "outside");
    pippin_arena_free(&arena);
    scratch_remove(folder);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(publishers_layouts_read_alike)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
