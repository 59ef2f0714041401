/* Plain ops on operands that coremltools would not write. tests/python/ops/test_ops.py checks ordinary results. */
#include <math.h>

#include "ops/compressed.h"
#include "support/check.h"

typedef struct {
    const char *name;
    pippin_tensor tensor;
} operand;

enum { MAX_OPERANDS = 8, MAX_RESULTS = 2, MAX_RUN_ELEMENTS = 1 << 16 };

typedef struct {
    const char *op;
    operand operands[MAX_OPERANDS];
    pippin_dtype results[MAX_RESULTS];
    const char *message;
} example;

static uint32_t zeros[256];

/* clang-format off */
#define SHAPE(...) {sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}}
#define ZEROS(dtype, ...) {dtype, SHAPE(__VA_ARGS__), zeros}
#define FLOATS(...) ZEROS(PIPPIN_FP32, __VA_ARGS__)
#define LIST(dtype, type, ...) {dtype, {1, {sizeof((type[]){__VA_ARGS__}) / sizeof(type)}}, (type[]){__VA_ARGS__}}
#define INTS(...) LIST(PIPPIN_INT32, int32_t, __VA_ARGS__)
#define INT(value) {PIPPIN_INT32, {0}, (int32_t[]){value}}
#define TEXT(value) {PIPPIN_STRING, {0}, (const char *[]){value}}
#define FLOAT_RESULT {PIPPIN_FP32}
#define INT_RESULT {PIPPIN_INT32}
/* clang-format on */

/* Every buffer has its exact size, so that a sanitizer sees any access past one. The caller frees the results. */
static pippin_status apply(const example *given, int opset, pippin_tensor out[MAX_RESULTS], pippin_error *err) {
    pippin_compute compute = {pippin_kernels_select(PIPPIN_CPU_SCALAR)};
    pippin_arg args[MAX_OPERANDS];
    pippin_node node = {given->op, .args = args};
    const pippin_tensor *tuple[MAX_OPERANDS];
    pippin_op_call call = {pippin_op_find(given->op), &node,     opset, .tuple = tuple, .out = out,
                           .compute = &compute,       .err = err};
    require(call.def);
    for (const operand *each = given->operands; node.arg_count < MAX_OPERANDS && each->name; each++) {
        int param = pippin_op_param(call.def, each->name);
        require(param >= 0);
        args[node.arg_count++] = (pippin_arg){each->name};
        if (!call.in[param]) call.in[param] = &each->tensor;
        if (call.def->params[param].flags & PIPPIN_PARAM_TUPLE) tuple[call.tuple_count++] = &each->tensor;
    }
    for (size_t i = 0; i < MAX_RESULTS; i++) {
        out[i] = (pippin_tensor){given->results[i]};
        call.out_count += given->results[i] != PIPPIN_DTYPE_NONE;
    }
    PIPPIN_TRY(call.def->infer(&call));
    for (size_t i = 0; i < call.out_count; i++)
        if (!pippin_shape_is_concrete(&out[i].shape) || pippin_count(&out[i]) > MAX_RUN_ELEMENTS)
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "too large to run");
    if (!call.def->run) return PIPPIN_OK;
    for (size_t i = 0; i < call.out_count; i++) out[i].data = malloc(pippin_max(4 * pippin_count(&out[i]), 1));
    call.scratch = malloc(pippin_max(call.scratch_size, 1));
    pippin_status status = call.def->run(&call);
    free(call.scratch);
    return status;
}

static void free_results(pippin_tensor out[MAX_RESULTS]) {
    for (size_t i = 0; i < MAX_RESULTS; i++) free(out[i].data);
}

