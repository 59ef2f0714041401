#version 460
// A workgroup takes one head of some rows, and passes over the keys twice: for the peak, then for the values. A thread
// scores a key, and then adds up a pair of columns in the order of the visible keys. So a result depends neither on
// where they lie among blocked ones, nor on the rows beside it.
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint THREADS = 64;
layout(constant_id = 1) const uint ROWS = 1;
layout(constant_id = 2) const uint SIZE = 64; // Of a head; even.
ARGUMENTS(pippin_vk_attention);
POINTER(8) readonly buffer Sights { pippin_vk_sight at[]; };
POINTER(8) readonly buffer Addresses { uvec2 at[]; };

const float LOWEST = -3e38, UNSEEN = -1;

shared float staged[ROWS * SIZE]; // The scaled queries.
shared float weights[ROWS * THREADS];
shared float peaks[ROWS];
shared uvec2 value_of[THREADS]; // Zero for a key that no row sees.

uint first_row, kv_head;
uint run_begin, run_end; // The rows, from `first_row`, that are of one sequence.
uvec2 places;
bool seen[ROWS];
float scores[ROWS];

#include "results.glsl"

pippin_vk_sight sight_of(uint r) { return Sights(GIVEN.sights).at[first_row + r]; }

uvec2 locate(pippin_vk_keys rows, uint key) {
    uint offset = rows.offset + kv_head * rows.head_stride;
    if (is_set(rows.floats)) return offset_by(rows.floats, offset + Words(places).at[key] * rows.key_stride);
    return offset_by(Addresses(places).at[key / PIPPIN_VK_PAGE], offset + key % PIPPIN_VK_PAGE * rows.key_stride);
}

vec2 pair_at(uvec2 row, uint halves, uint pair) {
    return halves != 0 ? unpackHalf2x16(Words(row).at[pair]) : Pairs(row).at[pair];
}

void add_pair(uint pair, vec2 key) {
    UNROLLED(r, ROWS) {
        precise float sum = fma(staged[r * SIZE + 2 * pair + 1], key.y, fma(staged[r * SIZE + 2 * pair], key.x, scores[r]));
        scores[r] = sum;
    }
}

// Sets `seen` and `scores`, and returns whether any row sees the key.
bool score(uint key) {
    bool any_seen = false;
    UNROLLED(r, ROWS) {
        seen[r] = false, scores[r] = 0;
        if (r < run_begin || r >= run_end) continue;
        pippin_vk_sight sight = sight_of(r);
        seen[r] = key >= sight.begin && key < sight.end;
        if (seen[r] && is_set(sight.visible)) seen[r] = (Words(sight.visible).at[key / 32] >> key % 32 & 1u) != 0;
        if (seen[r] && is_set(sight.bias)) scores[r] = Floats(sight.bias).at[key];
        any_seen = any_seen || seen[r];
    }
    if (!any_seen) return false;
    uvec2 row = locate(GIVEN.keys, key);
    uint halves = GIVEN.keys.halves;
    if (SIZE % 8 != 0) {
        for (uint pair = 0; pair < SIZE / 2; pair++) add_pair(pair, pair_at(row, halves, pair));
    } else if (halves != 0) {
        for (uint i = 0; i < SIZE / 8; i++) {
            uvec4 chunk = Chunks(row).at[i];
            UNROLLED(j, 4) add_pair(4 * i + j, unpackHalf2x16(chunk[j]));
        }
    } else {
        for (uint i = 0; i < SIZE / 4; i++) {
            vec4 chunk = uintBitsToFloat(Chunks(row).at[i]);
            add_pair(2 * i, chunk.xy), add_pair(2 * i + 1, chunk.zw);
        }
    }
    return true;
}

