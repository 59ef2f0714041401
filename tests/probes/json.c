/* Rewrites the JSON file FILE in the style canonical, spaced or indented. */
#include <stdio.h>
#include <string.h>

#include "base/json.h"

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    pippin_arena arena = {0};
    pippin_buffer out = {0};
    pippin_error err;
    const pippin_json *value;
    pippin_status status = pippin_json_read_file(&arena, argv[1], &value, &err);
    if (status == PIPPIN_OK) {
        pippin_json_writer writer = {.out = &out,
                                     .sort_keys = !strcmp(argv[2], "canonical"),
                                     .spaced = !strcmp(argv[2], "spaced"),
                                     .indent = !strcmp(argv[2], "indented") ? 2 : 0};
        pippin_json_put_value(&writer, NULL, value);
        fputs(pippin_buffer_text(&out), stdout);
    } else {
        fprintf(stderr, "%s\n", err.message);
    }
    pippin_buffer_free(&out);
    pippin_arena_free(&arena);
    return status != PIPPIN_OK;
}
