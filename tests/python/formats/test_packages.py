"""The package reader against coremltools' own, and on packages whose protobuf is valid but whose content is not."""

import collections
import shutil

import pytest

from support import DATA, models

TINY = DATA / "tiny.mlpackage"


@pytest.mark.parametrize("name", ["llama-int4", "qwen3-stateless", "multifunction"])
def test_every_operation_is_read(pippin, cached, name):
    import coremltools as ct

    package = models.package(cached, name)
    functions = ct.utils.load_spec(str(package)).mlProgram.functions
    report = pippin.json("inspect", package)["functions"]
    assert {function["name"] for function in report} == set(functions)
    for function in report:
        operations = functions[function["name"]].block_specializations["CoreML8"].operations
        assert function["ops_before"] == collections.Counter(op.type for op in operations if op.type != "const")


def test_older_packages_keep_their_compression_parameters(probe, shared):
    """Before iOS 18 those are attributes, not inputs."""
    text = probe("graph")(shared / "data" / "silero-vad" / "unified_int8.mlpackage").stdout
    lines = [line for line in text.splitlines() if "constexpr_affine_dequantize(" in line]
    assert lines
    assert all(f"{name}=" in line for line in lines for name in ("axis", "quantized_data", "scale", "zero_point"))


class Step:
    """Parts of the tiny package's default function."""

    def __init__(self, spec):
        self.spec = spec
        self.described = next(function for function in spec.description.functions if function.name == "step")
        self.rows = self.described.input[0].type.multiArrayType
        self.function = spec.mlProgram.functions["step"]
        self.operations = self.function.block_specializations["CoreML8"].operations
        self.linear = next(op for op in self.operations if op.type == "linear")
        self.result = self.linear.outputs[0].type
        self.bias = self.constant(self.linear.inputs["bias"])
        self.axes = self.constant(next(op for op in self.operations if op.type == "reduce_sum").inputs["axes"])
        self.weight = self.operations[0].inputs["data"].arguments[0].value

    def constant(self, argument):
        name = argument.arguments[0].name
        return next(op for op in self.operations if op.outputs and op.outputs[0].name == name).attributes["val"]


def resize(value_type, axis, size):
    value_type.tensorType.dimensions[axis].constant.size = size


EDITS = {
    "unknown operation": (lambda s: setattr(s.linear, "type", "juggle"), ["juggle", "projected"]),
    "missing argument": (lambda s: s.linear.inputs.pop("weight"), ["projected", "weight"]),
    "use before definition": (lambda s: s.operations.reverse(), ["not defined"]),
    "second definition": (lambda s: setattr(s.linear.outputs[0], "name", "rows"), ["rows is defined twice"]),
    "short bytes": (lambda s: resize(s.bias.type, 0, 5), ["const", "takes 10 bytes, but 8"]),
    "short numbers": (lambda s: resize(s.axes.type, 0, 2**30), ["const", "1073741824 elements, but 1"]),
    "short blob": (lambda s: resize(s.weight.type, 0, 6), ["weight.bin", "takes 24 bytes"]),
    "overflowing size": (lambda s: resize(s.weight.type, 0, 2**61), ["too large"]),
    "negative size": (lambda s: resize(s.result, 1, 2**64 - 4), ["linear", "negative"]),
    "offset past the end": (lambda s: setattr(s.weight.blobFileValue, "offset", 2**40), ["weight.bin", "cut off"]),
    "wrong rank": (lambda s: setattr(s.result.tensorType, "rank", 3), ["linear", "rank 3"]),
    "fp8": (lambda s: setattr(s.result.tensorType, "dataType", 40), ["linear", "not supported"]),
    "list": (lambda s: s.result.listType.type.listType.SetInParent(), ["linear", "nested lists are not supported"]),
    "nested block": (lambda s: s.linear.blocks.add(), ["linear", "nested blocks"]),
    "image": (lambda s: s.described.input[0].type.imageType.SetInParent(), ["input rows", "colour space number 0"]),
    "other type": (lambda s: setattr(s.rows, "dataType", s.rows.INT32), ["input rows", "described as int32"]),
    "wider range": (lambda s: setattr(s.rows.shapeRange.sizeRanges[1], "upperBound", 9), ["rows", "to [16, 9]"]),
    "default out of range": (lambda s: s.rows.shape.__setitem__(0, 17), ["input rows", "default shape"]),
    "undescribed state": (lambda s: s.described.state.pop(), ["state total", "description"]),
    "missing function": (lambda s: s.spec.mlProgram.functions.pop("shift"), ["function shift", "lacks it"]),
    "neural network": (lambda s: s.spec.neuralNetwork.SetInParent(), ["NeuralNetwork", "only ML Programs"]),
}


@pytest.mark.parametrize("name", EDITS)
def test_fault_is_named(pippin, tmp_path, name):
    edit, causes = EDITS[name]
    package = shutil.copytree(TINY, tmp_path / "faulty.mlpackage")
    models.edit_spec(package, lambda spec: edit(Step(spec)))
    message = pippin.fails("inspect", package)
    for text in ["faulty.mlpackage", *causes]:
        assert text in message
