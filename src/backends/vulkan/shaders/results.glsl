// Writing a result from `shared float staged[]`, which holds zeros past the end of a row.

uint bytes_of(ivec4 codes) {
    uvec4 bytes = (uvec4(codes) & 0xffu) << uvec4(0, 8, 16, 24);
    return bytes.x | bytes.y | bytes.z | bytes.w;
}

float gained(pippin_vk_result result, uint column, float x) {
    precise float y = x;
    if (is_set(result.gain)) y *= Floats(result.gain).at[min(column, result.width - 1)];
    return y;
}

// Columns 4 * quad to 4 * quad + 3 of a row. Their block is staged from `start` on.
void write_quad(pippin_vk_result result, uint row, uint quad, uint start) {
    uint own = quad % 8 * 4, block = quad / 8;
    UNROLLED(i, 4) {
        if (is_set(result.floats) && 4 * quad + i < result.width)
            Floats(result.floats).at[row * result.width + 4 * quad + i] = staged[start + own + i];
    }
    if (!is_set(result.codes)) return;
    precise float largest = 0, squares = 0;
    for (uint i = 0; i < BLOCK; i++) {
        float x = staged[start + i];
        squares = fma(x, x, squares);
        largest = max(largest, abs(gained(result, block * BLOCK + i, x)));
    }
    float limit = result.planes == 1 ? 127 : PIPPIN_VK_WIDE_LIMIT;
    precise float inverse = largest > 1e-30 ? limit / largest : 0, scale = largest / limit;
    ivec4 codes;
    UNROLLED(i, 4) {
        precise float steps = gained(result, 4 * quad + i, staged[start + own + i]) * inverse;
        codes[i] = int(clamp(roundEven(steps), -limit, limit));
    }
    uint at = row * blocks_in(result.width) + block, word = at * 8 * result.planes + quad % 8;
    Words(result.codes).at[word] = bytes_of(codes);
    if (result.planes == 2) Words(result.codes).at[word + 8] = bytes_of(codes + 128 >> 8);
    // What is not finite must reach the logits, where the host reports it.
    if (own == 0) Pairs(result.blocks).at[at] = vec2(isnan(squares) || isinf(squares) ? squares : scale, squares);
}
