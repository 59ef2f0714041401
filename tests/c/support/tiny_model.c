#include "support/tiny_model.h"

#include <math.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/file.h"
#include "base/output.h"
#include "formats/safetensors.h"
#include "support/check.h"

enum { HIDDEN = 64, MLP = 96, HEADS = 4, KV_HEADS = 2, KV_WIDTH = HIDDEN / HEADS * KV_HEADS };

void tiny_model_set_file(const char *folder, const char *name, const char *text) {
    char *path = pippin_path_join(folder, name);
    pippin_error err;
    require(path);
    if (text)
        assert_ok(pippin_write_file(path, text, strlen(text), &err), &err);
    else
        assert_int_equal(unlink(path), 0);
    free(path);
}

static void write_tokenizer(const char *folder) {
    static const char *const added[] = {"<|endoftext|>", "<|im_start|>", "<|im_end|>", "<think>", "</think>"};
    pippin_buffer text = {0};
    pippin_buffer_add_text(&text, "{\"added_tokens\": [");
    for (int i = 0; i < (int)PIPPIN_COUNT(added); i++)
        pippin_buffer_format(&text, "%s{\"id\": %d, \"content\": \"%s\", \"special\": %s, \"normalized\": false}",
                             i ? ", " : "", TINY_END_OF_TEXT + i, added[i],
                             TINY_END_OF_TEXT + i < TINY_THINK ? "true" : "false");
    pippin_buffer_add_text(&text, "], \"pre_tokenizer\": {\"type\": \"ByteLevel\", \"add_prefix_space\": false}, "
                                  "\"decoder\": {\"type\": \"ByteLevel\"}, "
                                  "\"model\": {\"type\": \"BPE\", \"merges\": [], \"vocab\": {");
    for (int byte = 0, stand_in = 256; byte < 256; byte++) {
        bool printable = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
        pippin_buffer_format(&text, "%s\"\\u%04x\": %d", byte ? ", " : "", printable ? byte : stand_in++, byte);
    }
    pippin_buffer_add_text(&text, "}}}");
    require(!text.failed);
    tiny_model_set_file(folder, "tokenizer.json", text.data);
    pippin_buffer_free(&text);
    tiny_model_set_file(folder, "tokenizer_config.json",
                        "{\"eos_token\": {\"content\": \"<|im_end|>\"}, \"chat_template\": \"{% for m in messages %}"
                        "<|im_start|>{{ m.role }}\\n{{ m.content }}<|im_end|>\\n{% endfor %}"
                        "{% if add_generation_prompt %}<|im_start|>assistant\\n"
                        "{% if enable_thinking %}<think>\\n{% endif %}{% endif %}\"}");
}

typedef struct {
    pippin_arena arena;
    uint64_t seed;
    pippin_stored_tensor *tensors;
    size_t count;
} weights;

/* A matrix, or a norm's gain when `columns` is 0. */
static uint16_t *add_tensor(weights *all, const char *name, int64_t rows, int64_t columns, float gain) {
    pippin_shape shape = columns ? PIPPIN_SHAPE(rows, columns) : PIPPIN_SHAPE(rows);
    uint16_t *data = pippin_arena_new(&all->arena, uint16_t, pippin_shape_count(&shape));
    require(name && data);
    for (size_t i = 0; i < pippin_shape_count(&shape); i++) {
        float unit = random_unit(&all->seed);
        data[i] = pippin_float_to_fp16(columns ? unit * gain * sqrtf(3.0f / (float)columns) : 1 + 0.4f * unit);
    }
    all->tensors[all->count++] = (pippin_stored_tensor){name, PIPPIN_FP16, shape, data};
    return data;
}

/* Qwen3.5's mixers. Recurrent layers have two key heads of 8 and four value heads of 16. */
static void add_hybrid_mixer(weights *all, int layer) {
    enum { CHANNELS = 2 * 16 + HIDDEN, HEAD_SIZE = HIDDEN / HEADS, TAPS = 4 };
    static const struct {
        const char *name;
        int rows, columns;
    } parts[] = {
        {"linear_attn.in_proj_qkv.weight", CHANNELS, HIDDEN},
        {"linear_attn.in_proj_z.weight", HIDDEN, HIDDEN},
        {"linear_attn.in_proj_a.weight", HEADS, HIDDEN},
        {"linear_attn.in_proj_b.weight", HEADS, HIDDEN},
        {"linear_attn.out_proj.weight", HIDDEN, HIDDEN},
        {"linear_attn.conv1d.weight", CHANNELS, TAPS},
        {"linear_attn.norm.weight", HEAD_SIZE},
        {"linear_attn.dt_bias", HEADS},
        {"linear_attn.A_log", HEADS},
        {"self_attn.q_proj.weight", 2 * HIDDEN, HIDDEN},
        {"self_attn.k_proj.weight", KV_WIDTH, HIDDEN},
        {"self_attn.v_proj.weight", KV_WIDTH, HIDDEN},
        {"self_attn.o_proj.weight", HIDDEN, HIDDEN},
        {"self_attn.q_norm.weight", HEAD_SIZE},
        {"self_attn.k_norm.weight", HEAD_SIZE},
    };
    for (size_t i = 0; i < PIPPIN_COUNT(parts); i++) {
        if (!strstr(parts[i].name, layer % 2 ? "self_attn" : "linear_attn")) continue;
        const char *name = pippin_arena_format(&all->arena, "model.layers.%d.%s", layer, parts[i].name);
        uint16_t *data = add_tensor(all, name, parts[i].rows, parts[i].columns, 1);
        if (strstr(name, "conv1d")) all->tensors[all->count - 1].shape = PIPPIN_SHAPE(CHANNELS, 1, TAPS);
        for (int head = 0; strstr(name, "A_log") && head < HEADS; head++)
            data[head] = pippin_float_to_fp16((float)(-2 * head));
    }
}

