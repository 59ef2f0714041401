/* Ops that move the pixels of images, [batch, channels, height, width], between space and the channels or the batch. */
#include "ops/walk.h"

/* The six axes that both sides split into. */
enum { BATCH, CHANNEL, ROW, COLUMN, BLOCK_ROW, BLOCK_COLUMN, SPLIT_RANK };

typedef struct {
    bool to_space;
    int deep[SPLIT_RANK]; /* Their order on the side with more channels. */
} depth_op;

static pippin_status depth_infer(pippin_op_call *call) {
    const int64_t *x = call->in[0]->shape.dims;
    int64_t block = *pippin_ints(call->in[1]);
    bool to_space = ((const depth_op *)call->def->variant)->to_space;
    PIPPIN_TRY(pippin_check_rank(call, 0, 4, 4));
    if (block < 1 || block > INT16_MAX / 4 || (to_space ? x[1] % (block * block) : x[2] % block || x[3] % block))
        return pippin_op_fail(call, "%s does not divide into blocks of %d",
                              pippin_shape_format(&call->in[0]->shape).text, (int)block);
    return pippin_set_result_shape(call, to_space
                                             ? &PIPPIN_SHAPE(x[0], x[1] / (block * block), x[2] * block, x[3] * block)
                                             : &PIPPIN_SHAPE(x[0], x[1] * block * block, x[2] / block, x[3] / block));
}

static pippin_status depth_run(pippin_op_call *call) {
    static const int wide[SPLIT_RANK] = {BATCH, CHANNEL, ROW, BLOCK_ROW, COLUMN, BLOCK_COLUMN};
    const depth_op *op = call->def->variant;
    const int *from = op->to_space ? op->deep : wide, *to = op->to_space ? wide : op->deep;
    const int64_t *image = (op->to_space ? call->out : call->in[0])->shape.dims, block = *pippin_ints(call->in[1]);
    int64_t sizes[SPLIT_RANK] = {image[0], image[1], image[2] / block, image[3] / block, block, block};
    pippin_shape shape = {SPLIT_RANK};
    int order[SPLIT_RANK];
    for (int axis = 0; axis < SPLIT_RANK; axis++) {
        shape.dims[axis] = sizes[from[axis]];
        for (order[axis] = 0; from[order[axis]] != to[axis];) order[axis]++;
    }
    pippin_permute(call->compute, &shape, order, call->in[0]->data, call->out->data);
    return PIPPIN_OK;
}

enum { BLOCK_SHAPE = 1, MARGINS };

static pippin_status batch_infer(pippin_op_call *call) {
    bool to_space = *(const bool *)call->def->variant;
    PIPPIN_TRY(pippin_check_rank(call, 0, 4, 4));
    PIPPIN_TRY(pippin_check_length(call, BLOCK_SHAPE, 2));
    PIPPIN_TRY(pippin_check_length(call, MARGINS, 4));
    pippin_shape shape = call->in[0]->shape;
    for (size_t axis = 0; axis < 2; axis++) {
        const int32_t *margin = pippin_ints(call->in[MARGINS]) + 2 * axis;
        int64_t block = pippin_ints(call->in[BLOCK_SHAPE])[axis], *size = &shape.dims[2 + axis];
        int64_t margins = (int64_t)margin[0] + margin[1];
        if (block < 1 || block > INT16_MAX / 4 || margin[0] < 0 || margin[1] < 0 ||
            (to_space ? shape.dims[0] : *size + margins) % block)
            return pippin_op_fail(call, "%s does not divide into blocks of %d with margins of %d and %d",
                                  pippin_shape_format(&call->in[0]->shape).text, (int)block, margin[0], margin[1]);
        shape.dims[0] = to_space ? shape.dims[0] / block : shape.dims[0] * block;
        *size = to_space ? *size * block - margins : (*size + margins) / block;
    }
    return pippin_set_result_shape(call, &shape);
}

