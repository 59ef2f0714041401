// What all kernels share. None uses subgroups, and every sum has one order, which no constant of a pipeline changes.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_control_flow_attributes : require
#include "../arguments.h"

#define UNROLLED(i, count) [[unroll]] for (uint i = 0; i < (count); i++)
#define POINTER(alignment) layout(buffer_reference, std430, buffer_reference_align = alignment)
#define ARGUMENTS(type)                                                                                                \
    POINTER(8) readonly buffer Arguments { type given; };                                                              \
    layout(push_constant) uniform Constants { Arguments arguments; }
#define GIVEN arguments.given
#define THREAD gl_LocalInvocationID.x

POINTER(4) buffer Floats { float at[]; };
POINTER(4) buffer Words { uint at[]; };
POINTER(8) buffer Pairs { vec2 at[]; };
POINTER(16) readonly buffer Chunks { uvec4 at[]; };

const uint BLOCK = PIPPIN_VK_BLOCK;

bool is_set(uvec2 address) { return address != uvec2(0); }
uint blocks_in(uint width) { return (width + BLOCK - 1) / BLOCK; }

uvec2 offset_by(uvec2 address, uint bytes) {
    uint carry, low = uaddCarry(address.x, bytes, carry);
    return uvec2(low, address.y + carry);
}

// Where all threads read the same entry of a table that may be absent. Lavapipe makes such a read even in a branch that
// no thread takes, so the arguments stand in for the table.
#define ENTRY(table, bytes) (is_set(table) ? offset_by(table, bytes) : uvec2(arguments))

float sigmoid(float x) {
    precise float y = 1 / (1 + exp(-max(x, -80)));
    return y;
}

// Abramowitz and Stegun's 7.1.26, within 1.5e-7.
float normal_below(float x) {
    precise float z = abs(x) * 0.70710678, t = 1 / fma(0.3275911, z, 1);
    precise float sum = fma(fma(fma(fma(1.061405429, t, -1.453152027), t, 1.421413741), t, -0.284496736), t, 0.254829592);
    precise float tail = 0.5 * t * sum * exp(-z * z), y = x < 0 ? tail : 1 - tail;
    return y;
}

float activate(uint function, float x) {
    precise float y = x;
    if (function == PIPPIN_VK_SILU) y = x * sigmoid(x);
    if (function == PIPPIN_VK_GELU) y = x * normal_below(x);
    if (function == PIPPIN_VK_GELU_TANH) y = x * sigmoid(x * fma(0.0713548163, x * x, 1.5957691216));
    if (function == PIPPIN_VK_SIGMOID) y = sigmoid(x);
    if (function == PIPPIN_VK_TANH) y = tanh(clamp(x, -10, 10));
    if (function == PIPPIN_VK_RELU) y = max(x, 0);
    return isnan(x) ? x : y;
}
