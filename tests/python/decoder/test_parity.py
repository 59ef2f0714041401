"""Packages and checkpoints against PyTorch on the same weights, and against themselves bit for bit.

`pytest -s` shows each KL divergence.
"""

import functools
import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support import models
from support.logits import MAX_KL, PROSE, assert_close, assert_same_bits, predict, stateful_calls, stateless_call

CHUNKS = [512, 1, 1, 8, 78]
TOKENS = models.random_tokens(sum(CHUNKS))
STATEFUL = [name for name, export in models.EXPORTS.items() if not export.stateless]

each_math = pytest.mark.parametrize("math", MAX_KL)
each_mode = pytest.mark.parametrize(
    ("math", "passes"), [("exact", []), ("fast", []), ("exact", ["--no-passes"])], ids=["exact", "fast", "no-passes"]
)


def feed(pippin, model, *options, ids=TOKENS, chunks=CHUNKS):
    return predict(pippin, model, stateful_calls(ids, chunks), *options)


def any_model(cached, name):
    return models.checkpoint(cached, name) if name in models.CONFIGS else models.package(cached, name)


@functools.cache
def expected_logits(folder, traced=False):
    return models.oracle_logits(models.load_oracle(folder, traced), TOKENS)


def assert_fused(report, layers, norms_per_layer):
    for function in report["functions"]:
        counts = function["ops_after"]
        assert function["unfused"] == []
        assert counts["rms_norm"] == layers * norms_per_layer + 1
        assert counts["rope"] == layers * 2
        assert counts["cached_attention" if function["states"] else "attention"] == layers
        assert not {"rsqrt", "softmax", "scaled_dot_product_attention", "tile", "write_state"} & counts.keys()


@pytest.mark.parametrize("family", models.CONFIGS)
def test_tiny_models_feel_their_rotation(cached, family):
    folder = models.checkpoint(cached, family)
    lm = models.load_oracle(folder)
    lm.model.rotary_emb.inv_freq.zero_()
    assert models.mean_kl(expected_logits(folder), models.oracle_logits(lm, TOKENS)) > 0.1


@each_mode
@pytest.mark.parametrize("name", STATEFUL)
def test_stateful_package(pippin, cached, name, math, passes):
    actual = feed(pippin, models.package(cached, name), "--math", math, *passes)
    assert_close(expected_logits(models.reference(cached, name), traced=True), actual, math)


@each_mode
@pytest.mark.parametrize("count", [1, 61, 96])
def test_stateless_package(pippin, cached, count, math, passes):
    name = "qwen3-stateless"
    call = stateless_call(TOKENS[:count], models.EXPORTS[name].max_context_length)
    actual = predict(pippin, models.package(cached, name), [call], "--math", math, *passes)
    assert np.isfinite(actual).all()
    assert_close(expected_logits(models.reference(cached, name), traced=True)[:count], actual[:count], math)


@pytest.mark.parametrize("name", [*models.EXPORTS, *models.CONFIGS])
def test_greedy_tokens(pippin, cached, name):
    options = ["--math", "exact", "--temperature", 0, "--max-new-tokens", 24]
    reply = pippin.json("run", any_model(cached, name), "Prune in winter?", *options)
    prompt, tokens = reply["prompt_tokens"], reply["tokens"]
    traced = name in models.EXPORTS
    lm = models.load_oracle(models.reference(cached, name) if traced else models.checkpoint(cached, name), traced)
    assert len(tokens) >= 8
    assert tokens == models.oracle_logits(lm, prompt + tokens)[len(prompt) - 1 : -1].argmax(-1).tolist()


@pytest.mark.parametrize("name", [*models.EXPORTS, "snake-case", "multifunction"])
def test_package_fuses(pippin, cached, name):
    report = pippin.json("inspect", models.package(cached, name))
    assert_fused(report, models.COMMON["num_hidden_layers"], 4 if name.startswith("qwen3") else 2)


def test_snake_case_package(pippin, cached):
    calls = ({models.SNAKE_CASE[key]: value for key, value in call.items()} for call in stateful_calls(TOKENS, CHUNKS))
    actual = predict(pippin, models.package(cached, "snake-case"), calls)
    assert_same_bits(feed(pippin, models.package(cached, "llama-int4")), actual)


