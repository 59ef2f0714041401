/* What training leaves: a file from torch.save, and a checkpoint's configs and tensors, quantised or with an adapter.
 */
#include "checkpoint/checkpoint.h"
#include "checkpoint/families/sentence.h"
#include "formats/torch.h"
#include "fuzz.h"

static void run_torch(const uint8_t *data, size_t size) {
    pippin_arena arena = {0};
    const pippin_stored_tensor *tensors;
    size_t count;
    fuzz_ok(pippin_torch_index(&arena, (pippin_bytes){data, size}, &tensors, &count, &fuzz_error));
    for (const pippin_stored_tensor *tensor = tensors; count--; tensor++) {
        size_t elements = pippin_shape_count(&tensor->shape), extent = tensor->strides ? 1 : elements;
        for (int axis = 0; tensor->strides && axis < tensor->shape.rank; axis++)
            extent += (size_t)(tensor->shape.dims[axis] - 1) * (size_t)tensor->strides[axis];
        size_t start = (size_t)((const uint8_t *)tensor->data - data);
        fuzz_check(start <= size && pippin_dtype_bytes(tensor->dtype, pippin_max(extent, elements)) <= size - start);
    }
    pippin_arena_free(&arena);
}

static void seed_torch(void) {
    fuzz_seed_file(PIPPIN_TEST_DATA "/pickled/archive.bin");
    fuzz_seed_file(PIPPIN_TEST_DATA "/pickled/legacy.bin");
}

const fuzz_target fuzz_torch = {"torch", run_torch, seed_torch};

static void write_text(pippin_bytes *input, const char *name) {
    pippin_bytes text = {0};
    pippin_take_bytes(input, strnlen((const char *)input->data, input->size), &text);
    fuzz_write(name, text.data, text.size);
    fuzz_pick(input, 1);
}

/* The header, and then enough bytes for small tensors. */
static const char *write_tensors(pippin_bytes *input, const char *name) {
    uint64_t size = strnlen((const char *)input->data, input->size);
    pippin_buffer file = {0};
    pippin_buffer_add(&file, &size, sizeof size);
    pippin_take(input, pippin_buffer_extend(&file, size), size);
    for (size_t i = 0; i < 256; i++) pippin_buffer_add_byte(&file, (char)(i * 37));
    const char *folder = fuzz_write(name, file.data, file.size);
    pippin_buffer_free(&file);
    fuzz_pick(input, 1);
    return folder;
}

/* Four texts, with a NUL between them. Every tensor is computed. */
static void run_tuned(const uint8_t *data, size_t size) {
    pippin_bytes input = {data, size};
    write_text(&input, "config.json");
    write_text(&input, PIPPIN_ADAPTER_CONFIG);
    write_tensors(&input, "model.safetensors");
    const char *folder = write_tensors(&input, "adapter_model.safetensors");
    pippin_graph *graph;
    fuzz_check(fuzz_ok(pippin_graph_create(&graph, &fuzz_error)));
    pippin_checkpoint checkpoint;
    bool ok = fuzz_ok(pippin_checkpoint_open_adapted(&checkpoint, folder, NULL, &fuzz_error)) &&
              fuzz_ok(pippin_checkpoint_model(&checkpoint, &(pippin_model_config){0}, &fuzz_error)) &&
              fuzz_ok(pippin_checkpoint_map(&checkpoint, graph, NULL, &fuzz_error));
    checkpoint.threads = 1;
    pippin_value *value;
    for (const pippin_checkpoint_tensor *each = checkpoint.tensors.first; ok && each; each = each->next)
        fuzz_ok(pippin_checkpoint_take(&checkpoint, each->name, each->shape, &value, &fuzz_error));
    pippin_checkpoint_close(&checkpoint);
    pippin_graph_destroy(graph);
}

#define TENSOR(name, dtype, shape, range)                                                                              \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":[" shape "],\"data_offsets\":[" range "]}"
#define SEED(quantization, base, adapter_keys, more)                                                                   \
    "{\"model_type\":\"llama\",\"tie_word_embeddings\":true," quantization "}\0"                                       \
    "{\"peft_type\":\"LORA\",\"r\":1," adapter_keys "}\0{" base "}\0{" more "}"

