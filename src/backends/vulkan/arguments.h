/* What a dispatch is told. C and GLSL both compile this file. There are no descriptors: the one push constant is the
 * address of such a struct, and an address of zero leaves something out. Tensors are [rows, width] of fp32. */
#ifndef PIPPIN_BACKENDS_VULKAN_ARGUMENTS_H
#define PIPPIN_BACKENDS_VULKAN_ARGUMENTS_H

#ifdef VULKAN /* The shader compiler defines it. */
#define pippin_vk_address uvec2
#define uint32_t uint
#define PIPPIN_VK_STRUCT(name) struct name
#else
#include <stdint.h>
typedef uint64_t pippin_vk_address;
/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type. */
#define PIPPIN_VK_STRUCT(name)                                                                                         \
    typedef struct name name;                                                                                          \
    struct name
/* NOLINTEND(bugprone-macro-parentheses) */
#endif

#define PIPPIN_VK_BLOCK 32u /* Inputs that share a scale, and channels in a panel. */
#define PIPPIN_VK_PAGE 64u  /* Tokens in a page of the KV cache. */
#define PIPPIN_VK_PARTS 4u  /* Matrices or tensors in one dispatch. */
#define PIPPIN_VK_PRODUCT_THREADS 256u
#define PIPPIN_VK_SLICES 8u /* Runs of blocks that a sum is split into. */
#define PIPPIN_VK_ROW_THREADS 64u

/* The formats of weights. A number of 14 bits is two planes of int8: the low, then the high. */
#define PIPPIN_VK_INT4 0u
#define PIPPIN_VK_PALETTE4 1u /* Its entries have two planes. */
#define PIPPIN_VK_INT8 2u
#define PIPPIN_VK_WIDE 3u /* Weights and inputs have two planes. */
#define PIPPIN_VK_FORMATS 4u
#define PIPPIN_VK_WIDE_LIMIT 8191 /* A block's sum of products just fits 32 bits. */

/* A panel, in chunks of 16 bytes:
 *
 *   panel  | an fp32 scale per channel | for palettes, 16 words for every 4 channels | block | block | ...
 *   block  | a scale per channel, if any: fp16, but fp32 when wide | chunk 0 of each channel | chunk 1 of each | ...
 *   chunk  16 bytes of a plane; or 32 nibbles, the low ones being the first 16 */
#define PIPPIN_VK_HEADER_CHUNKS(format) ((format) == PIPPIN_VK_PALETTE4 ? 40u : 8u)
#define PIPPIN_VK_CHANNEL_CHUNKS(format) ((format) == PIPPIN_VK_WIDE ? 4u : (format) == PIPPIN_VK_INT8 ? 2u : 1u)

/* Functions of elements. Those from ADD on have two operands. */
#define PIPPIN_VK_COPY 0u
#define PIPPIN_VK_SILU 1u
#define PIPPIN_VK_GELU 2u
#define PIPPIN_VK_GELU_TANH 3u
#define PIPPIN_VK_SIGMOID 4u
#define PIPPIN_VK_TANH 5u
#define PIPPIN_VK_RELU 6u
#define PIPPIN_VK_ADD 7u
#define PIPPIN_VK_SUB 8u
#define PIPPIN_VK_MUL 9u
#define PIPPIN_VK_DIV 10u
#define PIPPIN_VK_MAX 11u
#define PIPPIN_VK_MIN 12u
#define PIPPIN_VK_JOIN 13u

/* What is done to a group of a row, such as a head, before any rotation. */
#define PIPPIN_VK_NO_NORM 0u
#define PIPPIN_VK_RMS_NORM 1u
#define PIPPIN_VK_LAYER_NORM 2u
#define PIPPIN_VK_SUM 3u

/* A result, as floats, or rounded for the product that reads it, or both. An RMS norm needs no dispatch of its own:
 * the writer multiplies by its gain and leaves each block's sum of squares, and the product divides by their root. */
PIPPIN_VK_STRUCT(pippin_vk_result) {
    pippin_vk_address floats;
    pippin_vk_address codes;  /* [row][block][plane][32] of int8. */
    pippin_vk_address blocks; /* [row][block] of the scale and the sum of squares. */
    pippin_vk_address gain;
    uint32_t width, planes;
};

/* Column c of row r is element r * width + c / span * stride + c % span * step + offset. */
PIPPIN_VK_STRUCT(pippin_vk_operand) {
    pippin_vk_address floats;
    uint32_t width, span, stride, step, offset, unused;
};

PIPPIN_VK_STRUCT(pippin_vk_map) {
    pippin_vk_result result;
    pippin_vk_operand x, y;
    pippin_vk_address sources; /* For each row, the row of `x` to read. */
    uint32_t function, unused;
};

PIPPIN_VK_STRUCT(pippin_vk_projection) {
    pippin_vk_result result;
    pippin_vk_address panels, bias;
    uint32_t first_panel; /* Among those of the dispatch. */
    uint32_t panel_chunks, scale_chunks, unused;
};

/* result = activation(matrix * x + bias) + addend. If `gated`, that is multiplied by the second projection instead. */
PIPPIN_VK_STRUCT(pippin_vk_product) {
    pippin_vk_result x;
    pippin_vk_address addend;
    uint32_t rows, count, activation, gated, normed;
    float epsilon;
    pippin_vk_projection projections[PIPPIN_VK_PARTS];
};

/* Where the keys or values of a layer lie, in bytes. */
PIPPIN_VK_STRUCT(pippin_vk_keys) {
    pippin_vk_address floats; /* Unless they are in the pages of the KV cache. */
    uint32_t offset, head_stride, key_stride, halves;
};

/* Where a row goes in the KV cache. */
PIPPIN_VK_STRUCT(pippin_vk_slot) {
    pippin_vk_address page;
    uint32_t slot, unused;
};
#define PIPPIN_VK_SLOT_BYTES 16u /* GLSL has no sizeof. */

PIPPIN_VK_STRUCT(pippin_vk_grouping) {
    pippin_vk_address x, gain, bias, cosines, sines;
    pippin_vk_address slots; /* A pippin_vk_slot for each row, if the result goes to the KV cache. */
    pippin_vk_keys result;
    uint32_t rows, groups, size, norm, turned;
    float epsilon;
};

PIPPIN_VK_STRUCT(pippin_vk_groups) { pippin_vk_grouping parts[PIPPIN_VK_PARTS]; };

/* The keys that a row sees. */
PIPPIN_VK_STRUCT(pippin_vk_sight) {
    pippin_vk_address places;  /* Its sequence's pages, or the row of each of its fresh keys. */
    pippin_vk_address visible; /* A bit for each key. */
    pippin_vk_address bias;
    uint32_t begin, end;
};

PIPPIN_VK_STRUCT(pippin_vk_attention) {
    pippin_vk_result result;
    pippin_vk_keys keys, values;
    pippin_vk_address queries, sights;
    uint32_t rows, group;
    float scale;
    uint32_t unused;
};

#endif