@pytest.mark.parametrize(("options", "source"), [([], "llama-int4"), (["--function", "lut4"], "llama-lut4")])
def test_each_function_equals_its_source(pippin, cached, options, source):
    actual = feed(pippin, models.package(cached, "multifunction"), *options)
    assert_same_bits(feed(pippin, models.package(cached, source)), actual)


@pytest.mark.parametrize("blocked", [-1e4, -np.inf])
def test_masks_block_alike(pippin, cached, blocked):
    package = models.package(cached, "llama-int4")
    assert_same_bits(feed(pippin, package), predict(pippin, package, stateful_calls(TOKENS, CHUNKS, blocked)))


@each_mode
@pytest.mark.parametrize("family", models.CONFIGS)
def test_checkpoint(pippin, cached, family, math, passes):
    folder = models.checkpoint(cached, family)
    assert_close(expected_logits(folder), feed(pippin, folder, "--math", math, *passes), math)


def test_stateless_checkpoint(probe, cached, tmp_path):
    folder = models.checkpoint(cached, "qwen3")
    save_file(stateless_call(TOKENS[:50], 64), tmp_path / "in")
    probe("stateless")(folder, tmp_path / "in", tmp_path / "out")
    assert_close(expected_logits(folder)[:50], load_file(tmp_path / "out")["logits"][0, :50], "exact")


def test_fp32_checkpoint_with_biases_and_linear_scaling(pippin, tmp_path):
    rope = {"rope_type": "linear", "rope_theta": 10000.0, "factor": 4.0}
    lm = models.random_model("llama", attention_bias=True, mlp_bias=True, rope_parameters=rope)
    lm.save_pretrained(tmp_path)
    assert_close(models.oracle_logits(lm, TOKENS), feed(pippin, tmp_path, "--math", "exact"), "exact")


