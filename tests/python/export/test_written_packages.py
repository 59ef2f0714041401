"""Every kind of package that `pippin convert` writes, as Apple's tools and swift-transformers meet it."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support import small_checkpoints
from support.mil_evaluator import Evaluator, load_model, load_program


def two_key_heads(folder):
    """With one, coremltools knows the size of that axis whatever a slice says."""
    small_checkpoints.language_model(folder)
    config = small_checkpoints.CONFIG | {"num_attention_heads": 4, "num_key_value_heads": 2}
    small_checkpoints.write_json(folder / "config.json", config)
    shapes = {"q": (64, 32), "k": (32, 32), "v": (32, 32), "o": (32, 64)}
    layer = small_checkpoints.LAYER | {f"self_attn.{name}_proj.weight": shape for name, shape in shapes.items()}
    tensors = small_checkpoints.ENDS | small_checkpoints.under("model.layers.0.", layer)
    small_checkpoints.write_weights(folder / "model.safetensors", tensors)
    return folder


def eos(folder):
    small_checkpoints.decision_model(folder)
    small_checkpoints.hybrid(folder / "backbone")
    architecture = "qwen3.5-text-endpoints-global-query-shared-bilinear-mlp"
    (folder / "decision_config.json").write_text(json.dumps({"architecture": architecture, "head_dim": 8}))
    return folder


KINDS = {
    "stateful": (two_key_heads, "--quantize", "fp16"),
    "one-token-a-call": (two_key_heads, "--max-query-length", 1, "--quantize", "int4"),
    "stateless": (two_key_heads, "--stateless", "--quantize", "lut4"),
    "hybrid": (small_checkpoints.hybrid, "--max-query-length", 8),
    "stateless-hybrid": (small_checkpoints.hybrid, "--stateless", "--max-context-length", 16),
    "kai": (small_checkpoints.decision_model, "--functions", "L64_N8"),
    "eos": (eos, "--functions", "S64_C64_N8"),
    "drafter": (small_checkpoints.drafter,),
}


@pytest.fixture(scope="module")
def written(pippin, tmp_path_factory):
    """The folder of a kind's `source` and `release`."""
    made = {}

    def folder(kind):
        if kind not in made:
            made[kind] = work = tmp_path_factory.mktemp(kind)
            make, *options = KINDS[kind]
            output = work / "release" / ("bundle" if kind == "drafter" else "model.mlpackage")
            pippin("convert", make(work / "source"), "--output", output, *options)
        return made[kind]

    return folder


def operations(function):
    return function.block_specializations[function.opset].operations


@pytest.mark.parametrize("kind", KINDS)
def test_types_are_those_that_coremltools_infers_and_every_input_is_read(written, kind):
    from coremltools.converters.mil.frontend.milproto.helper import proto_to_types

    def spelled(dtype, shape):
        return dtype, [int(size) if str(size).isdigit() else None for size in shape]

    packages = list(written(kind).rglob("*.mlpackage"))
    assert packages
    for package in packages:
        program = load_program(package)
        for name, function in load_model(package).get_spec().mlProgram.functions.items():
            inferred = {value.name: value for op in program.functions[name].operations for value in op.outputs}
            for op in operations(function):
                for output in op.outputs:
                    ours, theirs = proto_to_types(output.type), inferred[output.name]
                    declared = (ours.get_primitive(), ours.get_shape()) if hasattr(ours, "get_shape") else (ours, ())
                    assert spelled(*declared) == spelled(theirs.dtype, theirs.shape), f"{op.type} {output.name}"
            read = {one.name for op in operations(function) for given in op.inputs.values() for one in given.arguments}
            assert {given.name for given in function.inputs} <= read


PROMPT = np.array([list(b"Forty tokens are more than a word of bits")], np.int32)
TOKENS = PROMPT.shape[1]


def predict(pippin, model, mask, folder, *options):
    save_file({"inputIds": PROMPT, "causalMask": mask.astype(np.float16)}, folder / "in")
    pippin("predict", model, "--input", folder / "in", "--output", folder / "out", "--math", "exact", *options)
    return load_file(folder / "out")["logits"]


@pytest.mark.parametrize("model", ["release", "source"])
@pytest.mark.parametrize("options", [[], ["--no-passes"]])
@pytest.mark.parametrize(("rows", "past"), [(1, 1), (1, 0), (TOKENS, 0)])  # The first is swift-transformers' shape.
def test_a_mask_of_zeros_is_a_causal_one(pippin, written, tmp_path, model, options, rows, past):
    causal = np.triu(np.full((1, 1, TOKENS, TOKENS + past), -65504), past + 1)
    results = [
        predict(pippin, written("stateful") / model, mask, tmp_path, *options)
        for mask in (causal, np.zeros((1, 1, rows, TOKENS + past)))
    ]
    assert np.array_equal(*results)


@pytest.mark.parametrize("rows", [1, TOKENS])
def test_what_the_mask_adds_and_blocks_still_counts(pippin, written, tmp_path, rows):
    package = written("stateful") / "release/model.mlpackage"
    mask = np.random.default_rng(0).choice([-65504, -2, 0, 3], (1, 1, rows, TOKENS))
    mask[..., 0] = 0
    causal = np.where(np.tri(TOKENS, dtype=bool), mask, -65504)
    expected = Evaluator(load_program(package)).predict({"inputIds": PROMPT, "causalMask": causal})["logits"]
    assert predict(pippin, package, mask, tmp_path) == pytest.approx(expected, abs=0.02)  # Logits and cache are fp16.


@pytest.mark.parametrize("kind", ["stateful", "one-token-a-call", "hybrid"])
@pytest.mark.parametrize("model", ["release", "source"])
def test_no_causal_mask_is_computed_once_fused(pippin, written, kind, model):
    for function in pippin.json("inspect", written(kind) / model)["functions"]:
        assert function["unfused"] == [] and function["ops_after"]["scan_mask"] == 1
        assert not {"select", "greater"} & function["ops_after"].keys()
