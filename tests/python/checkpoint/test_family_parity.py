"""Each family against transformers: as stored, as a package, and in true fp16. `pytest -s` shows each KL."""

import functools
import json
import os
import shutil

import numpy as np
import pytest

from support import cache, family_models, models
from support.family_models import CONFIGS, CONTEXT, FULL, LONGROPE, SLIDING, TOKENS, YARN
from support.logits import MAX_KL, PROSE, assert_close, assert_same_bits, predict, stateful_calls, stateless_call
from support.mil_evaluator import Evaluator, load_program

MATHS = ["fast", "exact", "fp16"]  # In the order of pippin_math.
CHUNKS = [40, 1, 1, 37, 21]
NOTICEABLE = 10 * MAX_KL["exact"]
each_family = pytest.mark.parametrize("name", CONFIGS)


@pytest.fixture(scope="module")
def stored(cached):
    return functools.partial(family_models.checkpoint, cached)


@pytest.fixture(scope="module")
def expected(cached):
    return functools.partial(family_models.expected_logits, cached)


@pytest.fixture(scope="module")
def converted(pippin, stored, tmp_path_factory):
    @functools.cache
    def convert(name, *options):
        package = tmp_path_factory.mktemp(name) / "model.mlpackage"
        options = options or ["--quantize", "fp16"]
        pippin("convert", stored(name), "--output", package, "--max-context-length", CONTEXT, *options)
        return package

    return convert


@pytest.fixture
def drive(probe, tmp_path):
    """The logits that lines of tests/probes/sequence.c give."""

    def run(model, math, *lines):
        script = "".join(" ".join(map(str, line)) + "\n" for line in lines)
        probe("sequence")(model, MATHS.index(math), 0, 2, tmp_path / "logits", input=script)
        return np.fromfile(tmp_path / "logits", np.float32).reshape(-1, models.VOCABULARY)

    return run


def in_chunks():
    return [["feed", 0, *chunk] for chunk in np.split(TOKENS, np.cumsum(CHUNKS)[:-1])]


def logits_of(pippin, model, math="exact"):
    calls = list(stateful_calls(TOKENS, [len(TOKENS)]))
    config = json.loads((model / "config.json").read_text())
    for i, kind in enumerate(config.get("layer_types") or []):
        if kind == "conv":
            calls[0][f"conv_state_{i}"] = np.zeros((1, 2, config["hidden_size"]), np.float16)
    return predict(pippin, model, calls, "--math", math, "--context", CONTEXT)


def edited(source, target, changes=None, rename=None):
    """A copy with other keys in its config, where ... removes one, or with its tensors passed through `rename`."""
    shutil.copytree(source, target)
    config = json.loads((source / "config.json").read_text())
    config = changes(config) if callable(changes) else config | (changes or {})
    (target / "config.json").write_text(json.dumps({key: value for key, value in config.items() if value is not ...}))
    if rename:
        from safetensors.torch import load_file, save_file

        tensors = rename(load_file(source / "model.safetensors"))
        save_file({key: value.clone() for key, value in tensors.items()}, target / "model.safetensors")
    return target


@each_family
@pytest.mark.parametrize("math", MAX_KL)
def test_a_checkpoint_gives_transformers_logits(pippin, stored, expected, name, math):
    assert_close(expected(name), logits_of(pippin, stored(name), math), math)


@each_family
def test_a_package_gives_them_in_chunks(drive, converted, expected, name):
    assert_close(expected(name), drive(converted(name), "exact", *in_chunks()), "exact")


@each_family
def test_chunks_drafts_and_forks_change_no_bit(drive, stored, converted, name):
    for model in [converted(name)] + [stored(name)] * (name != "phi3-long"):  # Its own context is too short.
        whole = drive(model, "fast", ["feed", 0, *TOKENS])
        assert_same_bits(whole, drive(model, "fast", *in_chunks()))
        for kept in (1, 5):
            draft = [*TOKENS[60 : 60 + kept], *[7] * (8 - kept)]
            lines = [["feed", 0, *TOKENS[:60]], ["mark", 0], ["feed", 0, *draft], ["commit", 0, kept], ["fork", 1]]
            rest = TOKENS[60 + kept :]
            found = drive(model, "fast", *lines, ["both", len(rest), *rest, *rest])
            assert_same_bits(np.concatenate([whole[60 + kept :]] * 2), found[68:])