static pippin_status batch_run(pippin_op_call *call) {
    bool to_space = *(const bool *)call->def->variant;
    const pippin_tensor *wide = to_space ? call->out : call->in[0], *batched = to_space ? call->in[0] : call->out;
    const int32_t *block = pippin_ints(call->in[BLOCK_SHAPE]), *margins = pippin_ints(call->in[MARGINS]);
    const int64_t *image = wide->shape.dims, rows = batched->shape.dims[2], columns = batched->shape.dims[3];
    int64_t planes = image[0] * image[1], count = (int64_t)pippin_count(batched);
    for (int64_t at = 0; at < count; at += columns) {
        int64_t plane = at / columns / rows, part = plane / planes;
        int64_t y = at / columns % rows * block[0] + part / block[1] - margins[0], x = part % block[1] - margins[2];
        for (int64_t i = 0; i < columns; i++, x += block[1]) {
            bool inside = y >= 0 && y < image[2] && x >= 0 && x < image[3];
            pippin_word *pixel = inside ? pippin_words(wide) + (plane % planes * image[2] + y) * image[3] + x : NULL;
            if (!to_space) pippin_words(batched)[at + i] = pixel ? *pixel : 0;
            if (to_space && pixel) *pixel = pippin_words(batched)[at + i];
        }
    }
    return PIPPIN_OK;
}

static pippin_status crop_infer(pippin_op_call *call) {
    PIPPIN_TRY(pippin_check_rank(call, 0, 2, PIPPIN_MAX_RANK));
    pippin_shape shape = call->in[0]->shape;
    for (int param = 1; param <= 2; param++) {
        PIPPIN_TRY(pippin_check_length(call, param, 2));
        const int32_t *cut = pippin_ints(call->in[param]);
        int64_t *size = &shape.dims[shape.rank - 3 + param];
        if (cut[0] < 0 || cut[1] < 0 || (int64_t)cut[0] + cut[1] > *size)
            return pippin_op_fail(call, "cannot cut %d and %d from %lld pixels", cut[0], cut[1], (long long)*size);
        *size -= (int64_t)cut[0] + cut[1];
    }
    return pippin_set_result_shape(call, &shape);
}

static pippin_status crop_run(pippin_op_call *call) {
    const pippin_shape *x = &call->in[0]->shape;
    size_t rows = (size_t)call->out->shape.dims[x->rank - 2], columns = (size_t)call->out->shape.dims[x->rank - 1];
    for (size_t at = 0, line = 0, count = pippin_count(call->out); at < count; at += columns, line++) {
        size_t source = line / rows * (size_t)x->dims[x->rank - 2] + line % rows + (size_t)*pippin_ints(call->in[1]);
        pippin_copy_words(call->out->data, at, call->in[0]->data,
                          source * (size_t)x->dims[x->rank - 1] + (size_t)*pippin_ints(call->in[2]), columns);
    }
    return PIPPIN_OK;
}

enum { ANY = PIPPIN_PARAM_ANY, SIZES = PIPPIN_PARAM_SIZES };

/* clang-format off */
#define BLOCKS_OUTSIDE {BATCH, BLOCK_ROW, BLOCK_COLUMN, CHANNEL, ROW, COLUMN}
#define BLOCKS_INSIDE {BATCH, CHANNEL, BLOCK_ROW, BLOCK_COLUMN, ROW, COLUMN}
#define DEPTH_OP(op, block, ...)                             \
    {op, {{"x", ANY}, {block, SIZES | PIPPIN_PARAM_SCALAR}}, \
     .variant = &(const depth_op){__VA_ARGS__}, .infer = depth_infer, .run = depth_run}
#define BATCH_OP(op, margins, to_space)                          \
    {op, {{"x", ANY}, {"block_shape", SIZES}, {margins, SIZES}}, \
     .variant = &(const bool){to_space}, .infer = batch_infer, .run = batch_run}
/* clang-format on */

static const pippin_op_def ops[] = {
    DEPTH_OP("depth_to_space", "block_size", true, BLOCKS_OUTSIDE),
    DEPTH_OP("space_to_depth", "block_size", false, BLOCKS_OUTSIDE),
    DEPTH_OP("pixel_shuffle", "upscale_factor", true, BLOCKS_INSIDE),
    DEPTH_OP("pixel_unshuffle", "downscale_factor", false, BLOCKS_INSIDE),
    BATCH_OP("batch_to_space", "crops", true),
    BATCH_OP("space_to_batch", "paddings", false),
    {"crop", {{"x", ANY}, {"crop_height", SIZES}, {"crop_width", SIZES}}, .infer = crop_infer, .run = crop_run},
};

const pippin_op_family pippin_ops_space = {ops, PIPPIN_COUNT(ops)};
