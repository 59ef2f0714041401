"""`validate --target neural-engine` on packages that coremltools wrote, each with a known finding or a near miss."""

import gc
import shutil

import coremltools as ct
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import types
from safetensors.numpy import load_file, save_file

from support import models, small_checkpoints
from support.validation import WEIGHTS, validate

TARGET = ["--target", "neural-engine", "--threads", 1]
SHAPE = (1, 64, 1, 32)


def half(*shape, value=1):
    return np.full(shape, value, np.float16)


def scaled(x, *scales):
    weight = mb.constexpr_blockwise_shift_scale(data=np.ones((64, 64, 1, 1), np.int8), scale=half(*scales, 1, 1))
    return mb.conv(x=x, weight=weight)


def palettised(x, dtype):
    indices = np.zeros((64, 64, 1, 1), np.uint8)
    lut = np.ones((1, 1, 1, 1, 256, 1), np.int8 if dtype == "int8" else np.float16)
    if dtype == "int8":
        lut = mb.constexpr_blockwise_shift_scale(data=lut, scale=half(*[1] * 6))
    return mb.conv(x=x, weight=mb.constexpr_lut_to_dense(indices=indices, lut=lut))


def masked(x, floor):
    mask = mb.select(cond=mb.greater(x=x, y=np.float16(0)), a=np.float16(-np.inf), b=np.float16(0))
    return mb.softmax(x=mb.add(x=x, y=mb.maximum(x=mask, y=np.float16(floor)) if floor else mask))


