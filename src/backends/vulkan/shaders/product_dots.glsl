// `multiply` with packed dot products. It leaves the sums in `staged`: [slice][row][channel] if split.

// OpSDot on packed bytes, spelt out because older compilers have no name for it.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4450)
int dot_bytes(uint a, uint b, spirv_literal int packing);

const uint THREAD_ROWS = SPLIT != 0 ? ROWS : ROWS * BLOCK / THREADS;

void add_block(uint block, uint channel, uint own_row, inout float sums[THREAD_ROWS]) {
    uvec4 weights[2][2];
    UNROLLED(h, 2) load_weights(block, channel, h, weights[h]);
    float scale = weight_scale(block, channel);
    UNROLLED(r, THREAD_ROWS) {
        uint at = input_block(own_row + r, block);
        int whole = 0;
        UNROLLED(q, INPUT_PLANES) {
            uvec4 x[2];
            UNROLLED(h, 2) x[h] = Chunks(codes).at[(at * INPUT_PLANES + q) * 2 + h];
            UNROLLED(p, WEIGHT_PLANES) {
                int sum = 0;
                UNROLLED(i, 8) sum += dot_bytes(weights[i / 4][p][i % 4], x[i / 4][i % 4], 0);
                whole += sum << 8 * (p + q);
            }
        }
        precise float sum = fma(float(whole), scale * Pairs(scales).at[at].x, sums[r]);
        sums[r] = sum;
    }
}

void multiply() {
    uint channel = THREAD % BLOCK, team = THREAD / BLOCK, own_row = SPLIT != 0 ? 0 : team * THREAD_ROWS;
    precise float totals[THREAD_ROWS];
    UNROLLED(r, THREAD_ROWS) totals[r] = 0;
    [[dont_unroll]] for (uint turn = 0; turn < (SPLIT != 0 ? 1 : SLICES); turn++) {
        uint slice = SPLIT != 0 ? team : turn;
        float sums[THREAD_ROWS];
        UNROLLED(r, THREAD_ROWS) sums[r] = 0;
        for (uint block = slice_start(slice); block < slice_start(slice + 1); block++)
            add_block(block, channel, own_row, sums);
        UNROLLED(r, THREAD_ROWS) totals[r] += sums[r];
    }
    UNROLLED(r, THREAD_ROWS) staged[(team * THREAD_ROWS + r) * BLOCK + channel] = totals[r];
}
