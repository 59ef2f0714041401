/* Language models in ANEMLL's layout: a folder of embeddings, chunks of layers and a head, listed in meta.yaml.
 *
 * The parts are linked into one graph, whose functions share the states:
 *
 *   infer    input_ids [1, 1] and the chunks' inputs, through all parts, to logits [1, 1, vocabulary]
 *   prefill  input_ids [1, batch] and the chunks' inputs, through the chunks; it only fills the states */
#ifndef PIPPIN_CONVENTIONS_ANEMLL_H
#define PIPPIN_CONVENTIONS_ANEMLL_H

#include "conventions/convention.h"

#define PIPPIN_ANEMLL_META "meta.yaml"
#define PIPPIN_ANEMLL_STEP "infer"
#define PIPPIN_ANEMLL_PREFILL "prefill"

enum { PIPPIN_MAX_CHUNKS = 99 };

/* Paths of packages or compiled folders. */
typedef struct {
    const char *embeddings, *head, *chunks[PIPPIN_MAX_CHUNKS];
    size_t chunk_count;
} pippin_anemll_parts;

/* Reads meta.yaml. The paths live in `arena`. */
pippin_status pippin_anemll_find_parts(pippin_arena *arena, const char *folder, pippin_anemll_parts *out,
                                       pippin_error *err);
pippin_status pippin_anemll_link(pippin_graph *graph, const char *folder, pippin_error *err);

#endif
