/* From meta.yaml, only the names of the parts are taken. Their sizes are in the parts themselves. */
#include <stdlib.h>
#include <yaml.h>

#include "base/file.h"
#include "conventions/split.h"
#include "formats/package.h"

enum { PREFIX, CHUNKS, EMBEDDINGS, HEAD, LAYERS, EMBEDDINGS_BITS, HEAD_BITS, LAYERS_BITS, KEY_COUNT };
static const char *const keys[KEY_COUNT] = {"model_prefix", "num_chunks",     "embeddings", "lm_head",
                                            "ffn",          "lut_embeddings", "lut_lmhead", "lut_ffn"};
static const char *const section[] = {"model_info", "parameters"};

typedef struct {
    pippin_arena *arena;
    const char *folder;
    const char *values[KEY_COUNT];
    size_t depth, matched; /* Open collections, and how many of them, after the root, are those of `section`. */
    struct {
        bool mapping, in_value;
    } open[PIPPIN_MAX_META_DEPTH + 1];
    const char *key; /* The last one, if it was a scalar. */
} meta;

bool pippin_is_split_model(const char *folder) {
    return pippin_folder_has(folder, PIPPIN_SPLIT_META) && !pippin_is_package(folder);
}

static pippin_status take_node(meta *m, const yaml_event_t *event, pippin_error *err) {
    const char *key = m->open[m->depth].in_value && m->depth == m->matched + 1 ? m->key : NULL;
    bool in_section = m->matched == PIPPIN_COUNT(section);
    m->open[m->depth].in_value = m->open[m->depth].mapping && !m->open[m->depth].in_value;
    m->key = NULL;
    if (event->type == YAML_ALIAS_EVENT) return PIPPIN_OK;
    if (event->type == YAML_SCALAR_EVENT) {
        const char *text = pippin_arena_copy(m->arena, event->data.scalar.value, event->data.scalar.length);
        if (m->open[m->depth].in_value) m->key = text;
        for (size_t i = 0; key && in_section && i < KEY_COUNT; i++)
            if (!strcmp(key, keys[i])) m->values[i] = text;
        return text ? PIPPIN_OK : pippin_fail_nomem(err);
    }
    if (m->depth == PIPPIN_MAX_META_DEPTH)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "it is nested more than %d deep", PIPPIN_MAX_META_DEPTH);
    m->matched += key && !in_section && !strcmp(key, section[m->matched]);
    m->open[++m->depth].mapping = event->type == YAML_MAPPING_START_EVENT;
    m->open[m->depth].in_value = false;
    return PIPPIN_OK;
}

static pippin_status take_event(meta *m, const yaml_event_t *event, pippin_error *err) {
    switch (event->type) {
    case YAML_ALIAS_EVENT:
    case YAML_SCALAR_EVENT:
    case YAML_MAPPING_START_EVENT:
    case YAML_SEQUENCE_START_EVENT: return take_node(m, event, err);
    case YAML_MAPPING_END_EVENT:
    case YAML_SEQUENCE_END_EVENT:
        m->key = NULL;
        if (--m->depth == m->matched && m->matched) m->matched--;
        return PIPPIN_OK;
    default: return PIPPIN_OK;
    }
}

static pippin_status parse(meta *m, pippin_bytes file, pippin_error *err) {
    if (!file.size) return pippin_fail(err, PIPPIN_ERR_FORMAT, "it is empty");
    if (file.size > PIPPIN_MAX_META_BYTES)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "it has more than %d bytes", PIPPIN_MAX_META_BYTES);
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser)) return pippin_fail_nomem(err);
    yaml_parser_set_input_string(&parser, file.data, file.size);
    pippin_status status = PIPPIN_OK;
    for (bool ended = false; !ended && status == PIPPIN_OK;) {
        yaml_event_t event;
        if (!yaml_parser_parse(&parser, &event)) {
            status = parser.problem ? pippin_fail(err, PIPPIN_ERR_FORMAT, "line %zu: %s", parser.problem_mark.line + 1,
                                                  parser.problem)
                                    : pippin_fail_nomem(err);
            break;
        }
        ended = event.type == YAML_STREAM_END_EVENT;
        status = take_event(m, &event, err);
        yaml_event_delete(&event);
    }
    yaml_parser_delete(&parser);
    return status;
}

