/* A few rows at a time are computed in fp32, rounded once, and written to a scratch file. The graph maps that, so these
 * weights leave memory as they are packed or converted, like those of any file. */
#include "checkpoint/computed.h"

#include <math.h>
#include <unistd.h>

#include "base/scratch.h"

enum {
    TASK_ROWS = 16,
    STRIP = 32, /* Columns whose sums stay in registers. */
    PIECE_ELEMENTS = 1 << 21,
    MAX_ARENA_BYTES = 16 << 10
};

/* Below this, even a tensor's largest weights would be near the range where fp16 loses digits. */
#define LEAST_FP16_PEAK 0x1p-8f

typedef struct {
    const pippin_compute *compute;
    const pippin_checkpoint_tensor *tensor;
    size_t rows, columns, width; /* `width` is `columns` in whole strips. */
    size_t rank;
    float *left, *right; /* The update's factors: [rows, rank] and [rank, width]. */
    float e4m3[256];
    pippin_dtype dtype; /* Of the result. */

    size_t piece_rows, first, count; /* The most rows in a piece, and this one's. */
    float *values, *peaks;           /* [piece_rows, width], and each row's largest. */
    uint8_t *result;
} job;

bool pippin_tensor_needs_computing(const pippin_checkpoint_tensor *tensor) {
    const pippin_stored_tensor *stored = tensor->stored;
    /* Early writers of safetensors did not align the data, nor did early PyTorch. */
    bool aligned = (uintptr_t)stored->data % pippin_dtype_bytes(stored->dtype, 1) == 0;
    return tensor->blocks.scales || tensor->update.down || stored->strides || !aligned;
}

/* By its row-major index. */
static float element(const pippin_stored_tensor *stored, size_t index) {
    size_t at = stored->strides ? 0 : index;
    for (int axis = stored->shape.rank; stored->strides && axis--; index /= (size_t)stored->shape.dims[axis])
        at += index % (size_t)stored->shape.dims[axis] * (size_t)stored->strides[axis];
    return (float)pippin_array_float((pippin_array){stored->dtype, stored->data}, at);
}

/* A sign, four bits of exponent and three of mantissa; no infinities. */
static float e4m3_value(unsigned code) {
    int exponent = (int)(code >> 3 & 15), mantissa = (int)(code & 7);
    float size = exponent ? ldexpf((float)(8 + mantissa), exponent - 10) : ldexpf((float)mantissa, -9);
    return (code & 0x7f) == 0x7f ? NAN : code & 0x80 ? -size : size;
}

static void read_numbers(const job *j, size_t row, float *out) {
    const pippin_stored_tensor *stored = j->tensor->stored;
    const uint8_t *bytes =
        (const uint8_t *)stored->data + (stored->strides ? 0 : pippin_stored_size(stored) / j->rows * row);
    size_t (*widen)(pippin_array, size_t, float *) = j->compute->kernels.matrix.widen;
    size_t bits = (size_t)j->tensor->blocks.bits, i = 0;
    if (stored->e4m3) {
        for (; i < j->columns; i++) out[i] = j->e4m3[bytes[i]];
    } else if (bits) {
        if (bits == 4 || bits == 8)
            i = widen((pippin_array){bits == 4 ? PIPPIN_UINT4 : PIPPIN_UINT8, bytes}, j->columns, out);
        for (size_t bit = i * bits; i < j->columns; i++, bit += bits) {
            unsigned pair = bytes[bit / 8] | (unsigned)bytes[(bit + bits - 1) / 8] << 8;
            out[i] = (float)(pair >> bit % 8 & ((1u << bits) - 1));
        }
    } else {
        if (!stored->strides) i = widen((pippin_array){stored->dtype, bytes}, j->columns, out);
        for (; i < j->columns; i++) out[i] = element(stored, row * j->columns + i);
    }
}