@each_family
def test_a_package_fuses_back(pippin, converted, name):
    settings = family_models.COMMON | CONFIGS[name][1]
    layers, convolutions = settings["num_hidden_layers"], 2 * (name == "lfm2")
    for function in pippin.json("inspect", converted(name))["functions"]:
        ops = function["ops_after"]
        assert ops["cached_attention"] == layers - convolutions and ops.get("delay_line", 0) == convolutions
        assert "select" not in ops  # The window is in the scan of the mask.
        if name not in ("granite", "gpt2"):  # Their MLPs have biases.
            assert function["unfused"] == [] and ops["gated_mlp"] == layers


@each_family
def test_coremltools_rebuilds_a_package_and_it_is_right_in_true_fp16(drive, converted, expected, name):
    program = load_program(converted(name))
    if name == "lfm2":  # One padded block.
        (call,) = stateful_calls(TOKENS[:64], [64])
        call |= {f"conv_state_{i}": np.zeros((1, 2, 60)) for i in (0, 2)} | {"valid_length": np.array([64])}
        found = Evaluator(program, "prefill", fp16=True).predict(call)["logits"][0]
    else:
        evaluator = Evaluator(program, fp16=True)
        found = np.concatenate([evaluator.predict(call)["logits"][0] for call in stateful_calls(TOKENS, [70, 30])])
    assert models.mean_kl(expected(name)[: len(found)], found) <= 1e-3
    assert models.mean_kl(expected(name), drive(converted(name), "fp16", *in_chunks())) <= 1e-3


@pytest.mark.parametrize("name", ["mistral", "gemma4", "lfm2", "gpt2"])
def test_a_stateless_package(pippin, converted, expected, name):
    package = converted(name, "--stateless", "--quantize", "fp16")
    load_program(package)
    found = predict(pippin, package, [stateless_call(TOKENS, CONTEXT)], "--math", "exact")
    assert_close(expected(name), found[: len(TOKENS)], "exact")


@pytest.mark.parametrize("name", ["gemma3-loud", "gemma4", "phi3-long", "lfm2", "gpt2"])
def test_a_package_validates(pippin, stored, converted, name):
    pippin("validate", converted(name), "--against", stored(name), "--max-kl", 1e-4)


@pytest.mark.parametrize("name", ["gemma4", "phi3", "lfm2", "gpt2"])
def test_joined_and_transposed_matrices_are_quantised(drive, converted, expected, name):
    assert_close(expected(name), drive(converted(name, "--quantize", "int8"), "exact", *in_chunks()), "fast")


def test_both_pairs_of_caches_may_have_8_bits(pippin, stored, expected):
    calls = stateful_calls(TOKENS, CHUNKS)
    assert_close(expected("gemma4"), predict(pippin, stored("gemma4"), calls, "--kv-cache", "int8"), "fast")


def test_gelu_in_the_packed_mlp(pippin, stored):
    source, calls = stored("gemma3-loud"), list(stateful_calls(TOKENS, CHUNKS))
    exact, fast = (predict(pippin, source, calls, "--quantize", "int8", "--math", math) for math in ("exact", "fast"))
    assert_close(exact, fast, "fast")


def with_rope(base, **changes):
    return {"rope_parameters": base | changes}


def gemma_rope(sliding, full):
    return {"rope_parameters": {SLIDING: {"rope_theta": sliding}, FULL: full}}