def test_older_spellings_of_a_checkpoint(pippin, cached, tmp_path):
    """RoPE as transformers 4 wrote it, tensor names without `model.`, and tensors at odd offsets."""
    folder = models.checkpoint(cached, "llama")
    config = json.loads((folder / "config.json").read_text())
    config["rope_scaling"] = config.pop("rope_parameters")
    config["rope_theta"] = config["rope_scaling"].pop("rope_theta")
    del config["head_dim"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    stored = (folder / "model.safetensors").read_bytes()
    end = 8 + int.from_bytes(stored[:8], "little")
    header = stored[8:end].replace(b'"model.', b'"')
    header += b" " * (1 - len(header) % 2)
    (tmp_path / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + stored[end:])
    assert_same_bits(feed(pippin, folder), feed(pippin, tmp_path))


def test_shards_equal_one_file(pippin, cached, tmp_path):
    folder = models.checkpoint(cached, "qwen2")
    shards = [load_file(path) for path in folder.glob("*.safetensors")]
    assert len(shards) > 1
    save_file({name: tensor for shard in shards for name, tensor in shard.items()}, tmp_path / "model.safetensors")
    shutil.copy(folder / "config.json", tmp_path)
    assert_same_bits(feed(pippin, folder), feed(pippin, tmp_path))


@pytest.mark.parametrize("name", STATEFUL)
def test_quantised_checkpoint_loses_no_more_than_coremltools(pippin, cached, name):
    export = models.EXPORTS[name]
    folder = models.checkpoint(cached, export.family)
    exact = feed(pippin, folder, "--quantize", export.quantize, "--math", "exact")
    theirs = models.mean_kl(expected_logits(folder), expected_logits(models.reference(cached, name)))
    # Equally good roundings differ by chance; a loss near zero would mean that nothing was quantised.
    assert theirs / 10 < models.mean_kl(expected_logits(folder), exact) < theirs * 1.25
    assert_close(exact, feed(pippin, folder, "--quantize", export.quantize, "--math", "fast"), "fast")


def test_checkpoint_in_fp16(pippin, cached):
    folder = models.checkpoint(cached, "qwen3")
    assert_close(expected_logits(folder), feed(pippin, folder, "--quantize", "fp16", "--math", "exact"), "exact")


@each_math
@pytest.mark.parametrize("name", [*STATEFUL, *models.CONFIGS])
def test_threads_and_chunks_change_no_bit(pippin, cached, name, math):
    model = any_model(cached, name)
    expected = feed(pippin, model, "--math", math, "--threads", 1)
    cuts = np.random.default_rng(2).choice(np.arange(1, len(TOKENS)), 24, replace=False)
    ragged = np.diff([0, *sorted(cuts), len(TOKENS)]).tolist()
    every_small_size = [*range(1, 35), len(TOKENS) - sum(range(35))]
    for threads, chunks in [(2, CHUNKS), (3, CHUNKS), (1, ragged), (3, every_small_size)]:
        assert_same_bits(expected, feed(pippin, model, "--math", math, "--threads", threads, chunks=chunks))


@each_math
@pytest.mark.parametrize("name", ["llama-int4", "qwen3"])
def test_prompts_around_the_chunk_limit_equal_one_by_one(pippin, cached, name, math):
    model, ids = any_model(cached, name), models.random_tokens(1025, seed=3)
    expected = feed(pippin, model, "--math", math, "--threads", 1, ids=ids, chunks=[1] * len(ids))
    for chunks in [[511], [512], [512, 1], [1, 512], [512, 512, 1]]:
        count = sum(chunks)
        assert_same_bits(expected[:count], feed(pippin, model, "--math", math, ids=ids[:count], chunks=chunks))


@pytest.fixture(scope="module")
def int4(cached, smollm):
    """SmolLM2's package and reference; the fixtures below follow from it."""
    return models.smollm_int4(cached, smollm)


@pytest.fixture(scope="module")
def oracle(int4):
    return models.load_oracle(int4[1], traced=True)


@pytest.fixture(scope="module")
def ids(smollm):
    from tokenizers import Tokenizer

    ids = Tokenizer.from_file(str(smollm / "tokenizer.json")).encode(PROSE.read_text()).ids
    return np.array(ids[: sum(CHUNKS)], np.int32)


@pytest.fixture(scope="module")
def expected(oracle, ids):
    return models.oracle_logits(oracle, ids)


class TestSmolLM:
    """Real weights, whose residual stream comes close to the limit of fp16."""

    @each_math
    def test_package(self, pippin, int4, ids, expected, math):
        assert_close(expected, feed(pippin, int4[0], "--math", math, ids=ids), math)

    def test_package_without_passes(self, pippin, int4, ids, expected):
        actual = feed(pippin, int4[0], "--math", "exact", "--no-passes", ids=ids[:18], chunks=[17, 1])
        assert_close(expected[:18], actual, "exact")

    def test_package_fuses(self, pippin, int4):
        assert_fused(pippin.json("inspect", int4[0]), 30, 2)

    def test_threads_and_chunks_change_no_bit(self, pippin, int4, ids):
        runs = [(1, [100]), (2, [63, 1, 36]), (3, [1, 8, 17, 74])]
        first, *others = (feed(pippin, int4[0], "--threads", n, ids=ids[:100], chunks=chunks) for n, chunks in runs)
        for other in others:
            assert_same_bits(first, other)

    def test_greedy_text(self, pippin, smollm, int4, oracle):
        from transformers import AutoTokenizer

        question, limit = "Why do apple trees need pruning?", 40
        tokenizer = AutoTokenizer.from_pretrained(smollm)
        messages = [{"role": "user", "content": question}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        generated = oracle.generate(**prompt, do_sample=False, max_new_tokens=limit)[0, prompt.input_ids.shape[1] :]
        assert len(generated) >= 20
        reply = pippin.json("run", int4[0], question, "--math", "exact", "--temperature", 0, "--max-new-tokens", limit)
        assert reply["prompt_tokens"] == prompt.input_ids[0].tolist()
        assert reply["text"] == tokenizer.decode(generated, skip_special_tokens=True)

    def test_int8_cache(self, pippin, smollm, ids):
        options = ["--math", "exact", "--kv-cache", "int8"]
        actual = feed(pippin, smollm, *options, ids=ids[:130], chunks=[128, 1, 1])
        assert_close(models.oracle_logits(models.load_oracle(smollm), ids[:130]), actual, "fast")

    def test_checkpoint(self, pippin, smollm, ids):
        expected = models.oracle_logits(models.load_oracle(smollm), ids[:130])
        for math in MAX_KL:
            assert_close(expected, feed(pippin, smollm, "--math", math, ids=ids[:130], chunks=[128, 1, 1]), math)
