/* A DFlash drafter cut into packages: a folder with a manifest of format_version 3 (docs/reference/speculation.md). */
#ifndef PIPPIN_FORMATS_BUNDLE_H
#define PIPPIN_FORMATS_BUNDLE_H

#include "base/json.h"
#include "formats/digest.h"

#define PIPPIN_BUNDLE_MANIFEST "dflash_manifest.json"

enum {
    PIPPIN_BUNDLE_MAX_BLOCK = 32,
    PIPPIN_BUNDLE_MAX_UPDATE = 512,
    PIPPIN_BUNDLE_MAX_CACHE = 1 << 17,
    PIPPIN_BUNDLE_MAX_LAYERS = 64,
    PIPPIN_BUNDLE_MAX_TAPS = 64,
    PIPPIN_BUNDLE_MAX_COMPONENTS = 2 + PIPPIN_BUNDLE_MAX_LAYERS * 3 / 2
};

/* The sizes that are fixed in the packages. */
typedef struct {
    int32_t block;        /* The anchor and its drafts. */
    int32_t update;       /* Rows of a prompt in one call. */
    int32_t sink, window; /* The cache keeps the first and the last positions. */
} pippin_bundle_layout;
#define PIPPIN_BUNDLE_LAYOUT_INIT ((pippin_bundle_layout){8, 64, 64, 1024})

pippin_status pippin_bundle_layout_check(const pippin_bundle_layout *layout, pippin_error *err);

/* What a manifest and a checkpoint's config both say. */
typedef struct {
    size_t layers, tap_count;
    bool sliding[PIPPIN_BUNDLE_MAX_LAYERS];
    int32_t taps[PIPPIN_BUNDLE_MAX_TAPS]; /* Layers of the target, counted from 0. */
} pippin_drafter_outline;

/* `lowest` is 0, or -1 where that stands for the embedding. */
pippin_status pippin_outline_read_taps(const pippin_json *list, int lowest, pippin_drafter_outline *outline,
                                       pippin_error *err);

typedef enum {
    PIPPIN_PROJECTOR,
    PIPPIN_CONTEXT_PROJECTOR,
    PIPPIN_CONTEXT_LAYER,
    PIPPIN_LAYER_PAIR
} pippin_component_kind;

/* Components go by their place in the manifest: the two projectors, a context layer for each layer, then the pairs. */
typedef struct {
    pippin_component_kind kind;
    size_t first_layer, layer_count;
    char name[40], artifact[64];
} pippin_component;

static inline size_t pippin_first_pair(size_t layers) { return PIPPIN_CONTEXT_LAYER + layers; }
static inline size_t pippin_component_count(size_t layers) { return pippin_first_pair(layers) + (layers + 1) / 2; }
pippin_component pippin_component_at(size_t layers, size_t index);

typedef struct {
    const char *manifest_path;
    const pippin_json *manifest;
    pippin_bundle_layout layout;
    pippin_drafter_outline outline;
    double rope_theta;
    bool own_hashes; /* The manifest names our way of hashing a package. */
    struct {
        const char *path, *sha256;
    } packages[PIPPIN_BUNDLE_MAX_COMPONENTS];
} pippin_bundle;

/* Whether `path` is meant as a bundle, sound or not. */
bool pippin_holds_bundle(const char *path);
/* Reads and checks the manifest alone. What the result points at lives in `arena`. */
pippin_status pippin_bundle_read(pippin_arena *arena, const char *folder, pippin_bundle *out, pippin_error *err);

typedef struct {
    const char *target; /* Free text. */
    pippin_bundle_layout layout;
    const pippin_drafter_outline *outline;
    double rope_theta;
    unsigned lut_bits;
    const pippin_sha256 *hashes;      /* One for each component. */
    const pippin_json *source_config; /* Has what the format leaves to the host, such as the mask token. */
} pippin_bundle_description;

void pippin_bundle_write_manifest(const pippin_bundle_description *bundle, pippin_buffer *out);

/* The format does not say how a package is hashed. Ours is one stream over its regular files, sorted by their relative
 * paths: each path, then the content. */
pippin_status pippin_package_hash(const char *path, pippin_sha256 *out, pippin_error *err);

#endif
