#include "formats/schema.h"

static const struct {
    uint32_t codes[3]; /* By pippin_numbering. */
    uint32_t immediate_field;
} dtypes[PIPPIN_DTYPE_COUNT] = {
    [PIPPIN_FP16] = {{10, 1, 65552}, PB_ELEMENTS_BYTES},
    [PIPPIN_BF16] = {{13, 5}, PB_ELEMENTS_BYTES},
    [PIPPIN_FP32] = {{11, 2, 65568}, PB_ELEMENTS_FLOATS},
    [PIPPIN_FP64] = {{12, 0, 65600}, PB_ELEMENTS_DOUBLES},
    [PIPPIN_INT4] = {{25, 8}, PB_ELEMENTS_BYTES},
    [PIPPIN_INT8] = {{21, 4, 131080}, PB_ELEMENTS_BYTES},
    [PIPPIN_INT16] = {{22, 6}, PB_ELEMENTS_INTS},
    [PIPPIN_INT32] = {{23, 14, 131104}, PB_ELEMENTS_INTS},
    [PIPPIN_INT64] = {{24}, PB_ELEMENTS_LONG_INTS},
    [PIPPIN_UINT1] = {{37, 9}, PB_ELEMENTS_BYTES},
    [PIPPIN_UINT2] = {{36, 10}, PB_ELEMENTS_BYTES},
    [PIPPIN_UINT3] = {{39, 12}, PB_ELEMENTS_BYTES},
    [PIPPIN_UINT4] = {{35, 11}, PB_ELEMENTS_BYTES},
    [PIPPIN_UINT6] = {{38, 13}, PB_ELEMENTS_BYTES},
    [PIPPIN_UINT8] = {{31, 3}, PB_ELEMENTS_BYTES},
    [PIPPIN_UINT16] = {{32, 7}, PB_ELEMENTS_INTS},
    [PIPPIN_UINT32] = {{33, 15}, PB_ELEMENTS_BYTES},
    [PIPPIN_UINT64] = {{34}, PB_ELEMENTS_LONG_INTS},
    [PIPPIN_BOOL] = {{1}, PB_ELEMENTS_BOOLS},
    [PIPPIN_STRING] = {{2}, PB_ELEMENTS_STRINGS},
};

const pippin_opset pippin_opsets[PIPPIN_OPSET_COUNT] = {
    {"CoreML5", 15, 6}, {"CoreML6", 16, 7}, {"CoreML7", 17, 8}, {"CoreML8", 18, 9}, {"CoreML9", 26, 10},
};

uint32_t pippin_dtype_code(pippin_numbering numbering, pippin_dtype dtype) { return dtypes[dtype].codes[numbering]; }

pippin_dtype pippin_dtype_from_code(pippin_numbering numbering, int64_t code) {
    for (pippin_dtype dtype = 0; dtype < PIPPIN_DTYPE_COUNT; dtype++)
        if (dtypes[dtype].codes[numbering] == code) return dtype;
    return PIPPIN_DTYPE_NONE;
}

uint32_t pippin_dtype_immediate_field(pippin_dtype dtype) { return dtypes[dtype].immediate_field; }

static const char *describe_kind(uint32_t field) {
    switch (field) {
    case 200:
    case 201:
    case 202: return "a pipeline";
    case 303:
    case 403:
    case 500: return "a neural network in the older NeuralNetwork format";
    case 300:
    case 400: return "a generalised linear model";
    case 301:
    case 401: return "a support vector machine";
    case 302:
    case 402: return "a tree ensemble";
    case 404: return "a nearest-neighbours classifier";
    case 555: return "a custom model";
    case 556: return "a linked model";
    default: return "another kind of model";
    }
}

pippin_status pippin_refuse_model_kind(uint32_t field, pippin_error *err) {
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "it holds %s; only ML Programs are supported",
                       describe_kind(field));
}
