/* Drafters for speculative decoding. Include <pippin.h>, not this file.
 *
 * A model drafts when its options name a drafter (model.h), and pippin_convert turns a DFlash checkpoint into a bundle:
 * a folder of packages with a manifest. */
#ifndef PIPPIN_DRAFTER_H
#define PIPPIN_DRAFTER_H

#include "pippin/core.h"

/* Whether a `draft` option names a folder, and is not one of its words, such as "lookup". */
PIPPIN_API bool pippin_draft_is_path(const char *draft);

/* Whether `path` is meant as a bundle, sound or not. */
PIPPIN_API bool pippin_is_bundle(const char *path);

/* Reports on a bundle and on each of its packages, as pippin_model_inspect does. A bundle whose packages have other
 * inputs and outputs than ours is reported too, with the `problem`. Free `*json` with pippin_free.
 *
 *   {path, kind: "bundle", manifest: {...}, problem: null | text, weight_bytes, components: [{name, package: {...}}]}
 */
PIPPIN_API pippin_status pippin_bundle_inspect(const char *path, char **json, pippin_error *err);

#endif