static void apply_scales(const job *j, size_t row, float *values) {
    const struct pippin_tensor_blocks *blocks = &j->tensor->blocks;
    size_t size = (size_t)blocks->columns, block = row / (size_t)blocks->rows * pippin_divide_up(j->columns, size);
    for (size_t first = 0; first < j->columns; first += size, block++) {
        size_t count = pippin_min(size, j->columns - first);
        j->compute->kernels.matrix.rescale(values + first, count, 0, element(blocks->scales, block), false);
        if (blocks->biases)
            j->compute->kernels.matrix.rescale(values + first, count, -element(blocks->biases, block), 1, false);
    }
}

/* Not a kernel of the CPU's level, whose fused sums would make a converted package depend on the machine. */
static void add_update(const job *j, size_t first, size_t count, float *values) {
    float scale = j->tensor->update.scale;
    for (size_t column = 0; column < j->width; column += STRIP)
        for (size_t row = 0; row < count; row++) {
            float sums[STRIP] = {0}, *to = values + row * j->width + column;
            const float *left = j->left + (first + row) * j->rank, *right = j->right + column;
            for (size_t k = 0; k < j->rank; k++, right += j->width)
#pragma GCC unroll 32
                for (size_t i = 0; i < STRIP; i++) sums[i] += left[k] * right[i];
            for (size_t i = 0; i < STRIP; i++) to[i] += sums[i] * scale;
        }
}

static void set_magnitude(const job *j, size_t row, float *values) {
    double squares = 0;
    for (size_t i = 0; i < j->columns; i++) squares += (double)values[i] * values[i];
    float factor = element(j->tensor->update.magnitudes, row) / (float)sqrt(squares);
    j->compute->kernels.matrix.rescale(values, j->columns, 0, factor, false);
}

static void store_row(const job *j, const float *values, void *out) {
    if (j->dtype == PIPPIN_FP32)
        memcpy(out, values, j->columns * sizeof *values);
    else if (j->dtype == PIPPIN_FP16)
        j->compute->kernels.vector.to_fp16(values, out, j->columns);
    else /* Only what was bf16 already. */
        for (size_t i = 0; i < j->columns; i++) ((uint16_t *)out)[i] = (uint16_t)(pippin_float_bits(values[i]) >> 16);
}

static void run_task(void *context, size_t task, int thread) {
    (void)thread;
    const job *j = context;
    size_t begin = task * TASK_ROWS, end = pippin_min(begin + TASK_ROWS, j->count);
    for (size_t i = begin; i < end; i++) {
        read_numbers(j, j->first + i, j->values + i * j->width);
        if (j->tensor->blocks.scales) apply_scales(j, j->first + i, j->values + i * j->width);
    }
    if (j->rank) add_update(j, j->first + begin, end - begin, j->values + begin * j->width);
    for (size_t i = begin; i < end; i++) {
        float *values = j->values + i * j->width;
        if (j->tensor->update.magnitudes) set_magnitude(j, j->first + i, values);
        j->peaks[i] = j->compute->kernels.matrix.largest(values, j->columns);
        store_row(j, values, j->result + pippin_dtype_bytes(j->dtype, i * j->columns));
    }
}

static void release(const pippin_stored_tensor *stored, size_t parts, size_t first, size_t count) {
    size_t part = stored ? pippin_stored_size(stored) / parts : 0;
    if (part) pippin_release_mapped((const uint8_t *)stored->data + first * part, count * part);
}

/* Computes the rows from `j->first` into `j->result`, and raises `*peak` to their largest. */
static size_t compute_piece(job *j, float *peak) {
    j->count = pippin_min(j->piece_rows, j->rows - j->first);
    pippin_pool_run(j->compute->pool, run_task, j, pippin_divide_up(j->count, TASK_ROWS));
    for (size_t i = 0; i < j->count; i++) *peak = fmaxf(*peak, j->peaks[i]);
    release(j->tensor->stored, j->rows, j->first, j->count);
    return pippin_dtype_bytes(j->dtype, j->count * j->columns);
}

