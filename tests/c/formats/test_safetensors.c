/* Agreement with the safetensors library, both ways, is shown by the Python tests of `predict`. */
#include "base/buffer.h"
#include "formats/safetensors.h"
#include "support/check.h"

/* Indexes a file with this header, whose quotes are written as apostrophes, and 8 bytes of data. */
static pippin_status index_header(const char *header, size_t *count, pippin_error *err) {
    uint64_t size = strlen(header);
    pippin_buffer file = {0};
    pippin_buffer_add(&file, &size, sizeof size);
    for (const char *c = header; *c; c++) pippin_buffer_add_byte(&file, *c == '\'' ? '"' : *c);
    pippin_buffer_add_text(&file, "12345678");
    pippin_arena arena = {0};
    pippin_safetensors tensors;
    pippin_status status =
        pippin_safetensors_index(&arena, (pippin_bytes){(uint8_t *)file.data, file.size}, &tensors, err);
    *count = tensors.count;
    pippin_arena_free(&arena);
    pippin_buffer_free(&file);
    return status;
}

static void scalars_empty_tensors_and_metadata_are_read(void **state) {
    (void)state;
    pippin_error err;
    size_t count;
    assert_ok(index_header("{'__metadata__':{'format':'pt'},'a':{'dtype':'I64','shape':[],'data_offsets':[0,8]},"
                           "'b':{'dtype':'F32','shape':[0,3],'data_offsets':[8,8]}}  ",
                           &count, &err),
              &err);
    assert_int_equal(count, 2);
}

static void bad_headers_are_refused(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"[]", "not a JSON object"},
        {"{'a':", "header"},
        {"{'a':1}", "tensor a: no dtype"},
        {"{'a':{'dtype':'F8_E5M2','shape':[8],'data_offsets':[0,8]}}", "F8_E5M2 is not supported"},
        {"{'a':{'dtype':'U8','shape':[-1],'data_offsets':[0,8]}}", "negative"},
        {"{'a':{'dtype':'U8','shape':[4294967296,4294967296],'data_offsets':[0,0]}}", "too large"},
        {"{'a':{'dtype':'U8','shape':[1,1,1,1,1,1,1,1,8],'data_offsets':[0,8]}}", "rank 9"},
        {"{'a':{'dtype':'F32','shape':[3],'data_offsets':[0,8]}}", "takes 12 bytes, but 8"},
        {"{'a':{'dtype':'F32','shape':[2],'data_offsets':[4,12]}}", "4 bytes past the end"},
        {"{'a':{'dtype':'F32','shape':[2],'data_offsets':[-8,0]}}", "data_offsets"},
        {"{'a':{'dtype':'F32','shape':[2],'data_offsets':[8,0]}}", "data_offsets"},
        {"{'a\\u0000b':{'dtype':'F32','shape':[2],'data_offsets':[0,8]}}", "NUL"},
        {"{'a':{'dtype':'I64','shape':[],'data_offsets':[0,8]},'b':{'dtype':'I64','shape':[],'data_offsets':[0,8]}}",
         "overlap"},
    };
    pippin_error err;
    size_t count;
    for (size_t i = 0; i < PIPPIN_COUNT(cases); i++)
        assert_fails(index_header(cases[i][0], &count, &err), &err, cases[i][1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scalars_empty_tensors_and_metadata_are_read),
        cmocka_unit_test(bad_headers_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
