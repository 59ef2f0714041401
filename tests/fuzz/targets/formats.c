/* The binary formats. Where a reader allows it they are read from the heap, whose ends the sanitizer knows. */
#include "formats/blob.h"
#include "formats/description.h"
#include "formats/mil_program.h"
#include "formats/safetensors.h"
#include "formats/schema.h"
#include "graphs.h"

static void touch(pippin_dtype dtype, const pippin_shape *shape, const void *data) {
    pippin_buffer copy = {0};
    pippin_buffer_add(&copy, data, pippin_dtype_bytes(dtype, pippin_shape_count(shape)));
    fuzz_check(!copy.failed);
    pippin_buffer_free(&copy);
}

static void run_safetensors(const uint8_t *data, size_t size) {
    pippin_arena arena = {0};
    pippin_safetensors file;
    bool ok = fuzz_ok(pippin_safetensors_index(&arena, (pippin_bytes){data, size}, &file, &fuzz_error));
    for (size_t i = 0; ok && i < file.count; i++) {
        touch(file.items[i].dtype, &file.items[i].shape, file.items[i].data);
        fuzz_check(pippin_safetensors_find(&file, file.items[i].name));
    }
    pippin_arena_free(&arena);
}

static void seed_safetensors(void) {
    static const char header[] = "{\"__metadata__\":{\"format\":\"pt\"},"
                                 "\"a\":{\"dtype\":\"BF16\",\"shape\":[2,3],\"data_offsets\":[0,12]},"
                                 "\"b\":{\"dtype\":\"F32\",\"shape\":[],\"data_offsets\":[12,16]},"
                                 "\"c\":{\"dtype\":\"I64\",\"shape\":[0,4294967296],\"data_offsets\":[16,16]}}";
    uint8_t file[8 + sizeof header - 1 + 16] = {sizeof header - 1};
    memcpy(file + 8, header, sizeof header - 1);
    fuzz_seed(file, sizeof file);
}

const fuzz_target fuzz_safetensors = {"safetensors", run_safetensors, seed_safetensors};

/* Asks for each record as what it claims to be, which gets furthest. */
static void run_blob(const uint8_t *data, size_t size) {
    static const char name[] = PIPPIN_MODEL_PATH "weight.bin";
    pippin_blobs blobs = {NULL, fuzz_write("weight.bin", data, size)};
    fuzz_check(fuzz_ok(pippin_graph_create(&blobs.graph, &fuzz_error)));
    for (size_t offset = 0; offset <= size && offset < 2048; offset += PIPPIN_BLOB_ALIGNMENT) {
        pippin_blob_record record = {0};
        memcpy(&record, data + offset, pippin_min(sizeof record, size - offset));
        pippin_dtype dtype = pippin_dtype_from_code(PIPPIN_NUMBERING_BLOB, record.dtype);
        if (!dtype) dtype = PIPPIN_FP16;
        pippin_value constant = {
            .type = {dtype, PIPPIN_SHAPE((int64_t)(uint32_t)record.size * 8 / pippin_dtype_bits(dtype))}};
        pippin_bytes file_name = {(const uint8_t *)name, sizeof name - 1};
        if (!fuzz_ok(pippin_blobs_attach(&blobs, file_name, offset, &constant, &fuzz_error))) continue;
        fuzz_check(record.offset <= size && record.size <= size - record.offset);
        touch(dtype, &constant.type.shape, constant.data);
    }
    pippin_blobs_free(&blobs);
    pippin_graph_destroy(blobs.graph);
}

static void seed_blob(void) { fuzz_seed_file(FUZZ_TINY FUZZ_MODEL_FOLDER "/weights/weight.bin"); }

const fuzz_target fuzz_blob = {"blob", run_blob, seed_blob};

/* A package's model file, beside the tiny package's weights. What can be read is also run. */
static void run_protobuf(const uint8_t *data, size_t size) {
    const uint8_t *damage = NULL;
    pippin_proto model = {{data, size}, &damage};
    pippin_graph *graph;
    fuzz_check(fuzz_ok(pippin_graph_create(&graph, &fuzz_error)));
    bool ok = fuzz_ok(pippin_description_read(graph, pippin_proto_child(model, PB_MODEL_DESCRIPTION), &fuzz_error)) &&
              fuzz_ok(pippin_mil_read_program(graph, pippin_proto_child(model, PB_MODEL_PROGRAM),
                                              FUZZ_TINY FUZZ_MODEL_FOLDER, &fuzz_error));
    fuzz_check(!damage || (damage >= data && damage <= data + size));
    for (size_t i = 0; ok && !damage && i < graph->function_count; i++)
        fuzz_run_function(graph, &graph->functions[i], (uint8_t)size);
    pippin_graph_destroy(graph);
}

static void seed_protobuf(void) { fuzz_seed_file(FUZZ_TINY FUZZ_MODEL_FOLDER "/model.mlmodel"); }

const fuzz_target fuzz_protobuf = {"protobuf", run_protobuf, seed_protobuf};
