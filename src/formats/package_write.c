#include "formats/package_write.h"

#include <ctype.h>

#include "base/file.h"
#include "base/json.h"
#include "formats/description_write.h"
#include "formats/manifest.h"
#include "formats/mil_write.h"
#include "formats/protobuf_write.h"
#include "formats/schema.h"

#define AUTHOR "com.apple.CoreML"

enum { MODEL, WEIGHTS, MANIFEST };
const char *const pippin_package_file_names[PIPPIN_PACKAGE_FILES] = {
    "Data/" AUTHOR "/model.mlmodel", "Data/" AUTHOR "/" PIPPIN_WEIGHT_FILE, PIPPIN_MANIFEST_NAME};

typedef struct {
    pippin_blob_plan blobs;
    pippin_buffer model, manifest;
    pippin_output weights;
    pippin_file_record *files;
} package;

typedef struct {
    char text[37];
} uuid;

/* In the form of a random UUID, but taken from the item's hash. */
static uuid uuid_of(const pippin_sha256 *hash) {
    uuid id = {"xxxxxxxx-xxxx-4xxx-8xxx-xxxxxxxxxxxx"};
    for (size_t i = 0; id.text[i]; i++)
        if (id.text[i] == 'x') id.text[i] = (char)toupper((unsigned char)hash->hex[i]);
    return id;
}

static void put_item(pippin_json_writer *json, const pippin_file_record *file, const char *description,
                     const char *path) {
    pippin_json_begin_object(json, uuid_of(&file->sha256).text);
    pippin_json_put_string(json, "author", AUTHOR);
    pippin_json_put_string(json, "description", description);
    pippin_json_put_string(json, "name", path + strlen(AUTHOR "/"));
    pippin_json_put_string(json, "path", path);
    pippin_json_end_object(json);
}

/* As Apple's ModelPackage writes it again whenever a package is opened, with sorted keys, so that its hash holds. */
static void encode_manifest(const pippin_file_record *files, pippin_buffer *out) {
    pippin_json_writer json = {.out = out, .indent = 4};
    pippin_json_begin_object(&json, NULL);
    pippin_json_put_string(&json, "fileFormatVersion", "1.0.0");
    pippin_json_begin_object(&json, "itemInfoEntries");
    bool model_first = strcmp(uuid_of(&files[MODEL].sha256).text, uuid_of(&files[WEIGHTS].sha256).text) < 0;
    if (!model_first) put_item(&json, &files[WEIGHTS], "CoreML Model Weights", AUTHOR "/weights");
    put_item(&json, &files[MODEL], "CoreML Model Specification", AUTHOR "/model.mlmodel");
    if (model_first) put_item(&json, &files[WEIGHTS], "CoreML Model Weights", AUTHOR "/weights");
    pippin_json_end_object(&json);
    pippin_json_put_string(&json, "rootModelIdentifier", uuid_of(&files[MODEL].sha256).text);
    pippin_json_end_object(&json);
    pippin_buffer_add_byte(out, '\n');
}

static pippin_status encode_model(const pippin_graph *graph, package *p, pippin_error *err) {
    pippin_status status = PIPPIN_OK;
    pippin_proto_put_int(&p->model, PB_MODEL_SPECIFICATION, graph->specification);
    PIPPIN_PROTO_IN(&p->model, PB_MODEL_DESCRIPTION) pippin_description_write(graph, &p->model);
    PIPPIN_PROTO_IN(&p->model, PB_MODEL_PROGRAM) status = pippin_mil_write_program(graph, &p->blobs, &p->model, err);
    return status == PIPPIN_OK ? pippin_buffer_status(&p->model, err) : status;
}

static pippin_status write_files(package *p, const char *folder, pippin_pending_writer *write_pending, void *context,
                                 pippin_error *err) {
    const char *paths[PIPPIN_PACKAGE_FILES];
    for (size_t i = 0; i < PIPPIN_PACKAGE_FILES; i++)
        if (!(paths[i] = pippin_arena_format(&p->blobs.arena, "%s/%s", folder, pippin_package_file_names[i])))
            return pippin_fail_nomem(err);
    PIPPIN_TRY(pippin_make_parent(paths[WEIGHTS], err));
    PIPPIN_TRY(pippin_output_save(paths[MODEL], p->model.data, p->model.size, &p->files[MODEL], err));

    PIPPIN_TRY(pippin_output_open(&p->weights, paths[WEIGHTS], err));
    PIPPIN_TRY(pippin_blob_plan_write(&p->blobs, write_pending, context, &p->weights, err));
    PIPPIN_TRY(pippin_output_finish(&p->weights, err));
    p->files[WEIGHTS] = p->weights.record;

    encode_manifest(p->files, &p->manifest);
    PIPPIN_TRY(pippin_buffer_status(&p->manifest, err));
    return pippin_output_save(paths[MANIFEST], p->manifest.data, p->manifest.size, &p->files[MANIFEST], err);
}

pippin_status pippin_package_write(const pippin_graph *graph, const char *path, pippin_pending_writer *write_pending,
                                   void *context, pippin_file_record files[PIPPIN_PACKAGE_FILES], pippin_error *err) {
    package p = {.files = files};
    pippin_status status = encode_model(graph, &p, err);
    if (status == PIPPIN_OK) status = write_files(&p, path, write_pending, context, err);
    for (size_t i = 0; i < PIPPIN_PACKAGE_FILES; i++) files[i].path = pippin_package_file_names[i];
    pippin_output_close(&p.weights);
    pippin_buffer_free(&p.manifest);
    pippin_buffer_free(&p.model);
    pippin_blob_plan_free(&p.blobs);
    return status;
}
