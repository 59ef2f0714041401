"""Our packages, as coremltools reads them and as an independent evaluator runs them. `pytest -s` shows each KL."""

import functools
import json
import os
import shutil

import numpy as np
import pytest

from support import models
from support.logits import MAX_KL, PROSE, predict, stateful_calls, stateless_call
from support.mil_evaluator import Evaluator, constants, load_model, load_program

CHUNKS = [70, 1, 1, 8]
TOKENS = models.random_tokens(sum(CHUNKS))
STATELESS = ["--stateless", "--max-context-length", 96]
PLAIN = ["--calibrate", "none"]
FORMATS = ["fp16", "int8", "int4", "lut4"]
KINDS = {
    **{f"llama-{name}": ["--quantize", name, *PLAIN] for name in FORMATS},
    **{f"qwen3-stateless-{name}": ["--quantize", name, *PLAIN, *STATELESS] for name in FORMATS},
    "qwen2-biases": [],
    "qwen3-calibrated": ["--quantize", "int4", "--calibrate", PROSE, "--calibration-tokens", 600],
    "llama-nl4": ["--quantize", "nl4", *PLAIN],
    "llama-int8-table": ["--int8-table", *PLAIN],
    "llama-mixed": ["--bits", 6, "--calibration-tokens", 600],
}
each_kind = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture(scope="module")
def converted(pippin, cached, tmp_path_factory):
    """A kind's checkpoint, package and rebuilt program."""

    @functools.cache
    def convert(kind):
        source = models.checkpoint(cached, kind.split("-")[0])
        package = tmp_path_factory.mktemp(kind) / "model.mlpackage"
        pippin("convert", source, "--output", package, *KINDS[kind])
        return source, package, load_program(package)

    return convert


def calls_for(kind):
    return [stateless_call(TOKENS, 96)] if "stateless" in kind else list(stateful_calls(TOKENS, CHUNKS))


def evaluate(program, calls, fp16):
    evaluator = Evaluator(program, fp16=fp16)
    return np.concatenate([evaluator.predict(call)["logits"][0] for call in calls])


def oracle_with_weights_of(program, source):
    """PyTorch with the package's weights, each of which must be close to the source's tensor of that name."""
    import torch

    lm, stored = models.load_oracle(source), constants(program)
    for name, parameter in lm.named_parameters():
        value = torch.from_numpy(stored[name.replace(".", "_")].astype(np.float32))
        assert (value - parameter).norm() < 0.2 * parameter.norm(), name
        parameter.data = value
    return lm


def test_coremltools_can_compress_a_stateful_package(pippin, converted, tmp_path):
    """Its passes merge the reads of a state that do not come straight after a write."""
    import coremltools.optimize.coreml as cto

    source, package, _ = converted("llama-fp16")
    config = cto.OptimizationConfig(cto.OpLinearQuantizerConfig())
    cto.linear_quantize_weights(load_model(package), config).save(str(tmp_path / "int8.mlpackage"))
    found = predict(pippin, tmp_path / "int8.mlpackage", calls_for("llama-fp16"), "--math", "exact")
    assert models.mean_kl(models.oracle_logits(models.load_oracle(source), TOKENS), found) <= 0.01
    assert "not fused" not in pippin("inspect", tmp_path / "int8.mlpackage").stdout


@each_kind
def test_an_independent_evaluator_gets_pytorchs_logits(converted, kind):
    source, _, program = converted(kind)
    expected = models.oracle_logits(oracle_with_weights_of(program, source), TOKENS)
    for fp16, limit in [(False, 1e-5), (True, 1e-3)]:
        kl = models.mean_kl(expected, evaluate(program, calls_for(kind), fp16)[: len(TOKENS)])
        print(f"{kind}, fp16={fp16}: KL {kl:.2g}")
        assert kl <= limit