LINEAR = {"rope_type": "linear", "factor": 4.0}
MINISTRAL_ROPE, QWEN_ROPE = (CONFIGS[name][1]["rope_parameters"] for name in ("ministral3", "qwen2-sliding"))
PARTICULARS = [
    ("mistral", {"sliding_window": None}),
    ("mistral", {"sliding_window": 20}),
    ("ministral", {"layer_types": ...}),
    ("ministral3", with_rope(MINISTRAL_ROPE, llama_4_scaling_beta=0)),
    ("ministral3", with_rope(MINISTRAL_ROPE, mscale_all_dim=0)),
    ("ministral3", with_rope(MINISTRAL_ROPE, rope_type="default")),
    ("qwen2-sliding", with_rope(QWEN_ROPE, truncate=True)),
    ("qwen2-sliding", with_rope(QWEN_ROPE, attention_factor=1)),
    ("qwen2-sliding", with_rope(YARN, truncate=False)),
    ("gemma3", {"sliding_window": 20}),
    ("gemma3", {"layer_types": ...}),
    ("gemma3", {"query_pre_attn_scalar": 14}),
    ("gemma3", {"final_logit_softcapping": None}),
    ("gemma3", {"hidden_activation": "silu"}),
    ("gemma3", {"rms_norm_eps": 1e-2 * 256}),
    ("gemma3", gemma_rope(5000, LINEAR | {"rope_theta": 5000})),
    ("gemma3", gemma_rope(100, {"rope_theta": 5000})),
    ("gemma4", {"sliding_window": 20}),
    ("gemma4", {"final_logit_softcapping": None}),
    ("gemma4", gemma_rope(1e4, {"rope_theta": 1e6})),
    ("phi3", {"sliding_window": None}),
    ("phi3", with_rope(LONGROPE, attention_factor=1)),
    ("phi3", with_rope(LONGROPE, short_factor=[1, 1, 1])),
    ("phi3-long", with_rope(LONGROPE, long_factor=LONGROPE["short_factor"])),
    ("smollm3", {"no_rope_layers": [1, 1, 1]}),
    ("smollm3", {"layer_types": [FULL] * 3}),
    *(("granite", {key: ...}) for key in family_models.GRANITE if key != "attention_bias"),
    ("granite4", {"position_embedding_type": "nope"}),
    ("lfm2", {"norm_eps": ...}),
    ("gpt2", {"scale_attn_by_inverse_layer_idx": False}),
    ("gpt2", {"scale_attn_weights": False}),
    ("gpt2", {"layer_norm_epsilon": ...}),
]


@pytest.mark.parametrize(("name", "changes"), PARTICULARS)
def test_a_missed_setting_would_be_noticed(pippin, stored, expected, tmp_path, name, changes):
    found = logits_of(pippin, edited(stored(name), tmp_path / "model", changes))
    assert models.mean_kl(expected(name), found) > NOTICEABLE


def skip(module):
    module.forward = lambda x: x


def unscale(embedding):
    embedding.embed_scale.fill_(1)


# What no key switches off is taken out of transformers' model instead, from each module whose name ends so.
STEPS = [
    ("gemma3", "embed_tokens", unscale),
    ("gemma3", "post_attention_layernorm", skip),
    ("gemma3", "post_feedforward_layernorm", skip),
    ("gemma3", "k_norm", skip),
    ("gemma3", "model.norm", lambda norm: norm.weight.data.sub_(1)),
    ("gemma4", "v_norm", skip),
    ("gemma4", "embed_tokens_per_layer", unscale),
    ("gemma4", "per_layer_projection_norm", skip),
    ("gemma4", "post_per_layer_input_norm", lambda norm: norm.weight.data.zero_()),
    ("gemma4", "layers.1", lambda layer: layer.layer_scalar.fill_(1)),
    ("gemma4", "self_attn", lambda attention: setattr(attention, "scaling", attention.head_dim**-0.5)),
    ("lfm2", "conv.conv", lambda conv: conv.weight.data.copy_(conv.weight.data.flip(-1))),
    ("lfm2", "conv.conv", lambda conv: conv.bias.data.zero_()),
    ("lfm2", "q_layernorm", skip),
    ("gpt2", "wpe", lambda table: table.weight.data.zero_()),
    ("gpt2", "ln_2", lambda norm: norm.bias.data.zero_()),
]


@pytest.mark.parametrize(("name", "suffix", "remove"), STEPS)
def test_a_missed_step_would_be_noticed(expected, name, suffix, remove):
    lm = family_models.random_model(name)
    for key, module in lm.named_modules():
        if key.endswith(suffix):
            remove(module)
    assert models.mean_kl(expected(name), models.oracle_logits(lm, TOKENS)) > NOTICEABLE


def test_the_loud_stream_passes_fp16():
    import torch

    with torch.no_grad():
        found = family_models.random_model("gemma3-loud")(torch.tensor(TOKENS)[None].long(), output_hidden_states=True)
    assert max(stream.abs().max() for stream in found.hidden_states) > 100_000


def around(model_type, architecture):
    return lambda text: {
        "model_type": model_type,
        "architectures": [architecture],
        "tie_word_embeddings": text["tie_word_embeddings"],
        "text_config": {key: value for key, value in text.items() if key != "architectures"},
    }


