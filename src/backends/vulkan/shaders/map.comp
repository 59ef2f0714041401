#version 460
// A function of each element, which also slices, joins, gathers and rounds. A thread takes four columns of a row.
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

layout(local_size_x = PIPPIN_VK_ROW_THREADS) in;
ARGUMENTS(pippin_vk_map);

shared float staged[4 * PIPPIN_VK_ROW_THREADS];
#include "results.glsl"

float element(pippin_vk_operand x, uint row, uint column) {
    return Floats(x.floats).at[row * x.width + column / x.span * x.stride + column % x.span * x.step + x.offset];
}

float compute(uint row, uint column) {
    uint function = GIVEN.function;
    if (function == PIPPIN_VK_JOIN && column % GIVEN.x.span >= GIVEN.x.stride) return element(GIVEN.y, row, column);
    uint source = Words(ENTRY(GIVEN.sources, 4 * row)).at[0];
    float x = element(GIVEN.x, is_set(GIVEN.sources) ? source : row, column);
    if (function < PIPPIN_VK_ADD || function == PIPPIN_VK_JOIN) return activate(function, x);
    float y = element(GIVEN.y, row, column);
    precise float z = x + y;
    if (function == PIPPIN_VK_SUB) z = x - y;
    if (function == PIPPIN_VK_MUL) z = x * y;
    if (function == PIPPIN_VK_DIV) z = x / y;
    if (function == PIPPIN_VK_MAX) z = x > y || isnan(x) ? x : y;
    if (function == PIPPIN_VK_MIN) z = x < y || isnan(x) ? x : y;
    return z;
}

void main() {
    uint row = gl_WorkGroupID.y, quad = gl_GlobalInvocationID.x, width = GIVEN.result.width;
    for (uint i = 0; i < 4; i++) staged[4 * THREAD + i] = 4 * quad + i < width ? compute(row, 4 * quad + i) : 0;
    barrier();
    if (quad / 8 < blocks_in(width)) write_quad(GIVEN.result, row, quad, THREAD / 8 * BLOCK);
}