def assert_nothing_is_defaulted(package, program):
    for name, function in load_model(package).get_spec().mlProgram.functions.items():
        written = {op.outputs[0].name: op for op in function.block_specializations["CoreML8"].operations if op.outputs}
        rebuilt = [
            op for op in program.functions[name].operations if op.op_type not in ("const", "coreml_update_state")
        ]
        assert rebuilt
        for op in rebuilt:
            assert set(written[op.outputs[0].name].inputs) == set(op.inputs), op.name


@each_kind
def test_every_parameter_is_written(converted, kind):
    assert_nothing_is_defaulted(*converted(kind)[1:])


@each_kind
def test_it_fuses_back(pippin, converted, kind):
    (function,) = pippin.json("inspect", converted(kind)[1])["functions"]
    assert function["unfused"] == []
    assert function["ops_after"]["gated_mlp"] == 2


@pytest.mark.parametrize("name", FORMATS)
def test_it_equals_the_checkpoint_quantised_alike(pippin, converted, name):
    source, package, _ = converted(f"llama-{name}")
    calls = calls_for("stateful")
    expected = predict(pippin, source, calls, "--quantize", name, "--math", "exact")
    assert models.mean_kl(expected, predict(pippin, package, calls, "--math", "exact")) <= MAX_KL["exact"]
    # Fusion keeps a checkpoint's rotation in fp32. Spelled out, the two are the same graph.
    expected = predict(pippin, source, calls, "--quantize", name, "--math", "fp16")
    assert np.array_equal(expected, predict(pippin, package, calls, "--math", "fp16"))


@pytest.mark.parametrize(
    ("ours", "theirs"), [("llama-int4", "llama-int4"), ("qwen3-stateless-fp16", "qwen3-stateless")]
)
def test_the_interface_is_that_of_coremltools_export(converted, cached, ours, theirs):
    packages = converted(ours)[1], models.package(cached, theirs)
    actual, expected = (load_model(package).get_spec() for package in packages)
    assert actual.specificationVersion == expected.specificationVersion == 9
    for part in ["input", "state", "output"]:
        assert list(getattr(actual.description, part)) == list(getattr(expected.description, part))
    assert len({(package / "Manifest.json").stat().st_size for package in packages}) == 1


def test_a_tied_table_is_stored_once_and_scales_are_positive(converted):
    for kind, count in [("llama-int4", 15), ("llama-int8-table", 15), ("qwen3-calibrated", 16)]:
        ops = converted(kind)[2].find_ops(op_type="constexpr_blockwise_shift_scale")
        assert len(ops) == count
        assert all(op.scale.val.min() > 0 and op.offset is None for op in ops)
        per_channel = [op.name for op in ops if op.scale.shape[1] == 1]
        assert per_channel == (["model_embed_tokens_weight"] if "table" in kind else [])


