#include <math.h>
#include <string.h>

#include "checkpoint/families/config.h"
#include "support/check.h"

static pippin_arena arena; /* The layers live here. */

/* Reads a small Llama's config with `members` added or replaced; their quotes are written as apostrophes. */
static pippin_status read_with(const char *members, pippin_model_config *out, pippin_error *err) {
    pippin_arena_free(&arena);
    char *text = pippin_arena_format(&arena,
                                     "{'model_type':'llama','vocab_size':8,'num_hidden_layers':2,'hidden_size':24,"
                                     "'intermediate_size':8,'num_attention_heads':6,%s}",
                                     members);
    require(text);
    for (char *quote = text; (quote = strchr(quote, '\''));) *quote = '"';
    const pippin_json *json;
    assert_ok(pippin_json_parse(&arena, text, strlen(text), &json, err), err);
    return pippin_model_config_read(&arena, json, out, err);
}

static pippin_model_config config_with(const char *members) {
    pippin_error err;
    pippin_model_config config = {0};
    assert_ok(read_with(members, &config, &err), &err);
    return config;
}

static void the_base_is_found_in_each_place(void **state) {
    (void)state;
    static const char *const places[] = {
        "'rope_theta':1000000,'rope_scaling':null",
        "'rope_parameters':{'rope_type':'default','rope_theta':1e6}",
        "'rope_theta':5,'rope_parameters':{'rope_theta':1e6}",
        "'text_config':{'rope_theta':1e6}",
        "'text_config':{'rope_parameters':{'rope_theta':1e6}}",
    };
    for (size_t i = 0; i < PIPPIN_COUNT(places); i++) assert_true(config_with(places[i]).rope.theta == 1e6);
    assert_true(config_with("'rope_scaling':null").rope.theta == 1e4);
}

static void llama_3_2_has_its_frequencies(void **state) {
    (void)state;
    pippin_model_config config =
        config_with("'head_dim':128,'rope_theta':500000.0,'rope_scaling':{'rope_type':'llama3',"
                    "'factor':32.0,'low_freq_factor':1.0,'high_freq_factor':4.0,"
                    "'original_max_position_embeddings':8192}");
    float frequencies[64];
    require(config.rope.size == 128);
    pippin_rope_frequencies(&config.rope, 0, frequencies);
    assert_true(frequencies[0] == 1);
    assert_true(fabs(frequencies[63] - 7.672e-8) < 0.0005e-8);
}

static void yarn_has_its_ramp(void **state) {
    (void)state;
    pippin_rope_config rope = config_with("'head_dim':128,'rope_theta':1e6,'rope_scaling':{'type':'yarn','factor':16,"
                                          "'original_max_position_embeddings':16384}")
                                  .rope;
    assert_true(rope.ramp_begin == 20 && rope.ramp_end == 37);
    assert_true(fabs(rope.amplitude - 1.277259) < 1e-6);
}

static void longrope_follows_the_context(void **state) {
    (void)state;
    pippin_model_config config = config_with("'model_type':'phi3','max_position_embeddings':131072,'rope_scaling':"
                                             "{'type':'yarn','short_factor':[2,2],'long_factor':[4,4]}");
    assert_true(fabs(config.rope.amplitude - 1.19024) < 1e-5);
    assert_int_equal(config.max_positions, 4096);
    float within[2], past[2];
    pippin_rope_frequencies(&config.rope, 4096, within);
    pippin_rope_frequencies(&config.rope, 4097, past);
    assert_true(within[0] == 0.5f && past[0] == 0.25f);
}

static void sizes_default_only_when_absent(void **state) {
    (void)state;
    assert_int_equal(config_with("'head_dim':null").layers->head_size, 4);
    assert_int_equal(config_with("'model_type':'qwen3','head_dim':128").layers->head_size, 128);
    assert_int_equal(config_with("'num_key_value_heads':null").layers->kv_heads, 6);
    assert_int_equal(
        config_with("'model_type':'qwen3','num_attention_heads':64,'num_key_value_heads':null").layers->kv_heads, 64);
}

static void absent_keys_have_their_familys_defaults(void **state) {
    (void)state;
    assert_int_equal(config_with("'model_type':'qwen2'").layers->head_size, 4);
    assert_int_equal(config_with("'model_type':'qwen3'").layers->head_size, 128);
    assert_int_equal(config_with("'model_type':'qwen3','num_attention_heads':64").layers->kv_heads, 32);
    pippin_model_config hybrid =
        config_with("'model_type':'qwen3_5_text','num_hidden_layers':4,'num_attention_heads':8");
    assert_int_equal(hybrid.layers->head_size, 256);
    assert_int_equal(hybrid.layers->kv_heads, 4);
    assert_int_equal(hybrid.layers->delta.value_heads, 32);
}