def depthwise(x, groups):
    return mb.conv(x=mb.tile(x=x, reps=[1, groups // 64, 1, 1]), weight=half(groups, 1, 1, 1), groups=groups)


def in_fp32(x, op):
    return mb.cast(x=op(mb.cast(x=x, dtype="fp32")), dtype="fp16")


def looped(x):
    return mb.while_loop(
        _cond=lambda y: mb.less(x=mb.reduce_max(x=y), y=np.float16(0)), _body=lambda y: mb.abs(x=y), loop_vars=(x,)
    )


def with_states(x, *states):
    for state in states:
        x = mb.add(x=x, y=mb.reduce_max(x=mb.read_state(input=state)))
    return x


# By name: the function, and the class and op of each rule that it breaks.
CASES = {
    "clean": (lambda x: mb.conv(x=x, weight=half(16384, 64, 1, 1)), {}),
    "fp32": (lambda x: in_fp32(x, lambda y: mb.relu(x=y)), {"fp32": "A relu"}),
    "casts": (lambda x: in_fp32(x, lambda y: y), {}),
    "blocks": (lambda x: scaled(x, 64, 2), {"block-scales": "A constexpr_blockwise_shift_scale"}),
    "channels": (lambda x: scaled(x, 64, 1), {}),
    "linear": (lambda x: mb.linear(x=mb.reshape(x=x, shape=[64, 32]), weight=half(32, 32)), {"linear": "A linear"}),
    "infinite": (lambda x: masked(x, None), {"infinite-mask": "A softmax"}),
    "clamped": (lambda x: masked(x, -40000), {}),
    "narrow": (lambda x: mb.reduce_max(x=x, axes=[3], keep_dims=True), {"padding": "A output"}),
    "attention": (
        lambda x: mb.scaled_dot_product_attention(query=x, key=x, value=x),
        {"fused-attention": "B scaled_dot_product_attention"},
    ),
    "wide": (lambda x: mb.tile(x=x, reps=[1, 257, 1, 1]), {"long-axis": "B tile"}),
    "depthwise": (lambda x: depthwise(x, 1024), {"depthwise": "B conv"}),
    "grouped": (lambda x: depthwise(x, 512), {}),
    "argmax": (lambda x: mb.reduce_argmax(x=x, axis=1), {"cpu-ops": "B reduce_argmax"}),
    "int8-palette": (lambda x: palettised(x, "int8"), {"int8-palette": "B constexpr_lut_to_dense"}),
    "palette": (lambda x: palettised(x, "fp16"), {}),
    "offset": (
        lambda x: mb.slice_by_size(x=mb.tile(x=x, reps=[1, 1, 1, 2]), begin=[0, 0, 0, 32], size=SHAPE),
        {"offset-slice": "B slice_by_size"},
    ),
    "slice": (lambda x: mb.slice_by_size(x=x, begin=[0, 32, 0, 0], size=[1, 32, 1, 32]), {}),
    "cumsum": (lambda x: mb.cumsum(x=x, axis=1), {"doubtful-op": "C cumsum"}),
    "loop": (looped, {"loop": "C while_loop"}),
    "one-state": (lambda x, a: with_states(x, a), {}),
    "two-states": (lambda x, a, b: with_states(x, a, b), {"two-states": "C state"}),
    "three-states": (lambda x, a, b, c: with_states(x, a, b, c), {"three-states": "B state", "state-width": "C state"}),
}


def save(build, path):
    states = [mb.StateTensorSpec((width,), types.fp16) for width in [32, 256, 270][: build.__code__.co_argcount - 1]]
    program = mb.program([mb.TensorSpec(SHAPE, types.fp16), *states], opset_version=ct.target.iOS18)(build)
    gc.freeze()
    options = {"pass_pipeline": ct.PassPipeline.EMPTY, "skip_model_load": True}
    ct.convert(program, minimum_deployment_target=ct.target.iOS18, **options).save(str(path))
    gc.unfreeze()
    return path


def findings(report):
    return {item["rule"]: f"{item['class']} {item['op']}" for item in report["findings"]}


@pytest.mark.parametrize("name", CASES)
def test_each_rule_names_its_op_and_class(pippin, tmp_path, name):
    build, expected = CASES[name]
    report = validate(pippin, save(build, tmp_path / "m.mlpackage"), *TARGET)
    assert findings(report) == expected
    fails = any(found.startswith("A") and rule != "padding" for rule, found in expected.items())
    assert report.statuses["neural-engine"] == ("failed" if fails else "passed")
    for item in report["findings"]:
        assert (
            f"[{item['class']}] {item['finding']}, at {item['op']} '{item['name']}'" in report.details["neural-engine"]
        )


def test_enumerated_shapes_are_not_ranges(pippin, tmp_path):
    path = save(lambda x: mb.layer_norm(x=x, axes=[-1], epsilon=np.float16(1e-3)), tmp_path / "m.mlpackage")

    def enumerate_shapes(spec):
        for shape in [SHAPE, SHAPE]:
            spec.description.input[0].type.multiArrayType.enumeratedShapes.shapes.add(shape=shape)

    models.edit_spec(path, enumerate_shapes)
    assert findings(validate(pippin, path, *TARGET)) == {"enumerated-norm": "C layer_norm"}


def test_sizes_of_a_package_and_of_a_folder(pippin, tmp_path):
    path = save(CASES["channels"][0], tmp_path / "0.mlpackage")
    for i in range(1, 128):
        shutil.copytree(path, tmp_path / f"{i}.mlpackage")
    with (path / WEIGHTS).open("r+b") as weights:
        weights.truncate(10**9)  # A hole, which takes no space.
    found = [list(findings(package)) for package in validate(pippin, tmp_path, *TARGET)["packages"]]
    assert found == [["size"], *[[]] * 126, ["programs"]]


def test_an_export_for_the_gpu_fails_only_for_the_other_target(pippin, cached):
    package, quick = models.package(cached, "llama-int4"), ["--tokens", 8]
    usual = validate(pippin, package, *quick)
    assert usual["ok"] and "neural-engine" not in usual.statuses and "findings" not in usual
    assert "the Neural Engine may refuse it for: shape ranges" in usual.details["compile"]
    report = validate(pippin, package, *quick, *TARGET)
    assert list(report.failed) == ["neural-engine"]
    assert {"flexible-shapes", "block-scales", "linear", "two-states"} <= set(findings(report))


def test_an_overflow_that_the_run_meets_is_a_finding(pippin, tmp_path):
    source = small_checkpoints.language_model(tmp_path / "source")
    tensors = load_file(source / "model.safetensors")
    tensors["model.layers.0.mlp.down_proj.weight"] *= 30000
    save_file(tensors, source / "model.safetensors")
    pippin("convert", source, "--output", tmp_path / "out", *TARGET, "--quantize", "fp16")
    assert findings(validate(pippin, tmp_path / "out", *TARGET, "--tokens", 32)) == {"overflow": "B linear"}


def test_a_prefill_function_that_disagrees_with_infer_fails(pippin, cached, tmp_path):
    def turn_the_other_way(spec):
        """The keys' rotation, which has two heads."""
        function = spec.mlProgram.functions["prefill"]
        for op in function.block_specializations[function.opset].operations:
            if op.type == "add" and "self_attn" in op.outputs[0].name:
                op.type = "sub" if op.outputs[0].type.tensorType.dimensions[2].constant.size == 2 else "add"

    pippin("convert", models.checkpoint(cached, "llama"), "--output", tmp_path, *TARGET, "--quantize", "fp16")
    options = ["--tokens", 40, "--skip", "inventory,export-report,fp16", "--threads", 1]
    assert validate(pippin, tmp_path, *options)["cache_max_kl"] == 0
    models.edit_spec(tmp_path / "model_FFN_PF_chunk_01of01.mlpackage", turn_the_other_way)
    assert list(validate(pippin, tmp_path, *options).failed) == ["cache"]
