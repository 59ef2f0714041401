/* ANEMLL's Python host builds the parts' names from the prefix and the bits, and its Swift host reads them whole. */
#include "conventions/split.h"

#include <inttypes.h>
#include <stdio.h>

#include "conventions/table.h"

/* Not the architecture, since the hosts take some prefixes to promise further functions. */
static const char PREFIX[] = "model";

typedef struct {
    char text[48];
} word;

const pippin_convention *pippin_convention_split(void) { return &pippin_anemll_convention; }

static word stem_of(const char *role, unsigned bits) {
    word stem;
    int size = snprintf(stem.text, sizeof stem.text, "%s_%s", PREFIX, role);
    if (bits) snprintf(stem.text + size, sizeof stem.text - (size_t)size, "_lut%u", bits);
    return stem;
}

static word bits_or_none(unsigned bits) {
    word value = {"none"};
    if (bits) snprintf(value.text, sizeof value.text, "%u", bits);
    return value;
}

const char *pippin_split_part_name(pippin_arena *arena, const pippin_split_layout *layout, size_t part) {
    if (part && part <= layout->chunks)
        return pippin_arena_format(arena, "%s_chunk_%02zuof%02zu.mlpackage", stem_of("FFN_PF", layout->chunk_bits).text,
                                   part, layout->chunks);
    word stem = part ? stem_of("lm_head", layout->head_bits) : stem_of("embeddings", 0);
    return pippin_arena_format(arena, "%s.mlpackage", stem.text);
}

bool pippin_split_set_metadata(pippin_graph *graph, const pippin_split_layout *layout) {
    const struct {
        const char *key;
        int64_t number;
    } entries[] = {{"com.anemll.context_length", layout->context},
                   {"com.anemll.batch_size", layout->batch},
                   {"com.anemll.num_chunks", (int64_t)layout->chunks},
                   {"com.anemll.lut_bits", layout->chunk_bits}};
    for (size_t i = 0; i < PIPPIN_COUNT(entries); i++) {
        word value;
        snprintf(value.text, sizeof value.text, "%" PRId64, entries[i].number);
        if (!pippin_graph_set_metadata(graph, entries[i].key, value.text)) return false;
    }
    return true;
}

void pippin_split_write_manifest(const pippin_split_layout *layout, pippin_buffer *out) {
    pippin_buffer_format(out,
                         "model_info:\n"
                         "  name: %s-ctx%" PRId64 "\n"
                         "  version: 0.3.4\n"
                         "  architecture: %s\n"
                         "  parameters:\n"
                         "    context_length: %" PRId64 "\n"
                         "    batch_size: %" PRId64 "\n"
                         "    vocab_size: %" PRId64 "\n"
                         "    num_chunks: %zu\n"
                         "    split_lm_head: %zu\n",
                         layout->architecture, layout->context, layout->architecture, layout->context, layout->batch,
                         layout->vocabulary, layout->chunks, layout->head_pieces);
    pippin_buffer_format(out,
                         "    lut_embeddings: none\n"
                         "    lut_ffn: %s\n"
                         "    lut_lmhead: %s\n"
                         "    model_prefix: %s\n"
                         "    embeddings: %s.mlmodelc\n"
                         "    ffn: %s.mlmodelc\n"
                         "    lm_head: %s.mlmodelc\n",
                         bits_or_none(layout->chunk_bits).text, bits_or_none(layout->head_bits).text, PREFIX,
                         stem_of("embeddings", 0).text, stem_of("FFN_PF", layout->chunk_bits).text,
                         stem_of("lm_head", layout->head_bits).text);
}