static void bad_operands_are_refused(void **state) {
    (void)state;
    /* clang-format off */
    const example examples[] = {
        {"add", {{"x", FLOATS(2, 3)}, {"y", FLOATS(2)}}, FLOAT_RESULT, "shapes [2, 3] and [2] do not broadcast"},
        {"add", {{"x", FLOATS(2)}, {"y", INT(1)}}, FLOAT_RESULT, "types fp32 and int32"},
        {"less", {{"x", FLOATS(2)}, {"y", FLOATS(2)}}, FLOAT_RESULT, "declared fp32"},
        {"cast", {{"x", FLOATS(2)}, {"dtype", TEXT("int16")}}, INT_RESULT, "\"int16\" is declared to give int32"},
        {"gelu", {{"x", FLOATS(2)}, {"mode", TEXT("FAST")}}, FLOAT_RESULT, "unknown mode \"FAST\""},
        {"prelu", {{"x", FLOATS(1, 3, 2)}, {"alpha", FLOATS(2)}}, FLOAT_RESULT, "alpha has 2 entries, not 3"},
        {"reshape", {{"x", FLOATS(2, 3)}, {"shape", INTS(4, -1)}}, FLOAT_RESULT, "cannot reshape [2, 3] to [4, ?]"},
        {"reshape", {{"x", FLOATS(2, 3)}, {"shape", INTS(-1, -1)}}, FLOAT_RESULT, "cannot reshape"},
        {"reshape", {{"x", FLOATS(1)}, {"shape", ZEROS(PIPPIN_INT32, 9)}}, FLOAT_RESULT, "shape has 9 entries"},
        {"reshape_like", {{"x", FLOATS(2)}, {"ref_tensors", FLOATS(2)}, {"begins", INT(0)}, {"begins", INT(0)}},
         FLOAT_RESULT, "begins has 2 entries for 1"},
        {"expand_dims", {{"x", FLOATS(2)}, {"axes", INTS(0, -3)}}, FLOAT_RESULT, "axis -3 is named twice"},
        {"transpose", {{"x", FLOATS(2, 3)}, {"perm", INTS(0, 2)}}, FLOAT_RESULT, "rank 2 has no axis 2"},
        {"concat", {{"values", FLOATS(2, 3)}, {"values", FLOATS(3, 2)}, {"axis", INT(0)}}, FLOAT_RESULT,
         "cannot join shapes [2, 3] and [3, 2] along axis 0"},
        {"split", {{"x", FLOATS(5)}, {"axis", INT(0)}, {"num_splits", INT(2)}}, {PIPPIN_FP32, PIPPIN_FP32},
         "add up to 4 along axis 0 of [5]"},
        {"split", {{"x", FLOATS(5)}, {"axis", INT(0)}, {"split_sizes", INTS(6, -1)}}, {PIPPIN_FP32, PIPPIN_FP32},
         "part 1 has size -1"},
        {"tile", {{"x", FLOATS(2)}, {"reps", INTS(-1)}}, FLOAT_RESULT, "-1 times"},
        {"pad", {{"x", FLOATS(3)}, {"pad", INTS(3, 0)}, {"mode", TEXT("reflect")}}, FLOAT_RESULT, "of [3] by 3"},
        {"slice_by_index", {{"x", FLOATS(3)}, {"begin", INTS(0)}, {"end", INTS(1)}, {"stride", INTS(0)}},
         FLOAT_RESULT, "stride of axis 0 is 0"},
        {"slice_by_index", {{"x", FLOATS(3)}, {"begin", INTS(3)}, {"end", INTS(4)}, {"squeeze_mask", INTS(1)}},
         FLOAT_RESULT, "index 3 is outside axis 0 of [3]"},
        {"slice_by_size", {{"x", FLOATS(3)}, {"begin", INTS(2)}, {"size", INTS(2)}}, FLOAT_RESULT, "2 elements from 2"},
        {"slice_update", {{"x", FLOATS(4)}, {"update", FLOATS(3)}, {"begin", INTS(2)}, {"end", INTS(5)}},
         FLOAT_RESULT, "update has shape [3], not [2]"},
        {"gather", {{"x", FLOATS(4, 2)}, {"indices", INTS(0, 4)}}, FLOAT_RESULT, "index 4 is outside an axis of size 4"},
        {"gather", {{"x", FLOATS(4, 2)}, {"indices", INTS(-1)}}, FLOAT_RESULT, "index -1 is outside"},
        {"gather_nd", {{"x", FLOATS(4)}, {"indices", INTS(0, 0)}}, FLOAT_RESULT, "[2] do not fit a tensor of shape [4]"},
        {"scatter", {{"data", FLOATS(4)}, {"indices", INTS(INT32_MIN)}, {"updates", FLOATS(1)}}, FLOAT_RESULT,
         "index -2147483648"},
        {"fill", {{"shape", INTS(2, -3)}}, FLOAT_RESULT, "axis 1 has size -3"},
        {"range_1d", {{"start", INT(0)}, {"end", INT(5)}, {"step", INT(0)}}, INT_RESULT, "from 0 to 5 in steps of 0"},
        {"reduce_argmax", {{"x", FLOATS(2, 0)}}, INT_RESULT, "among 0 elements"},
        {"layer_norm", {{"x", FLOATS(2, 3)}, {"gamma", FLOATS(3)}}, FLOAT_RESULT, "gamma has 3 entries, not 6"},
        {"topk", {{"x", FLOATS(3)}, {"k", INT(4)}}, {PIPPIN_FP32, PIPPIN_INT32}, "cannot take 4 of 3"},
        {"topk", {{"x", FLOATS(3)}}, FLOAT_RESULT, "has 1 results, not 2"},
        {"matmul", {{"x", FLOATS(2, 3)}, {"y", FLOATS(2, 3)}}, FLOAT_RESULT, "multiply shapes [2, 3] and [2, 3]"},
        {"einsum", {{"values", FLOATS(2, 2, 2)}, {"values", FLOATS(2, 2, 2)}, {"equation", TEXT("abc,acd->abd")}},
         FLOAT_RESULT, "\"abc,acd->abd\" is not of the form"},
        {"scaled_dot_product_attention",
         {{"query", FLOATS(1, 2, 4)}, {"key", FLOATS(1, 3, 4)}, {"value", FLOATS(1, 3, 4)}, {"attn_mask", FLOATS(2, 2)}},
         FLOAT_RESULT, "mask of shape [2, 2] does not fit scores of shape [1, 2, 3]"},
        {"conv", {{"x", FLOATS(1, 4, 5)}, {"weight", FLOATS(2, 3, 1)}}, FLOAT_RESULT, "in 1 groups"},
        {"conv", {{"x", FLOATS(1, 1, 2)}, {"weight", FLOATS(1, 1, 3)}}, FLOAT_RESULT, "window of 3 does not fit in 2"},
        {"constexpr_blockwise_shift_scale", {{"data", ZEROS(PIPPIN_INT4, 2, 5)}, {"scale", FLOATS(2, 2)}},
         FLOAT_RESULT, "scale of shape [2, 2] does not divide [2, 5]"},
        {"constexpr_lut_to_dense", {{"indices", LIST(PIPPIN_UINT8, uint8_t, 0, 4)}, {"lut", FLOATS(1, 4, 1)}},
         FLOAT_RESULT, "index 4 is outside a palette of 4"},
        {"constexpr_lut_to_dense", {{"indices", ZEROS(PIPPIN_UINT8, 2)}, {"lut", FLOATS(16)}, {"shape", INTS(5)}},
         FLOAT_RESULT, "indices has 2 entries, not 3"},
        {"constexpr_sparse_to_dense",
         {{"nonzero_data", FLOATS(2)}, {"mask", LIST(PIPPIN_UINT8, uint8_t, 7)}, {"shape", INTS(8)}},
         FLOAT_RESULT, "keeps 3 elements, but there are 2"},
    };
    /* clang-format on */
    for (size_t i = 0; i < PIPPIN_COUNT(examples); i++) {
        pippin_tensor out[MAX_RESULTS];
        pippin_error err;
        assert_fails(apply(&examples[i], 18, out, &err), &err, examples[i].message);
        free_results(out);
    }
}

