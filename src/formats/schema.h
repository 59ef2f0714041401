/* Core ML's numbers, for readers and writers: protobuf fields as PB_<MESSAGE>_<FIELD>, element types and opsets. */
#ifndef PIPPIN_FORMATS_SCHEMA_H
#define PIPPIN_FORMATS_SCHEMA_H

#include "base/dtype.h"
#include "base/status.h"

/* A map is a repeated entry. Several messages only wrap a list in their first field. */
enum { PB_ENTRY_KEY = 1, PB_ENTRY_VALUE = 2, PB_ITEMS = 1 };

/* Model.proto. Every field from PB_MODEL_FIRST_KIND up is a kind of model. */
enum { PB_MODEL_SPECIFICATION = 1, PB_MODEL_DESCRIPTION = 2, PB_MODEL_FIRST_KIND = 200, PB_MODEL_PROGRAM = 502 };
enum {
    PB_DESCRIPTION_INPUT = 1,
    PB_DESCRIPTION_OUTPUT = 10,
    PB_DESCRIPTION_STATE = 13,
    PB_DESCRIPTION_FUNCTION = 20,
    PB_DESCRIPTION_DEFAULT_FUNCTION = 21,
    PB_DESCRIPTION_METADATA = 100
};
enum { PB_SIGNATURE_NAME = 1, PB_SIGNATURE_INPUT = 2, PB_SIGNATURE_OUTPUT = 3, PB_SIGNATURE_STATE = 6 };
enum { PB_FEATURE_NAME = 1, PB_FEATURE_TYPE = 3 };
enum {
    PB_METADATA_DESCRIPTION = 1,
    PB_METADATA_VERSION = 2,
    PB_METADATA_AUTHOR = 3,
    PB_METADATA_LICENSE = 4,
    PB_METADATA_USER = 100
};

/* FeatureTypes.proto */
enum {
    PB_FEATURE_TYPE_INT64 = 1,
    PB_FEATURE_TYPE_DOUBLE = 2,
    PB_FEATURE_TYPE_STRING = 3,
    PB_FEATURE_TYPE_IMAGE = 4,
    PB_FEATURE_TYPE_ARRAY = 5,
    PB_FEATURE_TYPE_DICTIONARY = 6,
    PB_FEATURE_TYPE_SEQUENCE = 7,
    PB_FEATURE_TYPE_STATE = 8,
    PB_FEATURE_TYPE_OPTIONAL = 1000
};
enum { PB_STATE_WRAPPED = 1 }; /* Of a feature's state and of MIL's. */
enum { PB_ARRAY_SHAPE = 1, PB_ARRAY_DTYPE = 2, PB_ARRAY_ENUMERATED = 21, PB_ARRAY_RANGES = 31 };
enum { PB_ARRAY_DEFAULT_INT = 41, PB_ARRAY_DEFAULT_FLOAT = 51, PB_ARRAY_DEFAULT_DOUBLE = 61 };
/* An image's enumerated sizes and ranges have the numbers of an array's, and hold a width and a height in turn. */
enum { PB_IMAGE_WIDTH = 1, PB_IMAGE_HEIGHT = 2, PB_IMAGE_COLORS = 3 };
enum { PB_COLORS_GRAYSCALE = 10, PB_COLORS_RGB = 20, PB_COLORS_BGR = 30, PB_COLORS_GRAYSCALE_FP16 = 40 };
enum { PB_RANGE_LOWER = 1, PB_RANGE_UPPER = 2 };

/* MIL.proto */
enum { PB_PROGRAM_VERSION = 1, PB_PROGRAM_FUNCTION = 2, PB_PROGRAM_ATTRIBUTE = 4 };
enum { PB_FUNCTION_INPUT = 1, PB_FUNCTION_OPSET = 2, PB_FUNCTION_BLOCK = 3 };
enum { PB_BLOCK_INPUT = 1, PB_BLOCK_OUTPUT = 2, PB_BLOCK_OPERATION = 3 };
enum {
    PB_OPERATION_TYPE = 1,
    PB_OPERATION_INPUT = 2,
    PB_OPERATION_OUTPUT = 3,
    PB_OPERATION_BLOCK = 4,
    PB_OPERATION_ATTRIBUTE = 5
};
enum { PB_BINDING_NAME = 1, PB_BINDING_VALUE = 2 };
enum { PB_NAMED_NAME = 1, PB_NAMED_TYPE = 2 };
enum { PB_TYPE_TENSOR = 1, PB_TYPE_LIST = 2, PB_TYPE_TUPLE = 3, PB_TYPE_DICTIONARY = 4, PB_TYPE_STATE = 5 };
enum { PB_TENSOR_DTYPE = 1, PB_TENSOR_RANK = 2, PB_TENSOR_DIMENSION = 3 };
enum { PB_DIMENSION_CONSTANT = 1, PB_DIMENSION_UNKNOWN = 2, PB_CONSTANT_SIZE = 1, PB_UNKNOWN_VARIADIC = 1 };
enum { PB_VALUE_TYPE = 2, PB_VALUE_IMMEDIATE = 3, PB_VALUE_BLOB = 5 };
enum { PB_BLOB_FILE = 1, PB_BLOB_OFFSET = 2 };
enum { PB_IMMEDIATE_TENSOR = 1, PB_IMMEDIATE_LIST = 3 };
enum { PB_LIST_ELEMENT = 1 };
enum {
    PB_ELEMENTS_FLOATS = 1,
    PB_ELEMENTS_INTS = 2,
    PB_ELEMENTS_BOOLS = 3,
    PB_ELEMENTS_STRINGS = 4,
    PB_ELEMENTS_LONG_INTS = 5,
    PB_ELEMENTS_DOUBLES = 6,
    PB_ELEMENTS_BYTES = 7
};

/* Element types are numbered in three unrelated ways. */
typedef enum { PIPPIN_NUMBERING_MIL, PIPPIN_NUMBERING_BLOB, PIPPIN_NUMBERING_FEATURE } pippin_numbering;

uint32_t pippin_dtype_code(pippin_numbering numbering, pippin_dtype dtype);    /* 0 when it has none. */
pippin_dtype pippin_dtype_from_code(pippin_numbering numbering, int64_t code); /* PIPPIN_DTYPE_NONE when unknown. */
/* The PB_ELEMENTS_ field in which coremltools writes an immediate value. */
uint32_t pippin_dtype_immediate_field(pippin_dtype dtype);

typedef struct {
    const char *name;
    int ios;           /* As pippin_function holds it. */
    int specification; /* The first that has it. */
} pippin_opset;

enum { PIPPIN_OPSET_COUNT = 5 };
extern const pippin_opset pippin_opsets[PIPPIN_OPSET_COUNT]; /* Oldest first. */

/* Names a kind of model other than an ML Program, given as its field in Model.proto. */
pippin_status pippin_refuse_model_kind(uint32_t field, pippin_error *err);

#endif
