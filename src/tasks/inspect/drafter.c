/* Reporting on a bundle. */
#include <string.h>

#include "drafters/components.h"
#include "pippin/drafter.h"
#include "pippin/model.h"

bool pippin_is_bundle(const char *path) { return pippin_holds_bundle(path); }

static pippin_status inspect_package(pippin_arena *arena, const char *path, const pippin_json **out,
                                     pippin_error *err) {
    pippin_model *model;
    PIPPIN_TRY(pippin_model_open(path, &(pippin_model_options){.size = sizeof(pippin_model_options), .threads = 1},
                                 &model, err));
    char *text = NULL;
    pippin_status status = pippin_model_inspect(model, &text, err);
    pippin_model_close(model);
    if (status == PIPPIN_OK) status = pippin_json_parse(arena, text, strlen(text), out, err);
    pippin_free(text);
    return status;
}

static pippin_status report(pippin_components *components, const char *path, pippin_json_writer *json,
                            pippin_error *err) {
    pippin_bundle bundle;
    PIPPIN_TRY(pippin_bundle_read(&components->arena, path, &bundle, err));
    pippin_error problem;
    pippin_status bound = pippin_components_from_bundle(components, &bundle, PIPPIN_ALL_COMPONENTS, &problem);
    if (bound != PIPPIN_OK && bound != PIPPIN_ERR_UNSUPPORTED) return pippin_fail(err, bound, "%s", problem.message);
    pippin_json_begin_object(json, NULL);
    pippin_json_put_string(json, "path", path);
    pippin_json_put_string(json, "kind", "bundle");
    pippin_json_put_value(json, "manifest", bundle.manifest);
    pippin_json_put_string(json, "problem", bound == PIPPIN_OK ? NULL : problem.message);
    pippin_json_begin_array(json, "components");
    int64_t total = 0;
    for (size_t i = 0; i < components->count; i++) {
        const pippin_json *package;
        PIPPIN_TRY(inspect_package(&components->arena, bundle.packages[i].path, &package, err));
        int64_t bytes = 0;
        pippin_json_int(pippin_json_get(package, "weight_bytes"), &bytes);
        total += bytes;
        pippin_json_begin_object(json, NULL);
        pippin_json_put_string(json, "name", pippin_component_at(bundle.outline.layers, i).name);
        pippin_json_put_value(json, "package", package);
        pippin_json_end_object(json);
    }
    pippin_json_end_array(json);
    pippin_json_put_int(json, "weight_bytes", total);
    pippin_json_end_object(json);
    return PIPPIN_OK;
}

pippin_status pippin_bundle_inspect(const char *path, char **json, pippin_error *err) {
    *json = NULL;
    pippin_components components = {0};
    pippin_buffer text = {0};
    pippin_status status = report(&components, path, &(pippin_json_writer){.out = &text}, err);
    if (status == PIPPIN_OK) status = pippin_buffer_take(&text, json, err);
    pippin_buffer_free(&text);
    pippin_components_free(&components);
    return status;
}