static void expect_ints(example given, pippin_tensor want) {
    pippin_tensor out[MAX_RESULTS];
    pippin_error err;
    assert_ok(apply(&given, 18, out, &err), &err);
    assert_true(pippin_shape_equal(&out->shape, &want.shape));
    assert_memory_equal(out->data, want.data, 4 * pippin_count(&want));
    free_results(out);
}

static void integer_arithmetic_is_always_defined(void **state) {
    (void)state;
    expect_ints((example){"real_div", {{"x", INTS(INT32_MIN, 7, -7)}, {"y", INTS(-1, 0, 2)}}, INT_RESULT},
                (pippin_tensor)INTS(INT32_MIN, 0, -3));
    expect_ints((example){"pow", {{"x", INTS(2, -1, 0, 2)}, {"y", INTS(-1, -3, -1, 31)}}, INT_RESULT},
                (pippin_tensor)INTS(0, -1, 0, INT32_MIN));
    expect_ints((example){"abs", {{"x", INTS(INT32_MIN, -2)}}, INT_RESULT}, (pippin_tensor)INTS(INT32_MIN, 2));
    expect_ints((example){"cast", {{"x", LIST(PIPPIN_FP32, float, NAN, INFINITY, -1e30f, -1.9f)}}, INT_RESULT},
                (pippin_tensor)INTS(0, INT32_MAX, INT32_MIN, -1));
    expect_ints((example){"matmul",
                          {{"x", {PIPPIN_INT32, SHAPE(2, 2), (int32_t[]){1, 2, 3, INT32_MAX}}}, {"y", INTS(1, 2)}},
                          INT_RESULT},
                (pippin_tensor)INTS(5, 1));
}