def test_the_weight_file_is_what_apples_writer_makes(converted, tmp_path):
    from coremltools.libmilstoragepython import _BlobStorageReader, _BlobStorageWriter

    ours = converted("llama-int4")[1] / "Data/com.apple.CoreML/weights/weight.bin"
    content, offset = ours.read_bytes(), 64
    reader, writer = _BlobStorageReader(str(ours)), _BlobStorageWriter(str(tmp_path / "weight.bin"))
    while offset < len(content):
        dtype = {1: "fp16", 8: "int4"}[content[offset + 4]]
        assert getattr(writer, f"write_{dtype}_data")(getattr(reader, f"read_{dtype}_data")(offset)) == offset
        offset += 64 + -(-int.from_bytes(content[offset + 8 : offset + 16], "little") // 64) * 64
    del writer
    assert (tmp_path / "weight.bin").read_bytes() == content


@pytest.mark.parametrize(("bits", "most_error"), [(4, 0.11), (6, 0.03), (8, 0.008)])
def test_functions_share_weights_and_keep_fp32(probe, tmp_path, bits, most_error):
    random = np.random.default_rng(0)
    matrix, head, x = (random.normal(0, 0.3, shape).astype(np.float32) for shape in [(64, 96), (5, 64), (3, 96)])
    (tmp_path / "weights").write_bytes(matrix.tobytes() + head.tobytes())
    package = tmp_path / "model.mlpackage"
    probe("export")(tmp_path / "weights", package, bits)
    program = load_program(package)
    assert_nothing_is_defaulted(package, program)
    assert load_model(package).get_spec().description.defaultFunctionName == "rows2"
    one_copy = matrix.size * bits // 8 + (8 if bits == 4 else 2) * 2 * 2**bits + head.nbytes + 2 * 2 * 64
    assert one_copy < (package / "Data/com.apple.CoreML/weights/weight.bin").stat().st_size < one_copy + 512

    decoded = constants(program, "rows3")["var_tensor"].astype(np.float32)
    assert np.linalg.norm(decoded - matrix) < most_error * np.linalg.norm(matrix)
    outputs = Evaluator(program, "rows3").predict({"x": x})
    weights = np.exp(x @ decoded.T @ head.T)
    np.testing.assert_allclose(outputs["probabilities"], weights / weights.sum(-1, keepdims=True), rtol=1e-5)
    assert np.array_equal(outputs["hidden"], outputs["hidden_again"])


def convert_changed(pippin, folder, change=lambda lm: None, **config):
    lm = models.random_model("llama", **config)
    change(lm)
    lm.save_pretrained(folder / "source")
    options = ["--quantize", "int4", "--max-kl", 1e9, "--max-context-length", 2100, *PLAIN]
    report = pippin.json("convert", folder / "source", "--output", folder / "model.mlpackage", *options)
    return report, load_program(folder / "model.mlpackage")


@pytest.fixture(scope="module")
def wide(pippin, tmp_path_factory):
    """One layer, 1,024 wide, whose first two tokens embed as rows that are hard for a norm in fp16."""

    def change(lm):
        table = lm.model.embed_tokens.weight.data
        table[0], table[1], table[1, 7] = 300, 0, 1000
        lm.model.layers[0].input_layernorm.weight.data[:] = 1

    sizes = {"hidden_size": 1024, "head_dim": 32, "intermediate_size": 48, "num_hidden_layers": 1}
    return convert_changed(pippin, tmp_path_factory.mktemp("wide"), change, **sizes)


def test_the_written_norm_is_right_in_true_fp16(wide):
    evaluator, normed = Evaluator(wide[1], fp16=True), []
    run = evaluator.run

    def spy(op, values):
        if op.op_type == "linear":
            normed.append(values[op.x][0])
        return run(op, values)

    evaluator.run = spy
    evaluator.predict(next(stateful_calls(np.array([0, 1], np.int32), [2])))
    assert np.all(normed[0][0] == 1)
    assert normed[0][1, 7] == 32 and np.count_nonzero(normed[0][1]) == 1


def test_positions_that_fp16_merges_keep_their_own_angles(wide):
    tables = [value for value in constants(wide[1]).values() if np.shape(value) == (2100, 32)]
    assert len(tables) == 2
    for table, function in zip(tables, [np.cos, np.sin], strict=True):
        np.testing.assert_allclose(table[:, 0], function(np.arange(2100)), atol=3e-4)


def test_an_odd_width_falls_back_and_is_reported(wide):
    assert wide[0]["weights"] == {
        "formats": {"int8": 1, "int4": 7},
        "quantized": 8,
        "bits_per_weight": pytest.approx(4.6, abs=0.1),
        "fallbacks": ["model.layers.0.mlp.down_proj.weight"],
    }


def test_padding_that_sees_nothing_leaves_real_rows_alone(converted):
    program = converted("qwen3-stateless-int4")[2]
    call = stateless_call(TOKENS, 96)
    padded_in_front = {name: np.roll(array, 16, -1) for name, array in call.items()}
    actual = evaluate(program, [padded_in_front], fp16=True)
    assert np.isfinite(actual).all()
    assert models.mean_kl(evaluate(program, [call], fp16=True)[:80], actual[16:]) < 1e-4


def test_shards_give_the_same_weights(pippin, cached, converted, tmp_path):
    from safetensors.numpy import load_file, save_file

    source, package, _ = converted("qwen2-biases")
    shards = set(json.loads((source / "model.safetensors.index.json").read_text())["weight_map"].values())
    assert len(shards) > 1
    save_file({k: v for shard in shards for k, v in load_file(source / shard).items()}, tmp_path / "model.safetensors")
    shutil.copy(source / "config.json", tmp_path)
    pippin("convert", tmp_path, "--output", tmp_path / "one.mlpackage")
    weights = "Data/com.apple.CoreML/weights/weight.bin"
    assert (tmp_path / "one.mlpackage" / weights).read_bytes() == (package / weights).read_bytes()


@pytest.fixture
def wikitext_kl(pippin, smollm, shared):
    """Of a package of SmolLM2-135M."""
    from tokenizers import Tokenizer

    text = (shared / "data" / "wikitext" / "valid-opening.txt").read_text()
    ids = Tokenizer.from_file(str(smollm / "tokenizer.json")).encode(text).ids
    runs, lm = np.array(ids[:2048], np.int32).reshape(4, -1), models.load_oracle(smollm)

    def measure(package):
        actual = (predict(pippin, package, stateful_calls(run, [512]), "--math", "exact") for run in runs)
        kl = np.mean([models.mean_kl(models.oracle_logits(lm, run), q) for run, q in zip(runs, actual, strict=True)])
        print(f"{package.parent.name}: KL {kl:.3f}")
        return kl

    return measure


@pytest.mark.skipif(not os.environ.get("PIPPIN_SLOW_TESTS"), reason="needs PIPPIN_SLOW_TESTS=1")
def test_lut4_loses_less_than_coremltools(pippin, smollm, wikitext_kl, tmp_path):
    """Its k-means also gets a palette for 8 rows. Its option of scales would make the file nine times as large."""
    import coremltools.optimize.coreml as cto

    ours, plain, theirs = (tmp_path / name / "model.mlpackage" for name in ["lut4", "fp16", "coremltools"])
    for package in ours, plain:
        pippin("convert", smollm, "--output", package, "--quantize", package.parent.name)
    model = load_model(plain)
    palettes = cto.OpPalettizerConfig(nbits=4, granularity="per_grouped_channel", group_size=8)
    rotations = {name: None for name in cto.get_weights_metadata(model) if "rotary" in name}
    assert len(rotations) >= 2
    cto.palettize_weights(model, cto.OptimizationConfig(palettes, op_name_configs=rotations)).save(str(theirs))
    sizes = [sum(file.stat().st_size for file in package.rglob("*.bin")) for package in (ours, theirs)]
    print(sizes)
    assert sizes[0] == pytest.approx(sizes[1], rel=0.01)
    assert wikitext_kl(ours) <= 0.4 < wikitext_kl(theirs) < 5  # Past that it would be broken, not coarse.


@pytest.mark.parametrize(("options", "limit"), [(PLAIN, 0.358), ([], 0.15)], ids=["plain", "self"])
def test_int4_loses_less_than_coremltools(pippin, smollm, wikitext_kl, tmp_path, options, limit):
    """coremltools' INT4 has a KL of 0.358 on this text."""
    package = tmp_path / "model.mlpackage"
    report = pippin.json("convert", smollm, "--output", package, "--quantize", "int4", *options)
    assert report["weights"]["formats"] == {"int4": 211}
    assert wikitext_kl(package) <= limit


def test_six_bits_of_budget_lose_little_more_than_lut6(pippin, smollm, wikitext_kl, tmp_path):
    """lut6 loses 0.011 in 6.07 bits. Where one odd token sways the choice of formats, the budget loses twice that."""
    pippin("convert", smollm, "--output", tmp_path / "model.mlpackage", "--bits", 6)
    assert wikitext_kl(tmp_path / "model.mlpackage") <= 0.018
