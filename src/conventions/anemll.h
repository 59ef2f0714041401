/* Language models in ANEMLL's layout: embeddings, chunks of layers and a head, or all in one, listed in meta.yaml.
 *
 * The parts are linked into one graph, whose functions share the states:
 *
 *   infer    input_ids [1, 1] and the chunks' inputs, through all parts, to logits [1, 1, vocabulary]
 *   prefill  input_ids [1, batch] and the chunks' inputs, through the chunks; it only fills the states */
#ifndef PIPPIN_CONVENTIONS_ANEMLL_H
#define PIPPIN_CONVENTIONS_ANEMLL_H

#include "conventions/link.h"

#define PIPPIN_ANEMLL_META "meta.yaml"

/* Their names, without extensions. A model in one package has that as its only chunk, and the others are NULL. */
typedef struct {
    const char *embeddings, *head, *chunks[PIPPIN_MAX_CHUNKS];
    size_t chunk_count;
    int64_t vocabulary; /* 0 if it is not given. */
} pippin_anemll_parts;

/* Reads meta.yaml. The names live in `arena`. */
pippin_status pippin_anemll_find_parts(pippin_arena *arena, const char *folder, pippin_anemll_parts *out,
                                       pippin_error *err);

#endif
