/* What it takes to write a model in parts, in the convention "split" (anemll.h). */
#ifndef PIPPIN_CONVENTIONS_SPLIT_H
#define PIPPIN_CONVENTIONS_SPLIT_H

#include "base/buffer.h"
#include "conventions/link.h"

#define PIPPIN_SPLIT_STEP "infer"
#define PIPPIN_SPLIT_PREFILL "prefill"
#define PIPPIN_SPLIT_HIDDEN "hidden_states" /* Out of the embedding, and into each later part. */
#define PIPPIN_SPLIT_CHUNK_OUTPUT "output_hidden_states"
/* [1, 1, slots, 1]. The Python host passes it to each step, and coremltools refuses an input that a package does not
 * declare. The Swift host passes none. */
#define PIPPIN_SPLIT_UNREAD "update_mask"
#define PIPPIN_SPLIT_CACHE "model_model_kv_cache_0" /* [2 * layers, heads, slots, size]: all keys, then all values. */

enum { PIPPIN_SPLIT_MAX_BATCH = 4096 };

const pippin_convention *pippin_convention_split(void);

typedef struct {
    const char *architecture;
    int64_t context, batch, vocabulary;
    size_t chunks, head_pieces;
    unsigned chunk_bits, head_bits; /* Of their palettes; 0 for other weights, or a mixture. */
} pippin_split_layout;

/* The package's name for part 0, the embedding; 1 up to `chunks`; and then the head. NULL when out of memory. */
const char *pippin_split_part_name(pippin_arena *arena, const pippin_split_layout *layout, size_t part);
/* False when out of memory. */
bool pippin_split_set_metadata(pippin_graph *graph, const pippin_split_layout *layout);
void pippin_split_write_manifest(const pippin_split_layout *layout, pippin_buffer *out);

#endif
