/* Language models in ANEMLL's layout: a folder of embeddings, chunks of layers and a head, listed in meta.yaml.
 *
 * The parts are linked into one graph, whose functions share the states:
 *
 *   infer    input_ids [1, 1] and the chunks' inputs, through all parts, to logits [1, 1, vocabulary]
 *   prefill  input_ids [1, batch] and the chunks' inputs, through the chunks; it only fills the states */
#ifndef PIPPIN_CONVENTIONS_SPLIT_H
#define PIPPIN_CONVENTIONS_SPLIT_H

#include "graph/graph.h"

#define PIPPIN_SPLIT_META "meta.yaml"
#define PIPPIN_SPLIT_STEP "infer"
#define PIPPIN_SPLIT_PREFILL "prefill"

enum { PIPPIN_MAX_CHUNKS = 99, PIPPIN_MAX_META_BYTES = 1 << 20, PIPPIN_MAX_META_DEPTH = 64 };

/* Paths of packages or compiled folders. */
typedef struct {
    const char *embeddings, *head, *chunks[PIPPIN_MAX_CHUNKS];
    size_t chunk_count;
} pippin_split_parts;

bool pippin_is_split_model(const char *folder);
/* Reads meta.yaml. The paths live in `arena`. */
pippin_status pippin_split_find_parts(pippin_arena *arena, const char *folder, pippin_split_parts *out,
                                      pippin_error *err);
/* The caller owns `*out`, which is NULL on failure. */
pippin_status pippin_split_read(const char *folder, pippin_graph **out, pippin_error *err);

#endif