static uint32_t below(uint64_t *seed, uint32_t limit) { return random_next(seed) % limit; }

/* Mostly like the first operand, or a vector with an entry for each of its axes, so that many calls get to run. */
static pippin_shape random_shape(uint64_t *seed, unsigned flags, const pippin_shape *first) {
    if (flags & PIPPIN_PARAM_SCALAR) return (pippin_shape){0};
    if (first && flags & PIPPIN_PARAM_EARLY)
        return PIPPIN_SHAPE(below(seed, 3) ? (uint32_t)first->rank : below(seed, 5));
    pippin_shape shape = {first && below(seed, 2) ? first->rank : (int)below(seed, 6)};
    for (int axis = 0; axis < shape.rank; axis++) {
        bool copies = first && axis < first->rank && below(seed, 3);
        shape.dims[axis] = copies ? first->dims[axis] : below(seed, 12) ? 1 + below(seed, 3) : 0;
    }
    return shape;
}

static pippin_tensor random_tensor(uint64_t *seed, unsigned flags, bool floats, const pippin_shape *first) {
    static const int32_t numbers[] = {0, 0, 0, 0, 1, 1, 1, 1, 1, 2, 2, 3, -1, -2, INT32_MAX, INT32_MIN};
    static const char *const texts[] = {"reflect", "replicate", "custom", "same", "update", "div", "abc,cbd->abd", ""};
    pippin_tensor tensor = {PIPPIN_INT32, random_shape(seed, flags, first)};
    if (flags & PIPPIN_PARAM_FLOAT && (floats || !(flags & PIPPIN_PARAM_INT))) tensor.dtype = PIPPIN_FP32;
    if (flags & PIPPIN_PARAM_STRING) tensor.dtype = PIPPIN_STRING;
    size_t count = pippin_count(&tensor);
    tensor.data = malloc(pippin_max(pippin_dtype_bytes(tensor.dtype, count), 1));
    require(tensor.data);
    for (size_t i = 0; i < count; i++) {
        int32_t number = numbers[below(seed, PIPPIN_COUNT(numbers))];
        if (tensor.dtype == PIPPIN_STRING)
            ((const char **)tensor.data)[i] = texts[below(seed, PIPPIN_COUNT(texts))];
        else if (tensor.dtype == PIPPIN_FP32)
            pippin_floats(&tensor)[i] = number == INT32_MIN ? NAN : (float)number;
        else
            pippin_ints(&tensor)[i] = number;
    }
    return tensor;
}

