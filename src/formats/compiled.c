#include "formats/compiled.h"

#include "base/file.h"
#include "formats/description.h"
#include "formats/manifest.h"
#include "formats/mil_program.h"
#include "formats/mil_text.h"
#include "formats/schema.h"

#define ARCHIVE_NAME "coremldata.bin"

enum { BYTES_BEFORE_TARGET = 24, BYTES_BEFORE_DESCRIPTION = 28 };

bool pippin_is_compiled(const char *folder) {
    if (pippin_folder_has(folder, PIPPIN_MANIFEST_NAME)) return false;
    return pippin_ends_with(folder, ".mlmodelc") || pippin_ends_with(folder, ".mlmodelc/") ||
           pippin_folder_has(folder, ARCHIVE_NAME);
}

static bool take_sized(pippin_bytes *rest, size_t skipped, pippin_bytes *out) {
    uint64_t size;
    return pippin_take_bytes(rest, skipped, out) && pippin_take(rest, &size, sizeof size) &&
           pippin_take_bytes(rest, size, out);
}

/* The kind of model, as its field in Model.proto; the target's name; the specification; the description. */
static pippin_status read_archive(pippin_graph *graph, pippin_bytes file, const char *folder, pippin_error *err) {
    (void)folder;
    pippin_bytes rest = file, target;
    const uint8_t *damage = NULL;
    pippin_proto description = {.damage = &damage};
    uint32_t kind = PB_MODEL_PROGRAM, specification;
    if (pippin_take(&rest, &kind, sizeof kind) && kind != PB_MODEL_PROGRAM) return pippin_refuse_model_kind(kind, err);
    if (!take_sized(&rest, BYTES_BEFORE_TARGET, &target) || !pippin_take(&rest, &specification, sizeof specification) ||
        !take_sized(&rest, BYTES_BEFORE_DESCRIPTION, &description.bytes))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "it is damaged, or cut off at byte %zu", file.size);
    graph->specification = pippin_saturate_int32(specification);
    pippin_status status = pippin_description_read(graph, description, err);
    if (!damage) return status;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "the description is damaged at byte %td", damage - file.data);
}

static pippin_status read_text(pippin_graph *graph, pippin_bytes file, const char *folder, pippin_error *err) {
    pippin_buffer message = {0};
    const uint8_t *damage = NULL;
    pippin_status status = pippin_mil_text_to_proto(file, &message, err);
    pippin_proto program = {{(const uint8_t *)message.data, message.size}, &damage};
    if (status == PIPPIN_OK) status = pippin_mil_read_program(graph, program, folder, err);
    pippin_buffer_free(&message);
    return status;
}

typedef pippin_status file_reader(pippin_graph *graph, pippin_bytes file, const char *folder, pippin_error *err);

static pippin_status read_file(pippin_graph *graph, const char *folder, const char *name, file_reader *reader,
                               pippin_error *err) {
    const char *path = pippin_arena_join(&graph->arena, folder, name);
    if (!path) return pippin_fail_nomem(err);
    pippin_bytes file;
    PIPPIN_TRY(pippin_map_file(path, &file, err));
    pippin_status status = reader(graph, file, folder, err);
    pippin_unmap_file(&file);
    return status == PIPPIN_OK ? status : pippin_error_prefix(err, status, "%s", path);
}

pippin_status pippin_compiled_read(pippin_graph *graph, const char *folder, pippin_error *err) {
    PIPPIN_TRY(read_file(graph, folder, ARCHIVE_NAME, read_archive, err));
    return read_file(graph, folder, "model.mil", read_text, err);
}