static void the_original_context_is_found_where_transformers_looks(void **state) {
    (void)state;
#define LLAMA3 "'rope_scaling':{'rope_type':'llama3','factor':8,'low_freq_factor':1,'high_freq_factor':4"
    assert_true(config_with(LLAMA3 "}").rope.original_context == 2048);
    assert_true(config_with(LLAMA3 ",'original_max_position_embeddings':64},'original_max_position_embeddings':32")
                    .rope.original_context == 32);
#undef LLAMA3
}

static void an_idle_sliding_window_is_accepted(void **state) {
    (void)state;
    assert_true(
        config_with("'model_type':'qwen2','use_sliding_window':true,'sliding_window':null,'max_window_layers':0")
            .layers->qkv_bias);
    assert_false(config_with("'sliding_window':2048,'is_causal':true,'is_encoder_decoder':false").layers->qkv_bias);
    assert_true(config_with("'model_type':'qwen2','use_sliding_window':false,'sliding_window':4,'max_window_layers':0")
                    .layers->qkv_bias);
    assert_true(config_with("'model_type':'qwen2','use_sliding_window':true,'sliding_window':4,'max_window_layers':2")
                    .layers->qkv_bias);
}

static void layers_have_their_types(void **state) {
    (void)state;
    pippin_model_config model = config_with("'model_type':'qwen3_5','num_hidden_layers':5,'full_attention_interval':2");
    for (int32_t i = 0; i < 5; i++)
        assert_int_equal(model.layers[i].type, i % 2 ? PIPPIN_FULL_ATTENTION : PIPPIN_LINEAR_ATTENTION);
    assert_int_equal(model.recurrent_layers, 3);
    model = config_with("'model_type':'qwen3_5','layer_types':['full_attention','linear_attention']");
    assert_int_equal(model.layers[0].type, PIPPIN_FULL_ATTENTION);
    assert_int_equal(model.layers[1].type, PIPPIN_LINEAR_ATTENTION);
    model = config_with("'sliding_window':4,'layer_types':['full_attention','full_attention']");
    assert_int_equal(model.layers[1].type, PIPPIN_FULL_ATTENTION);
}

static void the_class_of_the_first_conversions_is_known(void **state) {
    (void)state;
    assert_string_equal(config_with("'architectures':['LLaMAForCausalLM']").model_type, "llama");
}

