#include "formats/package.h"

#include "base/file.h"
#include "formats/compiled.h"
#include "formats/description.h"
#include "formats/manifest.h"
#include "formats/mil_program.h"
#include "formats/schema.h"

bool pippin_is_package(const char *path) {
    if (!pippin_is_folder(path)) return false;
    if (pippin_ends_with(path, ".mlpackage") || pippin_ends_with(path, ".mlpackage/")) return true;
    return pippin_folder_has(path, PIPPIN_MANIFEST_NAME) || pippin_is_compiled(path);
}

const char *pippin_package_extension(const char *const *names, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (names[i][0] != '.' && pippin_ends_with(names[i], ".mlpackage")) return ".mlpackage";
    return ".mlmodelc";
}

static pippin_status refuse_kind(pippin_proto model, pippin_error *err) {
    size_t size = model.bytes.size;
    for (pippin_proto_field field; pippin_proto_next_field(&model, &field);)
        if (field.number >= PB_MODEL_FIRST_KIND) return pippin_refuse_model_kind(field.number, err);
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "it holds no model; it may be cut off at byte %zu", size);
}

static pippin_status read_model(pippin_graph *graph, pippin_proto model, const char *folder, pippin_error *err) {
    pippin_proto program;
    if (!pippin_proto_find(model, PB_MODEL_PROGRAM, &program)) return refuse_kind(model, err);
    graph->specification = pippin_saturate_int32(pippin_proto_int(model, PB_MODEL_SPECIFICATION));
    PIPPIN_TRY(pippin_description_read(graph, pippin_proto_child(model, PB_MODEL_DESCRIPTION), err));
    return pippin_mil_read_program(graph, program, folder, err);
}

static pippin_status read_model_file(pippin_graph *graph, const char *path, pippin_error *err) {
    pippin_bytes file;
    PIPPIN_TRY(pippin_map_file(path, &file, err));
    const uint8_t *damage = NULL;
    const char *folder = pippin_arena_parent(&graph->arena, path);
    pippin_status status =
        folder ? read_model(graph, (pippin_proto){file, &damage}, folder, err) : pippin_fail_nomem(err);
    /* Whatever else went wrong followed from the damage. */
    if (damage)
        status = pippin_fail(err, PIPPIN_ERR_FORMAT, "the protobuf field at byte %td of %zu is damaged or cut off",
                             damage - file.data, file.size);
    pippin_unmap_file(&file);
    return status == PIPPIN_OK ? status : pippin_error_prefix(err, status, "%s", path);
}

pippin_status pippin_package_read_into(pippin_graph *graph, const char *path, pippin_error *err) {
    if (pippin_is_file(path))
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "%s: this is a file, and a Core ML package is a folder", path);
    graph->function_count = graph->default_function = graph->metadata_count = 0;
    if (pippin_is_compiled(path)) return pippin_compiled_read(graph, path, err);
    const char *model;
    PIPPIN_TRY(pippin_manifest_find_model(&graph->arena, path, &model, err));
    return read_model_file(graph, model, err);
}

pippin_status pippin_package_read_with(pippin_package_reader *reader, const char *path, pippin_graph **out,
                                       pippin_error *err) {
    PIPPIN_TRY(pippin_graph_create(out, err));
    (*out)->path = pippin_arena_copy(&(*out)->arena, path, strlen(path));
    pippin_status status = (*out)->path ? reader(*out, path, err) : pippin_fail_nomem(err);
    if (status == PIPPIN_OK) return PIPPIN_OK;
    pippin_graph_destroy(*out);
    *out = NULL;
    return status;
}