void find_peaks(uint begin, uint end) {
    float own[ROWS];
    UNROLLED(r, ROWS) own[r] = LOWEST;
    for (uint key = begin + THREAD; key < end; key += THREADS) {
        score(key);
        UNROLLED(r, ROWS) if (seen[r]) own[r] = max(own[r], scores[r]);
    }
    UNROLLED(r, ROWS) weights[r * THREADS + THREAD] = own[r];
    barrier();
    if (THREAD < ROWS) {
        float peak = LOWEST;
        for (uint i = 0; i < THREADS; i++) peak = max(peak, weights[THREAD * THREADS + i]);
        peaks[THREAD] = peak;
    }
    barrier();
}

const uint TURNS = (SIZE / 2 + THREADS - 1) / THREADS; // Pairs of columns for a thread.
vec2 sums[ROWS][TURNS];
float totals[ROWS];

void add_values(uint first, uint end) {
    uint key = first + THREAD, halves = GIVEN.values.halves;
    value_of[THREAD] = score(key) ? locate(GIVEN.values, key) : uvec2(0);
    UNROLLED(r, ROWS) {
        precise float weight = exp(scores[r] - peaks[r]);
        weights[r * THREADS + THREAD] = seen[r] ? weight : UNSEEN;
    }
    barrier();
    for (uint i = 0; i < min(THREADS, end - first) && THREAD < SIZE / 2; i++) {
        uvec2 row = value_of[i];
        if (!is_set(row)) continue;
        vec2 pairs[TURNS];
        UNROLLED(t, TURNS) pairs[t] = pair_at(row, halves, min(t * THREADS + THREAD, SIZE / 2 - 1));
        UNROLLED(r, ROWS) {
            float weight = weights[r * THREADS + i];
            if (weight == UNSEEN) continue;
            precise float total = totals[r] + weight;
            totals[r] = total;
            UNROLLED(t, TURNS) {
                precise vec2 sum = fma(vec2(weight), pairs[t], sums[r][t]);
                sums[r][t] = sum;
            }
        }
    }
    barrier();
}

void main() {
    uint head = gl_WorkGroupID.x, width = GIVEN.result.width;
    first_row = gl_WorkGroupID.y * ROWS, kv_head = head / GIVEN.group;
    uint rows = min(ROWS, GIVEN.rows - first_row);
    for (uint i = THREAD; i < ROWS * SIZE; i += THREADS) {
        uint row = first_row + min(i / SIZE, rows - 1);
        precise float query = Floats(GIVEN.queries).at[row * width + head * SIZE + i % SIZE] * GIVEN.scale;
        staged[i] = query;
    }
    UNROLLED(r, ROWS) {
        totals[r] = 0;
        UNROLLED(t, TURNS) sums[r][t] = vec2(0);
    }
    barrier();
    for (run_begin = 0; run_begin < rows; run_begin = run_end) {
        places = sight_of(run_begin).places;
        uint begin = ~0u, end = 0;
        for (run_end = run_begin; run_end < rows && sight_of(run_end).places == places; run_end++)
            begin = min(begin, sight_of(run_end).begin), end = max(end, sight_of(run_end).end);
        find_peaks(begin, end);
        for (uint first = begin; first < end; first += THREADS) add_values(first, end);
    }

    pippin_vk_result result = GIVEN.result;
    UNROLLED(r, ROWS) UNROLLED(t, TURNS) {
        uint column = 2 * (t * THREADS + THREAD);
        precise vec2 pair = totals[r] == 0 ? vec2(0) : sums[r][t] / totals[r];
        if (column >= SIZE || r >= rows) continue;
        staged[r * SIZE + column] = pair.x, staged[r * SIZE + column + 1] = pair.y;
        if (SIZE % BLOCK != 0) Pairs(result.floats).at[((first_row + r) * width + head * SIZE + column) / 2] = pair;
    }
    barrier();
    for (uint i = THREAD; SIZE % BLOCK == 0 && i < rows * SIZE / 4; i += THREADS)
        write_quad(result, first_row + i / (SIZE / 4), head * SIZE / 4 + i % (SIZE / 4), i / 8 * BLOCK);
}
