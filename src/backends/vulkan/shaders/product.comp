#version 460
// A workgroup multiplies some rows by a panel. All variants give the same bits: a block's sum is an exact integer, a
// slice adds its scaled blocks in order, and the slices are added in order.
//
//   split        few rows; a thread takes one slice of one channel
//   tiled        many rows; a thread takes some rows of one channel
//   COOPERATIVE  many rows; a subgroup takes some matrices of int8
#extension GL_GOOGLE_include_directive : require
#ifdef COOPERATIVE
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#else
#extension GL_EXT_spirv_intrinsics : require
#endif
#include "common.glsl"

const uint THREADS = PIPPIN_VK_PRODUCT_THREADS, SLICES = PIPPIN_VK_SLICES;
layout(local_size_x = THREADS) in;
layout(constant_id = 0) const uint FORMAT = PIPPIN_VK_INT4;
layout(constant_id = 1) const uint ROWS = 1;
layout(constant_id = 2) const uint SPLIT = 1;
ARGUMENTS(pippin_vk_product);

const uint WEIGHT_PLANES = FORMAT == PIPPIN_VK_WIDE || FORMAT == PIPPIN_VK_PALETTE4 ? 2 : 1;
const uint INPUT_PLANES = FORMAT == PIPPIN_VK_WIDE ? 2 : 1;
const uint ELEMENTS = ROWS * BLOCK, OWN = (ELEMENTS + THREADS - 1) / THREADS;

shared float staged[(SPLIT != 0 ? SLICES : 1) * ELEMENTS];
shared float norms[ROWS];
#include "results.glsl"

uvec2 panel, codes, scales;
uint first_row, last_row, blocks, scale_chunks;

uint slice_start(uint slice) { return blocks * slice / SLICES; }
uint input_block(uint r, uint block) { return min(first_row + r, last_row) * blocks + block; }

uint block_start(uint block) {
    return PIPPIN_VK_HEADER_CHUNKS(FORMAT) + block * (scale_chunks + BLOCK * PIPPIN_VK_CHANNEL_CHUNKS(FORMAT));
}

float weight_scale(uint block, uint channel) {
    if (FORMAT == PIPPIN_VK_WIDE) return Floats(panel).at[4 * block_start(block) + channel];
    if (scale_chunks == 0) return 1;
    uint bits = Words(panel).at[4 * block_start(block) + channel / 2] >> channel % 2 * 16;
    if ((bits & 0x7c00u) != 0) return unpackHalf2x16(bits).x;
    return float(bits & 0x3ffu) * ((bits & 0x8000u) != 0 ? -1.0 : 1.0) / 16777216; // A device may flush subnormals.
}

// Sixteen weights of a channel, as bytes of each plane.
void load_weights(uint block, uint channel, uint half_block, out uvec4 planes[2]) {
    uint at = block_start(block) + scale_chunks + channel;
    planes[1] = uvec4(0);
    if (FORMAT >= PIPPIN_VK_INT8) {
        UNROLLED(p, WEIGHT_PLANES) planes[p] = Chunks(panel).at[at + (2 * p + half_block) * BLOCK];
        return;
    }
    uvec4 nibbles = Chunks(panel).at[at] << 4 - 4 * half_block & 0xf0f0f0f0u;
    planes[0] = nibbles; // As int8 these are 16 times the weights, which the channel's scale allows for.
    if (FORMAT == PIPPIN_VK_INT4) return;
    UNROLLED(word, 4) {
        uint entries[4]; // The low plane in byte 0, and the high in byte 2.
        UNROLLED(i, 4) entries[i] = Words(panel).at[BLOCK + channel / 4 * 16 + (nibbles[word] >> 8 * i + 4 & 15u)];
        uint early = entries[0] | entries[1] << 8, late = entries[2] | entries[3] << 8;
        planes[0][word] = early & 0xffffu | late << 16, planes[1][word] = early >> 16 | late & 0xffff0000u;
    }
}

#ifdef COOPERATIVE
#include "product_cooperative.glsl"
#else
#include "product_dots.glsl"
#endif

void find_norms() {
    for (uint r = THREAD; r < ROWS; r += THREADS) {
        precise float squares = 0, norm = 1;
        if (GIVEN.normed != 0) {
            for (uint block = 0; block < blocks; block++) squares += Pairs(scales).at[input_block(r, block)].y;
            norm = inversesqrt(squares / GIVEN.x.width + GIVEN.epsilon);
        }
        norms[r] = norm;
    }
}

void main() {
    uint part = 0;
    while (part + 1 < GIVEN.count && gl_WorkGroupID.x >= GIVEN.projections[part + 1].first_panel) part++;
    pippin_vk_result result = GIVEN.projections[part].result;
    uint number = gl_WorkGroupID.x - GIVEN.projections[part].first_panel;
    uint channel = THREAD % BLOCK, column = number * BLOCK + channel;
    first_row = gl_WorkGroupID.y * ROWS, last_row = GIVEN.rows - 1;
    codes = GIVEN.x.codes, scales = GIVEN.x.blocks, blocks = blocks_in(GIVEN.x.width);
    find_norms();

    float own[OWN];
    UNROLLED(i, OWN) own[i] = 0;
    [[dont_unroll]] for (uint turn = 0; turn <= GIVEN.gated; turn++) {
        pippin_vk_projection projection = GIVEN.projections[part + turn];
        panel = offset_by(projection.panels, 16 * number * projection.panel_chunks);
        scale_chunks = projection.scale_chunks;
        multiply();
        barrier();
        float scale = Floats(panel).at[channel], bias = 0;
        if (is_set(projection.bias) && column < result.width) bias = Floats(projection.bias).at[column];
        UNROLLED(i, OWN) {
            uint at = min(i * THREADS + THREAD, ELEMENTS - 1);
            precise float y = 0;
            UNROLLED(slice, SPLIT != 0 ? SLICES : 1) y += staged[slice * ELEMENTS + at];
            y = y * scale * norms[at / BLOCK] + bias;
            y = turn == 0 ? activate(GIVEN.activation, y) : own[i] * y;
            own[i] = y;
        }
        barrier();
    }
    UNROLLED(i, OWN) {
        uint at = i * THREADS + THREAD, row = first_row + at / BLOCK;
        if (at >= ELEMENTS || row > last_row) continue;
        precise float y = column < result.width ? own[i] : 0;
        if (is_set(GIVEN.addend) && column < result.width) y += Floats(GIVEN.addend).at[row * result.width + column];
        staged[at] = y;
    }
    barrier();
    for (uint i = THREAD; i < ELEMENTS / 4 && first_row + i / 8 <= last_row; i += THREADS)
        write_quad(result, first_row + i / 8, number * 8 + i % 8, i / 8 * BLOCK);
}
