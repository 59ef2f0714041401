// `multiply` with the device's cooperative matrices, here called fragments: (M x K) times (K x N) of int8.
layout(constant_id = 3) const uint M = 16;
layout(constant_id = 4) const uint N = 16;
layout(constant_id = 5) const uint K = 32;
layout(constant_id = 6) const uint SUBGROUPS = 8;

#define Inputs coopmat<int8_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define Weights coopmat<int8_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define Wholes coopmat<int, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>
#define Sums coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor

const uint ACROSS = BLOCK / N, FRAGMENTS = ROWS / M * ACROSS / SUBGROUPS; // Of a subgroup.
const uint LINE = BLOCK / 4;                                            // Words in a plane of a row or a channel.

shared uint input_codes[INPUT_PLANES * ROWS * LINE], weight_codes[WEIGHT_PLANES * BLOCK * LINE];
shared float input_scales[ROWS], weight_scales[BLOCK];

void stage_block(uint block) {
    if (THREAD < 2 * BLOCK) {
        uint channel = THREAD % BLOCK, h = THREAD / BLOCK;
        uvec4 planes[2];
        load_weights(block, channel, h, planes);
        UNROLLED(p, WEIGHT_PLANES) UNROLLED(i, 4) weight_codes[(p * BLOCK + channel) * LINE + 4 * h + i] = planes[p][i];
        if (h == 0) weight_scales[channel] = weight_scale(block, channel);
    }
    for (uint i = THREAD; i < ROWS * INPUT_PLANES * 2; i += THREADS) {
        uint r = i / (INPUT_PLANES * 2), piece = i % (INPUT_PLANES * 2), at = input_block(r, block);
        uvec4 chunk = Chunks(codes).at[at * INPUT_PLANES * 2 + piece];
        UNROLLED(j, 4) input_codes[(piece / 2 * ROWS + r) * LINE + piece % 2 * 4 + j] = chunk[j];
        if (piece == 0) input_scales[r] = Pairs(scales).at[at].x;
    }
}

// The planes are taken from the highest down, and the sum so far moves up a byte between them.
void add_fragment(uint row, uint channel, inout Sums sums) {
    Wholes wholes = Wholes(0);
    UNROLLED(turn, WEIGHT_PLANES + INPUT_PLANES - 1) {
        uint level = WEIGHT_PLANES + INPUT_PLANES - 2 - turn;
        if (turn != 0) wholes = wholes * 256;
        UNROLLED(p, WEIGHT_PLANES) {
            if (p > level || level - p >= INPUT_PLANES) continue;
            UNROLLED(k, BLOCK / K) {
                Inputs inputs;
                Weights weights;
                coopMatLoad(inputs, input_codes, ((level - p) * ROWS + row) * LINE + k * K / 4, LINE, BY_ROWS);
                coopMatLoad(weights, weight_codes, (p * BLOCK + channel) * LINE + k * K / 4, LINE, BY_COLUMNS);
                wholes = coopMatMulAdd(inputs, weights, wholes);
            }
        }
    }
    Sums numbers = Sums(wholes), of_channels, of_rows;
    coopMatLoad(of_channels, weight_scales, channel, 0, BY_ROWS); // A stride of zero repeats the vector.
    coopMatLoad(of_rows, input_scales, row, 0, BY_COLUMNS);
    [[unroll]] for (int e = 0; e < sums.length(); e++) {
        precise float sum = fma(numbers[e], of_channels[e] * of_rows[e], sums[e]);
        sums[e] = sum;
    }
}

uint row_of(uint fragment) { return (gl_SubgroupID * FRAGMENTS + fragment) / ACROSS * M; }
uint channel_of(uint fragment) { return (gl_SubgroupID * FRAGMENTS + fragment) % ACROSS * N; }

void multiply() {
    Sums totals[FRAGMENTS], sums[FRAGMENTS];
    UNROLLED(f, FRAGMENTS) totals[f] = Sums(0);
    [[dont_unroll]] for (uint slice = 0; slice < SLICES; slice++) {
        UNROLLED(f, FRAGMENTS) sums[f] = Sums(0);
        for (uint block = slice_start(slice); block < slice_start(slice + 1); block++) {
            stage_block(block);
            barrier();
            UNROLLED(f, FRAGMENTS) add_fragment(row_of(f), channel_of(f), sums[f]);
            barrier();
        }
        UNROLLED(f, FRAGMENTS) totals[f] = totals[f] + sums[f];
    }
    UNROLLED(f, FRAGMENTS) coopMatStore(totals[f], staged, row_of(f) * BLOCK + channel_of(f), BLOCK, BY_ROWS);
}