static bool runs_with_random_operands(const pippin_op_def *def, uint64_t *seed) {
    example given = {def->name};
    bool floats = below(seed, 2);
    size_t count = 0;
    for (const pippin_param *param = def->params; param->name; param++) {
        if (param->flags & PIPPIN_PARAM_OPTIONAL && below(seed, 2)) continue;
        for (int members = param->flags & PIPPIN_PARAM_TUPLE ? 2 : 1; members-- > 0; count++) {
            const pippin_shape *first = count ? &given.operands[0].tensor.shape : NULL;
            given.operands[count] = (operand){param->name, random_tensor(seed, param->flags, floats, first)};
        }
    }
    for (int i = 0, results = def->outputs < 0 ? 1 + (int)below(seed, 2) : def->outputs == 2 ? 2 : 1; i < results; i++)
        given.results[i] = below(seed, 2) ? PIPPIN_FP32 : PIPPIN_INT32;
    pippin_tensor out[MAX_RESULTS];
    pippin_error err = {""};
    pippin_status status = apply(&given, 16 + (int)below(seed, 3), out, &err);
    assert_true(status == PIPPIN_OK || (status == PIPPIN_ERR_FORMAT && err.message[0]));
    free_results(out);
    for (size_t i = 0; i < count; i++) free(given.operands[i].tensor.data);
    return status == PIPPIN_OK;
}

/* One op for each `run`. Under the sanitizers this shows that `infer` checks all that `run` relies on. */
static void random_operands_run_or_are_refused(void **state) {
    (void)state;
    /* clang-format off */
    static const char *const names[] = {
        "add", "floor_div", "pow", "select", "clip", "exp2", "cast", "softplus_parametric", "reshape", "expand_dims",
        "squeeze", "flatten2d", "transpose", "concat", "stack", "split", "tile", "pad", "slice_by_index",
        "slice_by_size", "slice_update", "reverse", "gather", "gather_along_axis", "gather_nd", "scatter",
        "scatter_along_axis", "scatter_nd", "shape", "fill", "range_1d", "one_hot", "band_part", "non_zero",
        "reduce_mean", "reduce_prod", "reduce_log_sum_exp", "reduce_argmax", "cumsum", "softmax", "layer_norm",
        "l2_norm", "argsort", "topk", "matmul", "einsum", "scaled_dot_product_attention", "conv",
        "constexpr_affine_dequantize", "constexpr_blockwise_shift_scale", "constexpr_sparse_blockwise_shift_scale",
        "constexpr_lut_to_dense", "constexpr_lut_to_sparse", "constexpr_sparse_to_dense"};
    /* clang-format on */
    for (size_t i = 0; i < PIPPIN_COUNT(names); i++) {
        const pippin_op_def *def = pippin_op_find(names[i]);
        require(def);
        uint64_t seed = i + 1;
        int ran = 0;
        for (int round = 0; round < 6000; round++) ran += runs_with_random_operands(def, &seed);
        if (!ran) fail_msg("%s never ran", names[i]);
    }
}

static pippin_value *constant(pippin_builder *builder, pippin_dtype dtype, pippin_shape shape) {
    return pippin_build_constant(builder, (pippin_type){dtype, shape}, zeros);
}

