/* From meta.yaml, only the parts' names and the vocabulary are taken. Other sizes are in the parts themselves. */
#include <stdlib.h>

#include "conventions/anemll.h"
#include "formats/yaml.h"

#define WHOLE_KEY "monolithic_model"

typedef struct {
    pippin_arena *arena;
    const pippin_json *parameters;
} meta;

static const char *parameter(const meta *m, const char *key) {
    return pippin_json_string(pippin_json_get(m->parameters, key));
}

static const char *const extensions[] = {".mlpackage", ".mlmodelc"};

/* A part's name without its extension or chunk number. Older files give only the prefix and the palette's bits. */
static const char *stem_of(const meta *m, const char *key, const char *bits_key, const char *role) {
    const char *name = parameter(m, key), *bits = parameter(m, bits_key), *prefix = parameter(m, "model_prefix");
    if (!name) {
        bool palettized = bits && *bits >= '1' && *bits <= '9';
        return pippin_arena_format(m->arena, "%s_%s%s%s", prefix ? prefix : "llama", role, palettized ? "_lut" : "",
                                   palettized ? bits : "");
    }
    const char *end = !strcmp(key, "ffn") ? strstr(name, "_chunk_") : NULL;
    for (size_t i = 0; !end && i < PIPPIN_COUNT(extensions); i++) end = strstr(name, extensions[i]);
    return pippin_arena_copy(m->arena, name, end ? (size_t)(end - name) : strlen(name));
}

static pippin_status find_parts(const meta *m, pippin_anemll_parts *out, pippin_error *err) {
    const char *vocabulary = parameter(m, "vocab_size");
    *out = (pippin_anemll_parts){.chunk_count = 1, .vocabulary = vocabulary ? strtol(vocabulary, NULL, 10) : 0};
    if (parameter(m, WHOLE_KEY)) {
        *out->chunks = stem_of(m, WHOLE_KEY, "lut_bits", "monolithic_full");
        return *out->chunks ? PIPPIN_OK : pippin_fail_nomem(err);
    }
    const char *chunks = parameter(m, "num_chunks");
    char *rest = "";
    long count = chunks ? strtol(chunks, &rest, 10) : 0;
    if (*rest || count < 1 || count > PIPPIN_MAX_CHUNKS)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "model_info.parameters.num_chunks must be a number from 1 to %d",
                           PIPPIN_MAX_CHUNKS);
    out->chunk_count = (size_t)count;
    out->embeddings = stem_of(m, "embeddings", "lut_embeddings", "embeddings");
    out->head = stem_of(m, "lm_head", "lut_lmhead", "lm_head");
    const char *layers = stem_of(m, "ffn", "lut_ffn", "FFN_PF");
    bool named = layers && out->embeddings && out->head;
    for (long i = 0; named && i < count; i++)
        named = (out->chunks[i] = pippin_arena_format(m->arena, "%s_chunk_%02ldof%02ld", layers, i + 1, count));
    return named ? PIPPIN_OK : pippin_fail_nomem(err);
}

pippin_status pippin_anemll_find_parts(pippin_arena *arena, const char *folder, pippin_anemll_parts *out,
                                       pippin_error *err) {
    const char *path = pippin_arena_format(arena, "%s/" PIPPIN_ANEMLL_META, folder);
    if (!path) return pippin_fail_nomem(err);
    const pippin_json *root;
    PIPPIN_TRY(pippin_yaml_read_file(arena, path, &root, err));
    meta m = {.arena = arena, .parameters = pippin_json_get(pippin_json_get(root, "model_info"), "parameters")};
    pippin_status status = find_parts(&m, out, err);
    return status == PIPPIN_OK ? status : pippin_error_prefix(err, status, "%s", path);
}
