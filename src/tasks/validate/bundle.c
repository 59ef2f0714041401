/* A package as a component of a drafter's bundle: the manifest lists it, with its hash, and the bundle can be bound. */

#include "base/file.h"
#include "drafters/components.h"
#include "tasks/validate/validation.h"

bool pippin_validation_in_bundle(const pippin_validation *v) {
    const char *folder = pippin_arena_parent(v->arena, v->path);
    return folder && pippin_holds_bundle(folder);
}

static pippin_status read_manifest(pippin_validation *v, pippin_bundle *bundle, pippin_error *err) {
    const char *folder = pippin_arena_parent(v->arena, v->path);
    return folder ? pippin_bundle_read(v->arena, folder, bundle, err) : pippin_fail_nomem(err);
}

static const char *last_part(const char *path) { return strrchr(path, '/') + 1; }

/* The place of the package in the manifest, or the number of components. */
static size_t find_component(const pippin_validation *v, const pippin_bundle *bundle) {
    size_t index = 0, count = pippin_component_count(bundle->outline.layers);
    while (index < count && strcmp(last_part(bundle->packages[index].path), last_part(v->path)) != 0) index++;
    return index;
}

pippin_status pippin_check_bundle(pippin_validation *v, pippin_error *err) {
    pippin_bundle bundle;
    PIPPIN_TRY(read_manifest(v, &bundle, err));
    size_t index = find_component(v, &bundle), count = pippin_component_count(bundle.outline.layers);
    if (index == count) return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s does not list it", bundle.manifest_path);
    pippin_components components = {0};
    pippin_status status = pippin_components_from_bundle(&components, &bundle, index, err);
    pippin_components_free(&components);
    PIPPIN_TRY(status);
    pippin_check_note(v, "%s, one of %zu components, has the inputs and outputs that drafting needs",
                      pippin_component_at(bundle.outline.layers, index).name, count);
    return PIPPIN_OK;
}

pippin_status pippin_check_bundle_hash(pippin_validation *v, pippin_error *err) {
    pippin_bundle bundle;
    pippin_status status = read_manifest(v, &bundle, err);
    if (pippin_ends_validation(status)) return status;
    size_t index = status == PIPPIN_OK ? find_component(v, &bundle) : 0;
    if (status != PIPPIN_OK || index == pippin_component_count(bundle.outline.layers))
        return pippin_check_skip(v, "no sound manifest lists it");
    if (!bundle.own_hashes) return pippin_check_skip(v, "unverified: the manifest names no known sha256_scheme");
    pippin_sha256 hash;
    PIPPIN_TRY(pippin_package_hash(v->path, &hash, err));
    if (!strcmp(hash.hex, bundle.packages[index].sha256)) {
        pippin_check_note(v, "the manifest has the SHA-256 of its paths and contents");
        return PIPPIN_OK;
    }
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "its SHA-256 is %s, but the manifest has %s", hash.hex,
                       bundle.packages[index].sha256);
}
