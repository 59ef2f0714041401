#include "formats/package.h"

#include <stdlib.h>

#include "base/file.h"
#include "formats/description.h"
#include "formats/manifest.h"
#include "formats/mil_program.h"
#include "formats/schema.h"

bool pippin_is_package(const char *path) {
    if (!pippin_is_folder(path)) return false;
    if (pippin_ends_with(path, ".mlpackage") || pippin_ends_with(path, ".mlpackage/")) return true;
    return pippin_folder_has(path, PIPPIN_MANIFEST_NAME);
}

static const char *describe_kind(uint32_t field) {
    switch (field) {
    case 200:
    case 201:
    case 202: return "a pipeline";
    case 303:
    case 403:
    case 500: return "a neural network in the older NeuralNetwork format";
    case 300:
    case 400: return "a generalised linear model";
    case 301:
    case 401: return "a support vector machine";
    case 302:
    case 402: return "a tree ensemble";
    case 404: return "a nearest-neighbours classifier";
    case 555: return "a custom model";
    case 556: return "a linked model";
    default: return "another kind of model";
    }
}

static pippin_status refuse_kind(pippin_proto model, pippin_error *err) {
    size_t size = model.bytes.size;
    for (pippin_proto_field field; pippin_proto_next_field(&model, &field);)
        if (field.number >= PB_MODEL_FIRST_KIND)
            return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "it holds %s; only ML Programs are supported",
                               describe_kind(field.number));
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
    char *folder = pippin_path_parent(path);
    pippin_status status =
        folder ? read_model(graph, (pippin_proto){file, &damage}, folder, err) : pippin_fail_nomem(err);
    /* Whatever else went wrong followed from the damage. */
    if (damage)
        status = pippin_fail(err, PIPPIN_ERR_FORMAT, "the protobuf field at byte %td of %zu is damaged or cut off",
                             damage - file.data, file.size);
    free(folder);
    pippin_unmap_file(&file);
    return status == PIPPIN_OK ? status : pippin_error_prefix(err, status, "%s", path);
}

static pippin_status read_package(pippin_graph *graph, const char *path, pippin_error *err) {
    if (pippin_is_file(path))
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "%s: this is a file, and a Core ML package is a folder", path);
    if (!(graph->path = pippin_arena_copy(&graph->arena, path, strlen(path)))) return pippin_fail_nomem(err);
    const char *model;
    PIPPIN_TRY(pippin_manifest_find_model(&graph->arena, path, &model, err));
    return read_model_file(graph, model, err);
}

pippin_status pippin_package_read(const char *path, pippin_graph **out, pippin_error *err) {
    PIPPIN_TRY(pippin_graph_create(out, err));
    pippin_status status = read_package(*out, path, err);
    if (status == PIPPIN_OK) return PIPPIN_OK;
    pippin_graph_destroy(*out);
    *out = NULL;
    return status;
}
