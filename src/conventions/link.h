/* Makes one function of a publisher's packages. What the publisher's app does between its calls, such as looking up the
 * embedding or joining a split head, becomes nodes, so every linked function has the same ports. */
#ifndef PIPPIN_CONVENTIONS_LINK_H
#define PIPPIN_CONVENTIONS_LINK_H

#include "conventions/convention.h"
#include "ops/composites.h"

#define PIPPIN_LINKED_INPUTS                                                                                           \
    [PIPPIN_ROLE_TOKENS] = {.name = "input_ids"}, [PIPPIN_ROLE_POSITIONS] = {.name = "position_ids"},                  \
    [PIPPIN_ROLE_CAUSAL_MASK] = {.name = "causal_mask"}
#define PIPPIN_LINKED_FIRST_SLOT [PIPPIN_ROLE_FIRST_SLOT] = {.name = "current_pos"}
#define PIPPIN_LINKED_RECURRENT [PIPPIN_ROLE_RECURRENT] = {.name = PIPPIN_RECURRENT_PREFIX, .optional = true}
#define PIPPIN_LINKED_LOGITS [PIPPIN_ROLE_LOGITS] = {.name = PIPPIN_LOGITS}

enum { PIPPIN_MAX_CHUNKS = 99, PIPPIN_MAX_PARTS = PIPPIN_MAX_CHUNKS + 2, PIPPIN_MAX_LINKED_FEATURES = 4096 };

/* Builds what a publisher left out, from the checkpoint that the packages were made of or from a config.json in their
 * `folder`. A failure says what is missing and how to give it. */
typedef struct pippin_source {
    const char *path; /* Of that checkpoint; NULL when none was named. */
    /* `head` is the model's own matrix [vocabulary, width], which a config may call tied, or NULL. */
    pippin_status (*embed)(const struct pippin_source *source, const char *folder, pippin_builder *builder,
                           pippin_value *ids, pippin_shape table, pippin_value *head, pippin_value **out,
                           pippin_error *err);
    pippin_status (*rotate)(const struct pippin_source *source, const char *folder, pippin_builder *builder,
                            pippin_value *positions, int32_t width, int32_t limit, pippin_rotation *out,
                            pippin_error *err);
} pippin_source;

struct pippin_linker {
    const pippin_convention *convention;
    pippin_graph *graph;
    const char *folder;
    const pippin_source *source;
    int64_t vocabulary;               /* If positive, any further logits are padding. */
    struct pippin_unpacked *unpacked; /* Zipped parts, in temporary folders. */
    pippin_error *err;
};

typedef struct {
    const char *name, *path;
    pippin_function *function; /* Linking takes its nodes. */
} pippin_part;

/* parts.c. A part is STEM.mlpackage, STEM.mlmodelc, or either in a .zip. */
bool pippin_part_exists(const char *folder, const char *stem);
/* `function` is its default one. The graph's functions are the part's until the next is read. */
pippin_status pippin_part_read(pippin_linker *linker, const char *stem, pippin_part *out);
void pippin_linker_close(pippin_linker *linker); /* What has been mapped stays valid. */

/* head.c. The logits, in slices of the vocabulary: the head's outputs, or the operands of its argmax. */
typedef struct {
    pippin_value **slices;
    size_t count;
    int64_t vocabulary;
} pippin_head;
pippin_status pippin_head_find(pippin_arena *arena, const pippin_function *function, pippin_head *out,
                               pippin_error *err);
pippin_value *pippin_head_join(pippin_builder *builder, const pippin_head *head);

/* Chains the parts in order. Without `has_head` the function only fills the cache. */
pippin_status pippin_link(pippin_linker *linker, const pippin_part *parts, size_t count, const char *name,
                          bool has_head, pippin_function *out);
/* The same, for the graph's only function, which is named after the convention. */
pippin_status pippin_link_model(pippin_linker *linker, const pippin_part *parts, size_t count);

/* A convention's `check`: every state is a KV cache with a slot for each column of the mask. A shorter one, such as a
 * sliding window, could not take padding or go back. */
bool pippin_caches_span_mask(const pippin_ports *ports);

#endif
