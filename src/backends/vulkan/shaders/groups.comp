#version 460
// A workgroup takes one group of a row, such as a head: its norm, its RoPE, and its way into the KV cache.
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

const uint THREADS = PIPPIN_VK_ROW_THREADS;
layout(local_size_x = THREADS) in;
ARGUMENTS(pippin_vk_groups);
POINTER(8) readonly buffer Slots { pippin_vk_slot at[]; };

shared float partial[THREADS];

pippin_vk_grouping part;
uint row, start;
float mean, scale;

float sum_over_group(bool squared) {
    precise float sum = 0;
    for (uint i = THREAD; i < part.size; i += THREADS) {
        precise float x = Floats(part.x).at[start + i] - mean;
        sum += squared ? x * x : x;
    }
    barrier();
    partial[THREAD] = sum;
    barrier();
    sum = 0;
    for (uint i = 0; i < min(THREADS, part.size); i++) sum += partial[i];
    return sum;
}

float normed(uint i) {
    precise float y = (Floats(part.x).at[start + i] - mean) * scale;
    if (is_set(part.gain)) y *= Floats(part.gain).at[i];
    if (is_set(part.bias)) y += Floats(part.bias).at[i];
    return y;
}

float rotated(uint i) {
    if (i >= part.turned) return normed(i);
    uint middle = part.turned / 2, at = row * part.turned + i;
    float other = normed(i < middle ? i + middle : i - middle);
    precise float y = normed(i) * Floats(part.cosines).at[at] + (i < middle ? -other : other) * Floats(part.sines).at[at];
    return y;
}

void main() {
    part = GIVEN.parts[gl_WorkGroupID.z];
    uint group = gl_WorkGroupID.x;
    row = gl_WorkGroupID.y;
    if (row >= part.rows || group >= part.groups) return;
    start = (row * part.groups + group) * part.size;
    mean = 0, scale = 1;
    if (part.norm >= PIPPIN_VK_LAYER_NORM) {
        precise float sum = sum_over_group(false), share = sum / part.size;
        if (part.norm == PIPPIN_VK_SUM) {
            if (THREAD == 0) Floats(part.result.floats).at[row * part.groups + group] = sum;
            return;
        }
        mean = share;
    }
    if (part.norm != PIPPIN_VK_NO_NORM) {
        precise float root = inversesqrt(sum_over_group(true) / part.size + part.epsilon);
        scale = root;
    }
    uvec2 to = offset_by(part.result.floats, 4 * start);
    if (is_set(part.slots)) {
        pippin_vk_slot slot = Slots(ENTRY(part.slots, PIPPIN_VK_SLOT_BYTES * row)).at[0];
        to = offset_by(slot.page, part.result.offset + group * part.result.head_stride + slot.slot * part.result.key_stride);
    }
    for (uint i = 2 * THREAD; i < part.size; i += 2 * THREADS) {
        vec2 pair = vec2(rotated(i), rotated(min(i + 1, part.size - 1)));
        if (part.result.halves != 0) {
            Words(to).at[i / 2] = packHalf2x16(pair);
        } else {
            Floats(to).at[i] = pair.x;
            if (i + 1 < part.size) Floats(to).at[i + 1] = pair.y;
        }
    }
}