static void seed_tuned(void) {
    // clang-format off
    static const char mlx[] = SEED(
        "\"quantization\":{\"bits\":4,\"group_size\":4,\"embed_tokens\":{\"bits\":3,\"group_size\":16}}",
        TENSOR("embed_tokens.weight", "U32", "2,3", "0,24") "," TENSOR("embed_tokens.scales", "F16", "2,2", "24,32") ","
        TENSOR("embed_tokens.biases", "F16", "2,2", "32,40"),
        "\"target_modules\":\".*s\",\"alpha_pattern\":{\"e.*\":2},\"use_rslora\":true",
        TENSOR("embed_tokens.lora_embedding_A", "F32", "1,2", "0,8") ","
        TENSOR("embed_tokens.lora_embedding_B", "BF16", "32,1", "8,72") ","
        TENSOR("lm_head.base_layer.weight", "F16", "2,32", "72,200"));
    static const char fp8[] = SEED(
        "\"quantization_config\":{\"quant_method\":\"fp8\",\"weight_block_size\":[2,2]}",
        TENSOR("a.b.0.q.weight", "F8_E4M3", "3,3", "0,9") "," TENSOR("a.b.0.q.weight_scale_inv", "F32", "2,2", "9,25"),
        "\"use_dora\":true,\"target_modules\":[\"q\"],\"layers_to_transform\":[0],\"layers_pattern\":\"b\"",
        TENSOR("a.b.0.q.lora_A.weight", "F16", "1,3", "0,6") "," TENSOR("a.b.0.q.lora_B.weight", "F16", "3,1", "6,12") ","
        TENSOR("a.b.0.q.lora_magnitude_vector", "F16", "3", "12,18"));
    // clang-format on
    fuzz_seed(mlx, sizeof mlx);
    fuzz_seed(fp8, sizeof fp8);
}

const fuzz_target fuzz_tuned = {"tuned", run_tuned, seed_tuned};

/* Five texts, with a NUL between them. Modules whose path is "" share the last. */
static void run_sentence(const uint8_t *data, size_t size) {
    pippin_bytes input = {data, size};
    write_text(&input, "modules.json");
    write_text(&input, "tokenizer_config.json");
    write_text(&input, "sentence_bert_config.json");
    write_text(&input, "config_sentence_transformers.json");
    const char *folder = fuzz_write("config.json", input.data, input.size);
    pippin_arena arena = {0};
    pippin_sentence_config config;
    if (fuzz_ok(pippin_sentence_config_read(&arena, folder, &config, &fuzz_error)))
        fuzz_check(config.pooling_count >= 1 && config.pooling_count <= PIPPIN_POOLINGS && config.max_tokens >= 0);
    pippin_arena_free(&arena);
}

#define MODULE(name) "{\"path\":\"\",\"type\":\"sentence_transformers." name "\"}"
#define MODULES(last) "[" MODULE("Transformer") "," MODULE("Pooling") "," MODULE("Normalize") "," MODULE(last) "]\0"

static void seed_sentence(void) {
    // clang-format off
    static const char pooled[] = MODULES("Dropout") "{\"model_max_length\":1e30,\"truncation_side\":\"left\"}\0"
        "{\"max_seq_length\":9,\"modality_config\":{\"text\":{\"method\":\"forward\"}}}\0"
        "{\"prompts\":{\"a\":\"b\",\"c\":null},\"default_prompt_name\":\"a\",\"truncate_dim\":2}\0"
        "{\"pooling_mode\":[\"cls\",\"max\"],\"include_prompt\":false}";
    static const char dense[] = MODULES("Dense") "{}\0{}\0{}\0{\"pooling_mode_lasttoken\":false,\"out_features\":0}";
    // clang-format on
    fuzz_seed(pooled, sizeof pooled - 1);
    fuzz_seed(dense, sizeof dense - 1);
}

const fuzz_target fuzz_sentence = {"sentence", run_sentence, seed_sentence};