static void write_weights(const char *folder, tiny_model_options options) {
    /* Large queries and keys make attention sharp, so that a wrong position or mask shows. */
    static const struct {
        const char *name;
        int rows, columns;
        float gain;
    } parts[] = {
        {"input_layernorm", HIDDEN},
        {"self_attn.q_proj", HIDDEN, HIDDEN, 1.5f},
        {"self_attn.k_proj", KV_WIDTH, HIDDEN, 1.5f},
        {"self_attn.v_proj", KV_WIDTH, HIDDEN, 1},
        {"self_attn.o_proj", HIDDEN, HIDDEN, 1},
        {"post_attention_layernorm", HIDDEN},
        {"mlp.gate_proj", MLP, HIDDEN, 1},
        {"mlp.up_proj", MLP, HIDDEN, 1},
        {"mlp.down_proj", HIDDEN, MLP, 1},
    };
    int layers = options.layers ? options.layers : 2;
    weights all = {.seed = options.seed};
    all.tensors = pippin_arena_new(&all.arena, pippin_stored_tensor, 3 + 2 * PIPPIN_COUNT(parts) * layers);
    require(all.tensors);
    uint16_t *table = add_tensor(&all, "model.embed_tokens.weight", TINY_VOCAB_SIZE, HIDDEN, 2);
    if (options.poisoned) table[TINY_POISON * HIDDEN] = pippin_float_to_fp16(NAN);
    for (int layer = 0; layer < layers; layer++) {
        if (options.hybrid) add_hybrid_mixer(&all, layer);
        for (const char *part = "qk"; options.qwen3 && *part; part++)
            add_tensor(&all, pippin_arena_format(&all.arena, "model.layers.%d.self_attn.%c_norm.weight", layer, *part),
                       HIDDEN / HEADS, 0, 1);
        for (size_t i = 0; i < PIPPIN_COUNT(parts); i++)
            if (!options.hybrid || !strstr(parts[i].name, "self_attn"))
                add_tensor(&all, pippin_arena_format(&all.arena, "model.layers.%d.%s.weight", layer, parts[i].name),
                           parts[i].rows, parts[i].columns, parts[i].gain);
    }
    add_tensor(&all, "model.norm.weight", HIDDEN, 0, 1);
    add_tensor(&all, "lm_head.weight", TINY_VOCAB_SIZE, HIDDEN, 2);

    const char *path = pippin_arena_format(&all.arena, "%s/model.safetensors", folder);
    const char *config = pippin_arena_format(
        &all.arena,
        "{%s, \"hidden_act\": \"silu\", "
        "\"num_hidden_layers\": %d, \"hidden_size\": %d, \"intermediate_size\": %d, \"num_attention_heads\": %d, "
        "\"num_key_value_heads\": %d, \"vocab_size\": %d, \"max_position_embeddings\": %d, \"eos_token_id\": %d, "
        "\"head_dim\": %d, \"rms_norm_eps\": 1e-5, \"rope_theta\": 10000.0, \"tie_word_embeddings\": false}",
        options.hybrid  ? "\"model_type\": \"qwen3_5_text\", \"full_attention_interval\": 2, \"linear_num_key_heads\": "
                          "2, \"linear_key_head_dim\": 8, \"linear_num_value_heads\": 4, \"linear_value_head_dim\": 16"
        : options.qwen3 ? "\"model_type\": \"qwen3\""
                        : "\"architectures\": [\"LlamaForCausalLM\"], \"model_type\": \"llama\"",
        layers, HIDDEN, MLP, HEADS, KV_HEADS, TINY_VOCAB_SIZE, TINY_CONTEXT, TINY_IM_START, HIDDEN / HEADS);
    pippin_error err;
    require(path && config);
    assert_ok(pippin_safetensors_write(path, all.tensors, all.count, &err), &err);
    tiny_model_set_file(folder, "config.json", config);
    pippin_arena_free(&all.arena);
}

char *tiny_model_create(tiny_model_options options) {
    char *folder = scratch_create();
    write_weights(folder, options);
    write_tokenizer(folder);
    tiny_model_set_file(folder, "generation_config.json", "{\"eos_token_id\": [256]}");
    return folder;
}

pippin_model *tiny_model_open(const char *folder, const pippin_model_options *options) {
    pippin_model *model;
    pippin_error err;
    assert_ok(pippin_model_open(folder, options, &model, &err), &err);
    require(model);
    return model;
}

void tiny_model_tokens(uint64_t seed, int32_t *ids, size_t count) {
    for (size_t i = 0; i < count; i++) ids[i] = (int32_t)(' ' + random_next(&seed) % 95);
}