static void what_is_not_understood_is_named(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"'model_type':'gemma2'", "gemma2"},
        {"'model_type':null", "model_type is missing"},
        {"'architectures':['OtherForCausalLM']", "OtherForCausalLM"},
        {"'architectures':['LlamaBidirectionalModel']", "LlamaBidirectionalModel"},
        {"'architectures':['LlamaModel','LlamaForSequenceClassification']", "LlamaForSequenceClassification"},
        {"'model_type':'qwen3','architectures':['Qwen3MoeForCausalLM']", "Qwen3MoeForCausalLM"},
        {"'auto_map':{'AutoModelForCausalLM':'modeling.LlamaYarnForCausalLM'}", "LlamaYarnForCausalLM"},
        {"'model_type':'llava','text_config':{'model_type':'llama'}", "llava"},
        {"'is_causal':false", "is_causal"},
        {"'text_config':{'is_causal':false}", "is_causal"},
        {"'is_encoder_decoder':true", "is_encoder_decoder"},
        {"'per_layer_config':{'1':{'rms_norm_eps':1}}", "per_layer_config"},
        {"'transformers_weights':'tuned.safetensors'", "transformers_weights"},
        {"'sliding_window':16", "sliding_window"},
        {"'rope_parameters':{'rope_theta':1e6},'rope_scaling':{'type':'linear','factor':2}", "keep one of them"},
        {"'rope_scaling':{'type':'dynamic','factor':2}", "RoPE type \"dynamic\""},
        {"'rope_parameters':{'rope_type':'longrope','short_factor':[1]}", "short_factor is not a list of 2"},
        {"'rope_parameters':{'rope_type':'llama3','factor':2}", "low_freq_factor is missing"},
        {"'rope_parameters':{'full_attention':{}}", "per type of layer"},
        {"'rope_scaling':'llama3'", "rope_scaling is not an object"},
        {"'rope_theta':0", "rope_theta"},
        {"'partial_rotary_factor':0.5", "partial_rotary_factor"},
        {"'hidden_act':'gelu'", "gelu"},
        {"'model_type':'qwen2','layer_types':['full_attention','sliding_attention']", "no sliding_window is in use"},
        {"'model_type':'qwen3_moe','num_experts':128", "\"qwen3_moe\": mixtures of experts"},
        {"'model_type':'mixtral','num_local_experts':8", "\"mixtral\": mixtures of experts"},
        {"'model_type':'granitemoehybrid'", "num_local_experts: mixtures of experts"},
        {"'model_type':'granitemoehybrid','num_local_experts':0,'layer_types':['attention','mamba']", "1 has mamba"},
        {"'model_type':'granite','sliding_window':16", "sliding_window"},
        {"'model_type':'gemma3_text','use_bidirectional_attention':true", "use_bidirectional_attention"},
        {"'model_type':'gemma3_text','rope_parameters':{'rope_theta':5}", "rope_theta outside a type of layer"},
        {"'model_type':'gemma3_text','hidden_activation':'relu'", "hidden_activation \"relu\""},
        {"'model_type':'gemma3_text','num_kv_shared_layers':1", "num_kv_shared_layers"},
        {"'model_type':'gemma4_text','enable_moe_block':true", "enable_moe_block: mixtures of experts"},
        {"'model_type':'gemma4_text','use_bidirectional_attention':'all'", "use_bidirectional_attention"},
        {"'model_type':'gemma4_text','num_kv_shared_layers':1", "layer 1 no earlier one"},
        {"'model_type':'gemma4_text','per_layer_config':{'1':{'rms_norm_eps':1}}", "per_layer_config: rms_norm_eps"},
        {"'model_type':'gemma4_text','per_layer_config':{'2':{}}", "2 is not a layer"},
        {"'model_type':'gemma4_text','num_hidden_layers':3,'per_layer_config':{'1':{'head_dim':2}}", "different sizes"},
        {"'model_type':'phi3','rope_scaling':{'type':'linear','factor':2}", "\"linear\" is not supported for phi3"},
        {"'model_type':'phi3','sliding_window':4,'layer_types':['full_attention','full_attention']", "contradicts"},
        {"'model_type':'ministral3'", "llama_4_scaling_beta"},
        {"'model_type':'smollm3','no_rope_layers':[1]", "no_rope_layers"},
        {"'model_type':'lfm2','conv_L_cache':1", "conv_L_cache"},
        {"'model_type':'lfm2','full_attn_idxs':[]", "without full_attention"},
        {"'model_type':'gpt2','add_cross_attention':true", "add_cross_attention"},
        {"'layer_types':['full_attention','sliding_attention']", "layer 1 has sliding_attention"},
        {"'layer_types':['full_attention','linear_attention']", "layer 1 has linear_attention"},
        {"'model_type':'qwen2','architectures':['Qwen3ForCausalLM']", "Qwen3ForCausalLM"},
        {"'hidden_size':4", "head_dim is 0"},
        {"'num_attention_heads':0", "num_attention_heads is 0"},
        {"'num_key_value_heads':4", "(6) is not a multiple of num_key_value_heads (4)"},
        {"'hidden_size':-24", "hidden_size is -24"},
        {"'hidden_size':'24'", "hidden_size is not an integer"},
        {"'head_dim':3", "head_dim is 3"},
        {"'vocab_size':18446744073709551624", "vocab_size is 18446744073709551624"},
        {"'num_hidden_layers':1000000000", "num_hidden_layers"},
        {"'rms_norm_eps':-1", "rms_norm_eps"},
        {"'tie_word_embeddings':'yes'", "tie_word_embeddings"},
    };
    pippin_error err;
    pippin_model_config config;
    for (size_t i = 0; i < PIPPIN_COUNT(cases); i++)
        assert_fails(read_with(cases[i][0], &config, &err), &err, cases[i][1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_base_is_found_in_each_place),
        cmocka_unit_test(llama_3_2_has_its_frequencies),
        cmocka_unit_test(yarn_has_its_ramp),
        cmocka_unit_test(longrope_follows_the_context),
        cmocka_unit_test(sizes_default_only_when_absent),
        cmocka_unit_test(an_idle_sliding_window_is_accepted),
        cmocka_unit_test(absent_keys_have_their_familys_defaults),
        cmocka_unit_test(the_original_context_is_found_where_transformers_looks),
        cmocka_unit_test(layers_have_their_types),
        cmocka_unit_test(the_class_of_the_first_conversions_is_known),
        cmocka_unit_test(what_is_not_understood_is_named),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    pippin_arena_free(&arena);
    return failures;
}
