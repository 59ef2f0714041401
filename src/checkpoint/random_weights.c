#include "checkpoint/random_weights.h"

#include "base/file.h"
#include "base/memory.h"
#include "weights/quantize.h"

typedef enum { FLOATS, ONES, BYTES, NIBBLES, SCALES, PALETTES, KINDS } kind;

enum {
    PERIOD = 32 * 8191, /* Bytes that are drawn, and then repeat. A prime keeps rows from lining up. */
    SHIFT = 64,         /* Between the starts of tensors, since equal addresses would make them one matrix. */
    SLACK = 4096 * SHIFT
};
static const float STEP = 0x1p-8f; /* Codes from -7 to 7 then deviate by 0.017, much as trained weights do. */

struct pippin_random_weights {
    pippin_graph *graph;
    pippin_bytes left[KINDS];
};

pippin_random_weights *pippin_random_weights_create(pippin_graph *graph) {
    pippin_random_weights *random = pippin_arena_new(&graph->arena, pippin_random_weights, 1);
    if (random) random->graph = graph;
    return random;
}

static int next_code(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (int)((*state >> 33) % 15) - 7;
}

static uint16_t bf16_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (uint16_t)(bits >> 16);
}

static uint16_t draw(kind which, size_t index, uint64_t *state) {
    if (which == FLOATS) return bf16_of(STEP * (float)next_code(state));
    if (which == ONES) return bf16_of(1);
    if (which == SCALES) return pippin_float_to_fp16(STEP);
    if (which == PALETTES) return pippin_float_to_fp16((float)((int)(index % 16 ^ 8) - 8));
    unsigned word = 0, bits = which == BYTES ? 8 : 4;
    for (unsigned at = 0; at < 16; at += bits) word |= ((unsigned)next_code(state) & ((1u << bits) - 1)) << at;
    return (uint16_t)word;
}

static bool refill(pippin_random_weights *random, kind which, size_t size) {
    size = pippin_round_up(size, PERIOD);
    uint16_t *words = size < pippin_memory_limit() / 2 ? pippin_arena_alloc(&random->graph->arena, size, 1) : NULL;
    if (!words) return false;
    uint64_t state = size;
    for (size_t i = 0; i < PERIOD / sizeof *words; i++) words[i] = draw(which, i, &state);
    for (size_t at = PERIOD; at < size; at += PERIOD) memcpy((uint8_t *)words + at, words, PERIOD);
    random->left[which] = (pippin_bytes){(const uint8_t *)words, size};
    return true;
}

static pippin_value *constant(pippin_random_weights *random, kind which, pippin_dtype dtype, pippin_shape shape) {
    if (!pippin_shape_is_concrete(&shape)) return NULL;
    size_t size = pippin_dtype_bytes(dtype, pippin_shape_count(&shape));
    pippin_bytes *left = &random->left[which];
    if (left->size < size + SHIFT && !refill(random, which, size + SLACK)) return NULL;
    pippin_value *value = pippin_value_create(random->graph, (pippin_type){dtype, shape});
    if (value) value->data = left->data;
    *left = (pippin_bytes){left->data + SHIFT, left->size - SHIFT};
    return value;
}

pippin_value *pippin_random_tensor(pippin_random_weights *random, const char *name, pippin_shape shape) {
    return constant(random, shape.rank == 1 && !pippin_ends_with(name, "bias") ? ONES : FLOATS, PIPPIN_BF16, shape);
}

pippin_value *pippin_random_matrix(pippin_random_weights *random, pippin_builder *builder, int64_t rows,
                                   int64_t columns, pippin_quantize quantize) {
    pippin_type type = {PIPPIN_FP16, PIPPIN_SHAPE(rows, columns)};
    pippin_matrix_source form = {(size_t)rows, (size_t)columns, .quantize = quantize};
    if (quantize != PIPPIN_QUANTIZE_NONE) form = pippin_quantized_source(&form, NULL, NULL);
    if (!form.scale.rows) return constant(random, FLOATS, PIPPIN_BF16, type.shape);

    pippin_value *codes =
        constant(random, form.data.dtype == PIPPIN_INT8 ? BYTES : NIBBLES, form.data.dtype, type.shape);
    pippin_value *scales =
        constant(random, SCALES, PIPPIN_FP16, PIPPIN_SHAPE(rows, columns / (int64_t)form.scale.columns));
    if (codes && form.palette.rows) {
        pippin_value *palettes =
            constant(random, PALETTES, PIPPIN_FP16, PIPPIN_SHAPE(rows / (int64_t)form.palette.rows, 1, 16, 1));
        codes = palettes ? pippin_build(builder, "constexpr_lut_to_dense", type,
                                        PIPPIN_ARGS({"indices", codes}, {"lut", palettes}))
                         : NULL;
    }
    if (!codes || !scales) return NULL;
    return pippin_build(builder, "constexpr_blockwise_shift_scale", type,
                        PIPPIN_ARGS({"data", codes}, {"scale", scales}));
}