static pippin_status write_values(job *j, pippin_graph *graph, pippin_value *value, float *peak, pippin_error *err) {
    size_t size = pippin_dtype_bytes(j->dtype, j->rows * j->columns);
    value->type.dtype = j->dtype;
    value->mapped = size > MAX_ARENA_BYTES;
    j->first = 0;
    if (!value->mapped) {
        value->data = pippin_arena_copy(&graph->arena, j->result, compute_piece(j, peak));
        return value->data ? PIPPIN_OK : pippin_fail_nomem(err);
    }
    int file;
    PIPPIN_TRY(pippin_scratch_create(&file, err));
    pippin_status status = PIPPIN_OK;
    for (; status == PIPPIN_OK && j->first < j->rows; j->first += j->count)
        status = pippin_scratch_write(file, j->result, compute_piece(j, peak), err);
    if (status == PIPPIN_OK) status = pippin_scratch_map(file, size, &graph->scratch, &value->data, err);
    close(file);
    return status;
}

static bool prepare(job *j, pippin_arena *arena) {
    const struct pippin_tensor_update *update = &j->tensor->update;
    j->rank = update->down ? (size_t)update->down->shape.dims[0] : 0;
    j->width = pippin_round_up(j->columns, STRIP);
    j->piece_rows = pippin_min(pippin_divide_up(PIECE_ELEMENTS, j->width), j->rows);
    j->left = pippin_arena_new(arena, float, j->rows * j->rank);
    j->right = pippin_arena_new(arena, float, j->rank * j->width);
    j->values = pippin_arena_new(arena, float, j->piece_rows * j->width);
    j->peaks = pippin_arena_new(arena, float, j->piece_rows);
    j->result = pippin_arena_alloc(arena, j->piece_rows * j->columns, sizeof(float));
    if (!j->left || !j->right || !j->values || !j->peaks || !j->result) return false;
    for (unsigned code = 0; code < PIPPIN_COUNT(j->e4m3); code++) j->e4m3[code] = e4m3_value(code);
    for (size_t k = 0; k < j->rank; k++) {
        for (size_t i = 0; i < j->rows; i++)
            j->left[i * j->rank + k] =
                update->transposed ? element(update->down, k * j->rows + i) : element(update->up, i * j->rank + k);
        for (size_t i = 0; i < j->columns; i++)
            j->right[k * j->width + i] =
                update->transposed ? element(update->up, i * j->rank + k) : element(update->down, k * j->columns + i);
    }
    return true;
}

pippin_status pippin_tensor_compute(const pippin_compute *compute, const pippin_checkpoint_tensor *tensor,
                                    pippin_graph *graph, pippin_value *value, pippin_error *err) {
    const pippin_stored_tensor *stored = tensor->stored;
    size_t columns = (size_t)pippin_shape_from_end(&tensor->shape, 1), count = pippin_shape_count(&tensor->shape);
    if (!count) return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: tensor %s is empty", tensor->file, tensor->name);
    /* New values are fp16, which keeps three more bits than bf16, unless the model that they stand for is fp32. */
    pippin_dtype own = tensor->blocks.biases ? tensor->blocks.scales->dtype : stored->dtype;
    bool rounds = (tensor->blocks.scales || tensor->update.down) && own != PIPPIN_FP32;
    job j = {compute, tensor, count / columns, columns, .dtype = rounds ? PIPPIN_FP16 : own};
    pippin_arena arena = {0};
    float peak = 0;
    pippin_status status = prepare(&j, &arena) ? write_values(&j, graph, value, &peak, err) : pippin_fail_nomem(err);
    if (status == PIPPIN_OK && rounds && (peak > PIPPIN_FP16_MAX || peak < LEAST_FP16_PEAK)) {
        j.dtype = PIPPIN_FP32;
        status = write_values(&j, graph, value, &peak, err);
    }
    pippin_arena_free(&arena);
    const pippin_stored_tensor *parts[] = {stored, tensor->blocks.scales, tensor->blocks.biases, tensor->update.down,
                                           tensor->update.up};
    for (size_t i = 0; i < PIPPIN_COUNT(parts); i++) release(parts[i], 1, 0, 1);
    return status;
}