def moved(old, new, *extra):
    """Renames the tensors that start with `old`, and adds others that the text model has no use for."""
    return lambda tensors: (
        {new + key.removeprefix(old) if key.startswith(old) else key: value for key, value in tensors.items()}
        | dict.fromkeys(extra, next(iter(tensors.values())))
    )


OLD_GEMMA3 = {"rope_parameters": ..., "rope_theta": 5000, "rope_local_base_freq": 100, "rope_scaling": LINEAR}
OLD_PHI3 = {key: LONGROPE[key] for key in ("short_factor", "long_factor")} | {"type": "su"}
SPELLINGS = [
    ("gemma3", OLD_GEMMA3 | {"layer_types": ..., "sliding_window_pattern": 2}, None),
    (
        "gemma3-loud",
        around("gemma3", "Gemma3ForConditionalGeneration"),
        moved("", "language_model.", "vision_tower.a", "multi_modal_projector.b"),
    ),
    (
        "gemma4",
        around("gemma4", "Gemma4ForConditionalGeneration"),
        moved(
            "model.",
            "model.language_model.",
            "model.audio_tower.a",
            "model.language_model.layers.4.self_attn.k_proj.weight",
        ),
    ),
    ("gemma4", {"per_layer_config": ..., "global_head_dim": 24, "rope_parameters": ...}, None),
    ("gemma4-large", {"per_layer_config": ..., "global_head_dim": 24, "num_global_key_value_heads": 1}, None),
    ("ministral", {"model_type": "mistral", "architectures": ["MistralForCausalLM"]}, None),
    (
        "ministral3",
        around("mistral3", "Mistral3ForConditionalGeneration"),
        moved("", "language_model.", "vision_tower.a"),
    ),
    ("phi3", {"rope_parameters": ..., "rope_scaling": OLD_PHI3, "rope_theta": 300, "partial_rotary_factor": 0.6}, None),
    ("smollm3", {"no_rope_layers": ..., "no_rope_layer_interval": 2, "layer_types": ...}, None),
    ("granite4", {"layer_types": ["attention"] * 3}, None),
    ("lfm2", {"intermediate_size": 5, "block_ff_dim": 77, "tie_word_embeddings": False, "tie_embedding": True}, None),
    ("gpt2", None, moved("transformer.", "", "h.0.attn.bias", "h.0.attn.masked_bias")),
]


@pytest.mark.parametrize(("name", "changes", "rename"), SPELLINGS)
def test_published_spellings_give_the_same_model(pippin, stored, tmp_path, name, changes, rename):
    found = logits_of(pippin, edited(stored(name), tmp_path / "model", changes, rename))
    assert_same_bits(logits_of(pippin, stored(name)), found)


def test_longrope_keeps_to_its_original_context_unless_asked(pippin, stored):
    assert pippin.json("inspect", stored("phi3-long"))["functions"][0]["states"][0]["shape"][3] == 32


def test_learned_positions_limit_the_context(pippin, stored):
    assert "128 learned positions" in pippin.fails("run", stored("gpt2"), "a", "--raw", "--context", CONTEXT + 1)


@pytest.mark.skipif(os.environ.get("PIPPIN_SLOW_TESTS") != "1", reason="slow; set PIPPIN_SLOW_TESTS=1")
@pytest.mark.parametrize("repository", ["openai-community/gpt2", "ibm-granite/granite-4.0-350m"])
def test_real_weights_give_transformers_greedy_text(pippin, tmp_path, repository):
    from transformers import AutoTokenizer

    source = cache.published_checkpoint(repository)
    prompt, package = PROSE.read_text()[:200].rsplit(" ", 1)[0], tmp_path / "model.mlpackage"
    tokenizer = AutoTokenizer.from_pretrained(source)
    ids = tokenizer(prompt, return_tensors="pt")
    answer = models.load_oracle(source).generate(**ids, max_new_tokens=16, do_sample=False)[0, -16:]
    pippin("convert", source, "--output", package)
    options = ["--raw", "--temperature", 0, "--max-new-tokens", 16]
    assert pippin.json("run", source, prompt, *options)["text"] == tokenizer.decode(answer)
    print(pippin("validate", package, "--against", source, "--tokens", 128).stdout)
