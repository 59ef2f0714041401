/* The files of a model. Where a reader allows it they are read from the heap, whose ends the sanitizer knows. */
#include "base/file.h"
#include "base/utf8.h"
#include "conventions/anemll.h"
#include "conventions/packages.h"
#include "conventions/table.h"
#include "formats/blob.h"
#include "formats/compiled.h"
#include "formats/description.h"
#include "formats/manifest.h"
#include "formats/mil_program.h"
#include "formats/mil_text.h"
#include "formats/package_zip.h"
#include "formats/safetensors.h"
#include "formats/schema.h"
#include "formats/yaml.h"
#include "formats/zip.h"
#include "graphs.h"
#include "tasks/convert/card.h"
#include "tasks/convert/seal.h"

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

static void run_zip(const uint8_t *data, size_t size) {
    pippin_arena arena = {0};
    pippin_zip zip;
    bool ok = fuzz_ok(pippin_zip_index(&arena, (pippin_bytes){data, size}, &zip, &fuzz_error));
    for (size_t i = 0; ok && i < zip.count; i++) {
        fuzz_check(pippin_zip_find(&zip, zip.items[i].name) == &zip.items[i]);
        fuzz_ok(pippin_zip_extract(&zip.items[i], pippin_arena_alloc(&arena, zip.items[i].size, 1), &fuzz_error));
    }
    pippin_unzipped part = {0};
    const char *path = ok ? pippin_arena_join(&arena, fuzz_write("part.zip", data, size), "part.zip") : NULL;
    if (path) fuzz_ok(pippin_package_unzip(&arena, path, &part, &fuzz_error));
    if (part.folder) pippin_remove_tree(part.folder);
    pippin_arena_free(&arena);
}

static void seed_zip(void) { fuzz_seed_file(PIPPIN_TEST_DATA "/archive.zip"); }

const fuzz_target fuzz_zip = {"zip", run_zip, seed_zip};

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

/* Reads a program beside the tiny package's weights. What can be read is also run. */
static void read_and_run(pippin_proto model, pippin_proto program, uint8_t choices) {
    pippin_graph *graph;
    fuzz_check(fuzz_ok(pippin_graph_create(&graph, &fuzz_error)));
    bool ok = fuzz_ok(pippin_description_read(graph, pippin_proto_child(model, PB_MODEL_DESCRIPTION), &fuzz_error)) &&
              fuzz_ok(pippin_mil_read_program(graph, program, FUZZ_TINY FUZZ_MODEL_FOLDER, &fuzz_error));
    for (size_t i = 0; ok && !*model.damage && i < graph->function_count; i++)
        if (pippin_check_plain(&graph->functions[i], 1, NULL) == PIPPIN_OK)
            fuzz_run_function(graph, &graph->functions[i], choices);
    pippin_graph_destroy(graph);
}

static void run_protobuf(const uint8_t *data, size_t size) {
    const uint8_t *damage = NULL;
    pippin_proto model = {{data, size}, &damage};
    read_and_run(model, pippin_proto_child(model, PB_MODEL_PROGRAM), (uint8_t)size);
    fuzz_check(!damage || (damage >= data && damage <= data + size));
}

static void seed_protobuf(void) { fuzz_seed_file(FUZZ_TINY FUZZ_MODEL_FOLDER "/model.mlmodel"); }

const fuzz_target fuzz_protobuf = {"protobuf", run_protobuf, seed_protobuf};

/* A model.mil, for the tiny package's description. */
static void run_mil(const uint8_t *data, size_t size) {
    static pippin_bytes model;
    if (!model.data)
        fuzz_check(fuzz_ok(pippin_map_file(FUZZ_TINY FUZZ_MODEL_FOLDER "/model.mlmodel", &model, &fuzz_error)));
    const uint8_t *damage = NULL;
    pippin_buffer message = {0};
    if (fuzz_ok(pippin_mil_text_to_proto((pippin_bytes){data, size}, &message, &fuzz_error)))
        read_and_run((pippin_proto){model, &damage},
                     (pippin_proto){{(const uint8_t *)message.data, message.size}, &damage}, (uint8_t)size);
    fuzz_check(!damage);
    pippin_buffer_free(&message);
}

static void seed_mil(void) { fuzz_seed_file(PIPPIN_TEST_DATA "/tiny.mlmodelc/model.mil"); }

const fuzz_target fuzz_mil = {"mil", run_mil, seed_mil};

/* The small files that say what a folder holds. The input is tried as each. */
/* As a source's card, as an earlier one of ours, and as the report that one is written from. */
static void read_card(pippin_arena *arena, const uint8_t *data, size_t size) {
    const char *path = pippin_arena_join(arena, fuzz_write(PIPPIN_CARD_NAME, data, size), PIPPIN_CARD_NAME);
    const pippin_json *json;
    fuzz_check(path);
    fuzz_ok(pippin_yaml_read_front_matter(arena, path, &json, &fuzz_error));
    fuzz_check(pippin_seal_check(path) != PIPPIN_ERR_IO);
    pippin_buffer card = {0};
    if (fuzz_ok(pippin_json_parse(arena, (const char *)data, size, &json, &fuzz_error)))
        pippin_card_write(json, 1, &card);
    fuzz_check(pippin_utf8_valid_prefix(card.data, card.size) == card.size);
    pippin_buffer_free(&card);
}

static void run_folder(const uint8_t *data, size_t size) {
    pippin_graph *graph;
    const char *model;
    fuzz_check(fuzz_ok(pippin_graph_create(&graph, &fuzz_error)));
    fuzz_ok(pippin_compiled_read(graph, fuzz_write("coremldata.bin", data, size), &fuzz_error));
    fuzz_ok(
        pippin_manifest_find_model(&graph->arena, fuzz_write(PIPPIN_MANIFEST_NAME, data, size), &model, &fuzz_error));
    fuzz_ok(pippin_anemll_find_parts(&graph->arena, fuzz_write(PIPPIN_ANEMLL_META, data, size),
                                     &(pippin_anemll_parts){0}, &fuzz_error));
    pippin_linker blocks = {.convention = &pippin_dolphin_convention,
                            .graph = graph,
                            .folder = fuzz_write("manifest.json", data, size),
                            .err = &fuzz_error};
    fuzz_check(!fuzz_ok(blocks.convention->link(&blocks))); /* The folder has no parts. */
    read_card(&graph->arena, data, size);
    pippin_graph_destroy(graph);
}

static void seed_folder(void) {
    fuzz_seed_text("\xef\xbb\xbf\n---\r\nlicense: [mit]\n---\n\n<!-- Checksum: 0 -->\n");
    fuzz_seed_file(FUZZ_RELEASE "/validation/model-export.json");
    fuzz_seed_file(PIPPIN_TEST_DATA "/tiny.mlmodelc/coremldata.bin");
    fuzz_seed_file(FUZZ_TINY "/Manifest.json");
    fuzz_seed_text(
        "model_info:\n  parameters:\n    model_prefix: m\n    num_chunks: 2\n    lut_ffn: 4\n    x: [a, {b: c}]\n");
    fuzz_seed_text("{\"format_version\": 2, \"block_names\": [\"a\", \"b\"]}");
}

const fuzz_target fuzz_folder = {"folder", run_folder, seed_folder};
