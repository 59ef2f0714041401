"""Pretrained networks that coremltools converted, beside PyTorch; and convolutions by constant weights."""

import itertools
import os

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support import network_models

slow = pytest.mark.skipif(os.environ.get("PIPPIN_SLOW_TESTS") != "1", reason="slow; set PIPPIN_SLOW_TESTS=1")


@pytest.mark.parametrize(
    ("name", "op", "count"),
    [
        ("resnet18", "patch_linear", 20),
        pytest.param("minilm", "attention", 6, marks=slow),
        pytest.param("distilgpt2", "attention", 6, marks=slow),
        pytest.param("whisper", "attention", 4, marks=slow),
    ],
)
def test_within_one_percent_of_pytorch(pippin, cached, tmp_path, name, op, count):
    folder = network_models.converted(cached, name)
    package, files = folder / "model.mlpackage", ["--input", folder / "input.safetensors", "--output"]
    pippin("predict", package, *files, tmp_path / "one", "--threads", 1)
    pippin("predict", package, *files, tmp_path / "first", *files, tmp_path / "second", "--threads", 2)
    error = network_models.relative_error(folder, tmp_path / "one")
    print(f"{name}: relative error {error:.2g}")
    assert error < 0.01
    assert len({(tmp_path / each).read_bytes() for each in ("one", "first", "second")}) == 1
    assert pippin.json("inspect", package)["functions"][0]["ops_after"][op] == count


def write_convolutions(folder):
    import coremltools as ct
    import torch
    from coremltools.converters.mil import Builder as mb
    from coremltools.converters.mil.mil import types

    random = np.random.default_rng(0)
    shapes = {"line": (2, 6, 2100), "plane": (2, 6, 19, 70), "volume": (1, 6, 5, 9, 8)}
    inputs = {name: random.integers(-3, 4, shape).astype(np.float32) for name, shape in shapes.items()}
    expected = {}

    def program(line, plane, volume):
        results = []
        settings = itertools.product([line, plane, volume], [1, 2], [1, 2], [1, 6], [np.float16, np.float32])
        for x, stride, dilation, groups, dtype in settings:
            axes, name = x.rank - 2, f"y{len(results)}"
            weight = random.integers(-2, 3, (6 if groups == 6 else 35, 6 // groups, *(3, 2, 4)[:axes]))
            bias, pad = random.integers(-9, 9, len(weight)), [2, 1, 0, 3, 1, 1][: 2 * axes]
            reverse = [side for axis in reversed(range(axes)) for side in pad[2 * axis : 2 * axis + 2]]
            padded = torch.nn.functional.pad(torch.from_numpy(inputs[x.name]), reverse)
            convolve = getattr(torch.nn.functional, f"conv{axes}d")
            operands = [torch.from_numpy(each.astype(np.float32)) for each in (weight, bias)]
            expected[name] = convolve(padded, *operands, stride, 0, dilation, groups).relu().contiguous().numpy()
            x = mb.cast(x=x, dtype="fp16") if dtype is np.float16 else x
            window = {"strides": [stride] * axes, "dilations": [dilation] * axes, "pad": pad, "pad_type": "custom"}
            y = mb.conv(x=x, weight=weight.astype(dtype), bias=bias.astype(dtype), groups=groups, **window)
            results.append(mb.relu(x=y, name=name))
        return results

    specs = [mb.TensorSpec(shape, types.fp32) for shape in shapes.values()]
    ct.convert(
        mb.program(specs, opset_version=ct.target.iOS18)(program),
        minimum_deployment_target=ct.target.iOS18,
        pass_pipeline=ct.PassPipeline.EMPTY,
        compute_precision=ct.precision.FLOAT32,
        skip_model_load=True,
    ).save(str(folder / "model.mlpackage"))
    save_file(inputs, folder / "input.safetensors")
    save_file(expected, folder / "expected.safetensors")


@pytest.mark.parametrize("threads", [1, 3])
def test_convolutions_of_small_integers_equal_pytorchs(pippin, cached, tmp_path, threads):
    folder = cached("convolutions-1", write_convolutions)
    files = ["--input", folder / "input.safetensors", "--output", tmp_path / "out"]
    pippin("predict", folder / "model.mlpackage", *files, "--threads", threads)
    got, expected = load_file(tmp_path / "out"), load_file(folder / "expected.safetensors")
    assert got.keys() == expected.keys()
    assert [name for name in expected if not np.array_equal(got[name], expected[name])] == []