/* Were a sound form missed, it would still run, only expanded; so no comparison of results would tell. */
static void sound_weights_stay_compressed_and_damaged_ones_do_not(void **state) {
    (void)state;
    pippin_error err;
    pippin_builder builder = {0}, *b = &builder;
    assert_ok(pippin_graph_create(&builder.graph, &err), &err);
    pippin_build_function(b, "main", 18);
    pippin_type type = {PIPPIN_FP16, PIPPIN_SHAPE(4, 6)};
    pippin_value *indices = constant(b, PIPPIN_UINT4, type.shape), *bytes = constant(b, PIPPIN_UINT8, PIPPIN_SHAPE(6));
    pippin_value *scale = constant(b, PIPPIN_FP16, PIPPIN_SHAPE(4, 2)),
                 *four = constant(b, PIPPIN_FP16, PIPPIN_SHAPE(4));
    pippin_value *lut = constant(b, PIPPIN_FP16, PIPPIN_SHAPE(2, 1, 16, 1));
    const char *scaled = "constexpr_blockwise_shift_scale", *palettized = "constexpr_lut_to_dense";
    pippin_matrix_source source;

    pippin_value *weight = pippin_build(b, palettized, type, PIPPIN_ARGS({"indices", indices}, {"lut", lut}));
    weight = pippin_build(b, scaled, type, PIPPIN_ARGS({"data", weight}, {"scale", scale}));
    require(pippin_matrix_source_of(pippin_build_transpose(b, weight, (int32_t[]){1, 0}), &source));
    assert_true(source.transposed && source.rows == 6 && source.columns == 4 && source.data.dtype == PIPPIN_UINT4);
    assert_true(source.palette.rows == 2 && source.palette.columns == 6 && source.scale.rows == 1 &&
                source.scale.columns == 3);

    weight = pippin_build(b, palettized, type,
                          PIPPIN_ARGS({"indices", bytes}, {"lut", four}, {"shape", PIPPIN_INTS(b, 4, 6)}));
    require(pippin_matrix_source_of(weight, &source));
    assert_true(source.data.dtype == PIPPIN_UINT2 && source.palette.rows == 4 && !source.scale.array.data);

    pippin_value *levels = constant(b, PIPPIN_INT8, type.shape), *zero = constant(b, PIPPIN_INT8, (pippin_shape){0});
    for (int axis = 0; axis < 2; axis++) {
        weight = pippin_build(b, "constexpr_affine_dequantize", type,
                              PIPPIN_ARGS({"quantized_data", levels}, {"scale", four}, {"zero_point", zero},
                                          {"axis", pippin_build_int(b, axis)}));
        assert_int_equal(pippin_matrix_source_of(weight, &source), axis == 0);
    }

    pippin_value *damaged[] = {
        pippin_build(b, scaled, type, PIPPIN_ARGS({"data", indices})),
        pippin_build(b, scaled, type,
                     PIPPIN_ARGS({"data", indices}, {"scale", constant(b, PIPPIN_FP16, PIPPIN_SHAPE(4, 4))})),
        pippin_build(b, scaled, type,
                     PIPPIN_ARGS({"data", indices}, {"scale", constant(b, PIPPIN_FP16, PIPPIN_SHAPE(0, 2))})),
        pippin_build(b, scaled, type,
                     PIPPIN_ARGS({"data", constant(b, PIPPIN_INT4, PIPPIN_SHAPE(4, 2))}, {"scale", scale})),
        pippin_build(b, palettized, type,
                     PIPPIN_ARGS({"indices", constant(b, PIPPIN_UINT8, type.shape)}, {"lut", lut})),
        pippin_build(b, palettized, type,
                     PIPPIN_ARGS({"indices", bytes}, {"lut", lut}, {"shape", PIPPIN_INTS(b, 4, 6)})),
    };
    assert_ok(pippin_builder_status(b, &err), &err);
    for (size_t i = 0; i < PIPPIN_COUNT(damaged); i++) assert_false(pippin_matrix_source_of(damaged[i], &source));
    pippin_graph_destroy(builder.graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_operands_are_refused),
        cmocka_unit_test(integer_arithmetic_is_always_defined),
        cmocka_unit_test(random_operands_run_or_are_refused),
        cmocka_unit_test(sound_weights_stay_compressed_and_damaged_ones_do_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