static const char *const extensions[] = {".mlpackage", ".mlmodelc"};

/* A part's name without its extension or chunk number. Older files give only the prefix and the palette's bits. */
static const char *stem_of(const meta *m, int key, const char *role) {
    const char *name = m->values[key], *bits = m->values[key - EMBEDDINGS + EMBEDDINGS_BITS];
    if (!name) {
        bool palettized = bits && *bits >= '1' && *bits <= '9';
        return pippin_arena_format(m->arena, "%s_%s%s%s", m->values[PREFIX] ? m->values[PREFIX] : "llama", role,
                                   palettized ? "_lut" : "", palettized ? bits : "");
    }
    const char *end = key == LAYERS ? strstr(name, "_chunk_") : NULL;
    for (size_t i = 0; !end && i < PIPPIN_COUNT(extensions); i++) end = strstr(name, extensions[i]);
    return pippin_arena_copy(m->arena, name, end ? (size_t)(end - name) : strlen(name));
}

/* Releases ship either form, whichever meta.yaml names. */
static pippin_status find_part(const meta *m, const char *stem, const char **out, pippin_error *err) {
    if (!stem) return pippin_fail_nomem(err);
    if (!pippin_path_stays_inside(stem)) return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s is outside its folder", stem);
    for (size_t i = 0; i < PIPPIN_COUNT(extensions); i++) {
        if (!(*out = pippin_arena_format(m->arena, "%s/%s%s", m->folder, stem, extensions[i])))
            return pippin_fail_nomem(err);
        if (pippin_is_folder(*out)) return PIPPIN_OK;
    }
    const char *archive = pippin_arena_format(m->arena, "%s.zip", *out);
    if (!archive) return pippin_fail_nomem(err);
    if (pippin_is_file(archive)) return pippin_fail(err, PIPPIN_ERR_IO, "%s has to be unpacked first", archive);
    return pippin_fail(err, PIPPIN_ERR_IO, "the part %s is there neither as .mlmodelc nor as .mlpackage", stem);
}

static pippin_status find_parts(const meta *m, pippin_split_parts *out, pippin_error *err) {
    char *rest = "";
    long count = m->values[CHUNKS] ? strtol(m->values[CHUNKS], &rest, 10) : 0;
    if (*rest || count < 1 || count > PIPPIN_MAX_CHUNKS)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "model_info.parameters.num_chunks must be a number from 1 to %d",
                           PIPPIN_MAX_CHUNKS);
    out->chunk_count = (size_t)count;
    PIPPIN_TRY(find_part(m, stem_of(m, EMBEDDINGS, "embeddings"), &out->embeddings, err));
    const char *layers = stem_of(m, LAYERS, "FFN_PF");
    if (!layers) return pippin_fail_nomem(err);
    for (long i = 0; i < count; i++)
        PIPPIN_TRY(find_part(m, pippin_arena_format(m->arena, "%s_chunk_%02ldof%02ld", layers, i + 1, count),
                             &out->chunks[i], err));
    return find_part(m, stem_of(m, HEAD, "lm_head"), &out->head, err);
}

pippin_status pippin_split_find_parts(pippin_arena *arena, const char *folder, pippin_split_parts *out,
                                      pippin_error *err) {
    const char *path = pippin_arena_format(arena, "%s/" PIPPIN_SPLIT_META, folder);
    if (!path) return pippin_fail_nomem(err);
    pippin_bytes file;
    PIPPIN_TRY(pippin_map_file(path, &file, err));
    meta m = {arena, folder};
    pippin_status status = parse(&m, file, err);
    pippin_unmap_file(&file);
    if (status == PIPPIN_OK) status = find_parts(&m, out, err);
    return status == PIPPIN_OK ? status : pippin_error_prefix(err, status, "%s", path);
}
