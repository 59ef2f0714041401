/* topk and argsort. Equal elements keep their order, and NaNs come last in both directions. */
#include <math.h>

#include "ops/lanes.h"

enum { AXIS = 1, ASCENDING, K, SORT, RETURN_INDICES };

/* An element's rank in the upper half and its index in the lower: the smaller key comes first. */
static uint64_t key_of(const pippin_lane *lane, size_t index, bool floats, bool ascending) {
    const uint32_t sign = 1u << 31;
    uint32_t bits = ((const pippin_word *)lane->in)[index], rank = bits ^ sign;
    if (floats && isnan(pippin_float_from_bits(bits))) return (uint64_t)UINT32_MAX << 32 | index;
    if (floats && bits & sign) rank = sign - (bits ^ sign);
    return (uint64_t)(ascending ? rank : ~rank) << 32 | index;
}

/* Puts `key` in the place of `heap[at]`, or below it. The largest key is on top. */
static void sift_down(uint64_t *heap, size_t size, size_t at, uint64_t key) {
    for (size_t child = 2 * at + 1; child < size; at = child, child = 2 * at + 1) {
        if (child + 1 < size && heap[child + 1] > heap[child]) child++;
        if (heap[child] <= key) break;
        heap[at] = heap[child];
    }
    heap[at] = key;
}

/* The lane's first `result_size` keys, in order. A heap needs no more memory than that, unlike qsort. */
static const uint64_t *first_keys(const pippin_lane *lane) {
    bool floats = pippin_is_float(lane->call->in[0]), ascending = pippin_int_or(lane->call->in[ASCENDING], false);
    uint64_t *heap = lane->work;
    size_t size = lane->result_size;
    for (size_t i = size; i-- > 0;) sift_down(heap, size, i, key_of(lane, i, floats, ascending));
    for (size_t i = size; i < lane->size; i++) {
        uint64_t key = key_of(lane, i, floats, ascending);
        if (key < heap[0]) sift_down(heap, size, 0, key);
    }
    while (size-- > 1) {
        uint64_t last = heap[size];
        heap[size] = heap[0];
        sift_down(heap, size, 0, last);
    }
    return heap;
}

static void topk_lane(const pippin_lane *lane) {
    const uint64_t *keys = first_keys(lane);
    for (size_t i = 0; i < lane->result_size; i++) {
        ((pippin_word *)lane->out[0])[i] = ((const pippin_word *)lane->in)[(uint32_t)keys[i]];
        if (lane->out[1]) ((pippin_word *)lane->out[1])[i] = (uint32_t)keys[i];
    }
}

static void argsort_lane(const pippin_lane *lane) {
    const uint64_t *keys = first_keys(lane);
    for (size_t i = 0; i < lane->result_size; i++) ((pippin_word *)lane->out[0])[i] = (uint32_t)keys[i];
}

static pippin_status argsort_plan(const pippin_op_call *call, pippin_lanes *out) {
    *out = (pippin_lanes){.visit = argsort_lane};
    PIPPIN_TRY(pippin_lane_axis(call, AXIS, -1, &out->axes));
    out->result_size = pippin_lane_size(&call->in[0]->shape, out->axes);
    out->work_size = out->result_size * sizeof(uint64_t);
    if (out->result_size > INT32_MAX) return pippin_op_fail(call, "cannot sort %zu elements", out->result_size);
    return PIPPIN_OK;
}

static pippin_status argsort_results(pippin_op_call *call, const pippin_lanes *lanes) {
    (void)lanes;
    return pippin_set_result(call, 0, false, &call->in[0]->shape);
}

static pippin_status topk_plan(const pippin_op_call *call, pippin_lanes *out) {
    PIPPIN_TRY(argsort_plan(call, out));
    int32_t k = pippin_int_or(call->in[K], 1);
    if (k < 0 || (size_t)k > out->result_size)
        return pippin_op_fail(call, "cannot take %d of %zu elements", k, out->result_size);
    *out = (pippin_lanes){out->axes, (size_t)k, (size_t)k * sizeof(uint64_t), topk_lane};
    return PIPPIN_OK;
}

static pippin_status topk_results(pippin_op_call *call, const pippin_lanes *lanes) {
    size_t expected = pippin_int_or(call->in[RETURN_INDICES], true) ? 2 : 1;
    if (call->out_count != expected) return pippin_op_fail(call, "has %zu results, not %zu", call->out_count, expected);
    pippin_shape shape = call->in[0]->shape;
    shape.dims[pippin_axis_or(call->in[AXIS], -1, shape.rank)] = (int64_t)lanes->result_size;
    if (expected == 2) PIPPIN_TRY(pippin_set_result(call, 1, false, &shape));
    return pippin_set_result_shape(call, &shape);
}

static const pippin_op_def ops[] = {
    {.name = "argsort",
     .params = {{"x", PIPPIN_PARAM_NUMBER}, {"axis", PIPPIN_INT_SETTING}, {"ascending", PIPPIN_BOOL_SETTING}},
     PIPPIN_LANE_OP(argsort_plan, argsort_results)},
    {.name = "topk",
     .params = {{"x", PIPPIN_PARAM_NUMBER},
                {"axis", PIPPIN_INT_SETTING},
                {"ascending", PIPPIN_BOOL_SETTING},
                {"k", PIPPIN_INT_SETTING},
                {"sort", PIPPIN_BOOL_SETTING}, /* Without it any order will do, so the sorted one does. */
                {"return_indices", PIPPIN_BOOL_SETTING},
                {"output_indices_dtype", PIPPIN_STRING_SETTING}},
     .outputs = -1,
     PIPPIN_LANE_OP(topk_plan, topk_results)},
};

const pippin_op_family pippin_ops_sort = {ops, PIPPIN_COUNT(ops)};
