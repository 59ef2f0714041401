#include "tasks/bench/cost.h"

#include "kernels/attention.h"

static void add_product(pippin_cost *cost, const pippin_matrix *matrix, double rows) {
    const pippin_matrix_source *source = pippin_matrix_describe(matrix);
    pippin_footprint footprint = pippin_matrix_footprint(matrix);
    double *operations = footprint.product_bits == 8    ? &cost->int8_operations
                         : footprint.product_bits == 16 ? &cost->int16_operations
                                                        : &cost->fp32_operations;
    *operations += 2 * rows * (double)source->rows * (double)source->columns;
    cost->bytes += (double)footprint.bytes;
}

static const pippin_tensor *operand(const pippin_op_call *call, const char *name) {
    int param = pippin_op_param(call->def, name);
    return param < 0 ? NULL : call->in[param];
}

static size_t visible_keys(const pippin_mask_row *row) {
    size_t count = 0;
    for (size_t word = row->begin / 32; word * 32 < row->end; word++) count += __builtin_popcount(row->visible[word]);
    return count;
}

static void add_attention(pippin_cost *cost, const pippin_op_call *call, bool cached) {
    const pippin_tensor *key = operand(call, "key"), *scanned = operand(call, "scanned");
    const int64_t *query = call->out->shape.dims; /* Batch, tokens, heads, size. */
    if (!key) return;
    size_t pairs = 0, widest = 0;
    for (int64_t row = 0; row < query[0] * query[1]; row++) {
        if (call->wanted && !call->wanted[row % query[1]]) continue;
        size_t keys = key->shape.dims[1];
        if (scanned) {
            const int32_t *words = pippin_ints(scanned) + row % scanned->shape.dims[0] * scanned->shape.dims[1];
            keys = visible_keys((const pippin_mask_row *)words);
        }
        pairs += keys;
        widest = pippin_max(widest, keys);
    }
    size_t key_width = pippin_shape_from_end(&key->shape, cached ? 3 : 2) * pippin_shape_from_end(&key->shape, 1);
    cost->fp32_operations += 4 * (double)pairs * (double)(query[2] * query[3]);
    cost->bytes += 2 * (double)pippin_dtype_bytes(cached ? key->dtype : PIPPIN_FP32, widest * key_width);
}

/* For each element of the state, a row takes a product and three multiply-adds. A call reads and writes the state. */
static void add_recurrence(pippin_cost *cost, const pippin_frame *frame, const pippin_op_call *call) {
    double rows = (double)call->out->shape.dims[1] * pippin_frame_wanted_share(frame, call);
    double elements = (double)pippin_count(&call->out[call->out_count - 1]);
    cost->fp32_operations += 7 * rows * elements;
    cost->bytes += 2 * elements * sizeof(float);
}

void pippin_cost_add_call(pippin_cost *cost, const pippin_frame *frame, const pippin_op_call *call) {
    if (!strcmp(call->def->name, "gated_delta")) add_recurrence(cost, frame, call);
    bool cached = !strcmp(call->def->name, "cached_attention");
    if (cached || !strcmp(call->def->name, "attention")) add_attention(cost, call, cached);
    for (size_t i = 1; i < PIPPIN_MAX_PARAMS; i++) {
        if (!(call->def->params[i].flags & PIPPIN_PARAM_MATRIX) || !call->in[i] || !call->in[i]->matrix) continue;
        const pippin_shape *x = &call->in[0]->shape;
        double rows = (double)pippin_shape_product(x, 0, x->rank - 1) * pippin_frame_wanted_share(frame, call);
        add_product(cost, call->in[i]->matrix, rows);
    }
}
