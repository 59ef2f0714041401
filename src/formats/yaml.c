#include "formats/yaml.h"

#include <string.h>
#include <yaml.h>

#include "base/file.h"

enum { MAX_BYTES = 1 << 20, MAX_DEPTH = 64 };

typedef struct {
    yaml_parser_t parser;
    yaml_event_t event;
    pippin_json_writer json;
} reader;

static pippin_status advance(reader *r, pippin_error *err) {
    yaml_event_delete(&r->event);
    if (yaml_parser_parse(&r->parser, &r->event)) return PIPPIN_OK;
    if (!r->parser.problem) return pippin_fail_nomem(err);
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "line %zu: %s", r->parser.problem_mark.line + 1, r->parser.problem);
}

// NOLINTNEXTLINE(misc-no-recursion): at most MAX_DEPTH deep.
static pippin_status put_node(reader *r, pippin_error *err) {
    const yaml_event_t *event = &r->event;
    bool mapping = event->type == YAML_MAPPING_START_EVENT;
    if (!mapping && event->type != YAML_SEQUENCE_START_EVENT) {
        if (event->type != YAML_SCALAR_EVENT)
            pippin_json_put_null(&r->json, NULL);
        else
            pippin_json_put_text(&r->json, NULL, (const char *)event->data.scalar.value, event->data.scalar.length);
        return advance(r, err);
    }
    if (r->json.depth == MAX_DEPTH)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "it is nested more than %d deep", MAX_DEPTH);
    (mapping ? pippin_json_begin_object : pippin_json_begin_array)(&r->json, NULL);
    PIPPIN_TRY(advance(r, err));
    while (event->type != YAML_MAPPING_END_EVENT && event->type != YAML_SEQUENCE_END_EVENT) {
        if (mapping) {
            if (event->type != YAML_SCALAR_EVENT)
                return pippin_fail(err, PIPPIN_ERR_FORMAT, "line %zu: a key is not text", event->start_mark.line + 1);
            pippin_json_put_key(&r->json, (const char *)event->data.scalar.value, event->data.scalar.length);
            PIPPIN_TRY(advance(r, err));
        }
        PIPPIN_TRY(put_node(r, err));
    }
    (mapping ? pippin_json_end_object : pippin_json_end_array)(&r->json);
    return advance(r, err);
}

static pippin_status put_document(reader *r, pippin_bytes file, pippin_error *err) {
    if (!file.size) return pippin_fail(err, PIPPIN_ERR_FORMAT, "it is empty");
    if (file.size > MAX_BYTES) return pippin_fail(err, PIPPIN_ERR_LIMIT, "it has more than %d bytes", MAX_BYTES);
    if (!yaml_parser_initialize(&r->parser)) return pippin_fail_nomem(err);
    yaml_parser_set_input_string(&r->parser, file.data, file.size);
    do PIPPIN_TRY(advance(r, err));
    while (r->event.type == YAML_STREAM_START_EVENT || r->event.type == YAML_DOCUMENT_START_EVENT);
    PIPPIN_TRY(put_node(r, err));
    return pippin_buffer_status(r->json.out, err);
}

/* Empty if there is none. The parser must not see the rest, which may hold any bytes. */
static pippin_bytes front_matter(pippin_bytes file) {
    size_t start = file.size >= 3 && !memcmp(file.data, "\xef\xbb\xbf", 3) ? 3 : 0;
    while (start < file.size && strchr(" \t\r\n", file.data[start])) start++;
    if (file.size - start < 3 || memcmp(file.data + start, "---", 3) != 0) return (pippin_bytes){0};
    const uint8_t *first = file.data + start, *end = memmem(first, file.size - start, "\n---", 4);
    return (pippin_bytes){first, end ? (size_t)(end + 1 - first) : 0};
}

static pippin_status read_yaml(pippin_arena *arena, const char *path, bool markdown, const pippin_json **out,
                               pippin_error *err) {
    pippin_bytes file;
    PIPPIN_TRY(pippin_map_file(path, &file, err));
    pippin_buffer text = {0};
    reader r = {.json.out = &text};
    pippin_status status = put_document(&r, markdown ? front_matter(file) : file, err);
    if (status == PIPPIN_OK) status = pippin_json_parse(arena, text.data, text.size, out, err);
    yaml_event_delete(&r.event);
    yaml_parser_delete(&r.parser);
    pippin_buffer_free(&text);
    pippin_unmap_file(&file);
    return status == PIPPIN_OK ? status : pippin_error_prefix(err, status, "%s", path);
}

pippin_status pippin_yaml_read_file(pippin_arena *arena, const char *path, const pippin_json **out, pippin_error *err) {
    return read_yaml(arena, path, false, out, err);
}

pippin_status pippin_yaml_read_front_matter(pippin_arena *arena, const char *path, const pippin_json **out,
                                            pippin_error *err) {
    return read_yaml(arena, path, true, out, err);
}
