"""`pippin validate` on packages that coremltools wrote, each edited to break one rule; and `--math fp16`."""

import shutil

import numpy as np
import pytest
from coremltools.proto import MIL_pb2 as mil
from coremltools.proto.FeatureTypes_pb2 import ArrayFeatureType
from safetensors.numpy import save_file

from support import DATA, ROOT, models
from support.validation import RUN_CHECKS, validate

TINY = DATA / "tiny.mlpackage"


def block(spec, name="step"):
    function = spec.mlProgram.functions[name]
    return function.block_specializations[function.opset]


def first(spec, kind, name="step"):
    return next(op for op in block(spec, name).operations if op.type == kind)


def described(spec, name="step"):
    return next(function for function in spec.description.functions if function.name == name)


def set_type(value_type, dtype, shape):
    tensor = value_type.tensorType
    tensor.Clear()
    tensor.dataType, tensor.rank = dtype, len(shape)
    for size in shape:
        dimension = tensor.dimensions.add()
        dimension.unknown.SetInParent() if size is None else setattr(dimension.constant, "size", size)


def constant(dtype, shape, field, values):
    value = mil.Value()
    set_type(value.type, dtype, shape)
    stored = getattr(value.immediateValue.tensor, field)
    setattr(stored, "values", values) if field == "bytes" else stored.values.extend(values)
    return value


def operation(kind, name, dtype, shape, **arguments):
    op = mil.Operation(type=kind)
    set_type(op.outputs.add(name=name).type, dtype, shape)
    for key, given in arguments.items():
        op.inputs[key].arguments.add(**{"name" if isinstance(given, str) else "value": given})
    return op


def add(spec, *ops, function="step"):
    block(spec, function).operations.extend(ops)


def set_opset(spec, name, opset):
    function = spec.mlProgram.functions[name]
    function.block_specializations[opset].CopyFrom(block(spec, name))
    del function.block_specializations[function.opset]
    function.opset = opset


def add_enumerated(spec, function, sizes):
    set_type(spec.mlProgram.functions[function].inputs.add(name="extra").type, mil.FLOAT32, [None])
    array = described(spec, function).input.add(name="extra").type.multiArrayType
    array.dataType = ArrayFeatureType.FLOAT32
    array.shape.append(sizes[0])
    for size in sizes:
        array.enumeratedShapes.shapes.add(shape=[size])


def rank_six(spec):
    axes = constant(mil.INT32, [4], "ints", [0, 1, 2, 3])
    add(spec, operation("expand_dims", "deep", mil.FLOAT16, [1, 1, 1, 1, None, 8], x="rows", axes=axes))


def computed_constant(spec):
    computed = operation("identity", "computed", mil.INT32, [], x=constant(mil.INT32, [], "ints", [-1]))
    add(spec, computed, operation("softmax", "soft", mil.FLOAT16, [None, 8], x="rows", axis="computed"))


def named(name):
    return lambda spec: add(spec, operation("identity", name, mil.FLOAT16, [None, 8], x="rows"))


def fp32_state(spec):
    set_type(spec.mlProgram.functions["step"].inputs.add(name="wide").type.stateType.wrappedType, mil.FLOAT32, [2])
    array = described(spec).state.add(name="wide").type.stateType.arrayType
    array.dataType = ArrayFeatureType.FLOAT32
    array.shape.append(2)


def int8_input(spec):
    set_type(spec.mlProgram.functions["step"].inputs.add(name="small").type, mil.INT8, [2])
    array = described(spec).input.add(name="small").type.multiArrayType
    array.dataType = ArrayFeatureType.INT8
    array.shape.append(2)


def ranged_state(spec):
    for upper in (2, 4):
        described(spec).state[0].type.stateType.arrayType.shapeRange.sizeRanges.add(lowerBound=1, upperBound=upper)


def returns_written_value(spec):
    name = first(spec, "write_state").inputs["data"].arguments[0].name
    block(spec).outputs.append(name)
    described(spec).output.add(name=name).type.multiArrayType.dataType = ArrayFeatureType.FLOAT16


def dequantizes_after_lookup(spec):
    indices, lut = constant(mil.UINT1, [2, 4], "bytes", b"\x55"), constant(mil.INT8, [1, 1, 2, 1], "bytes", b"\x01\x02")
    scale = constant(mil.FLOAT32, [1, 1], "floats", [0.5])
    add(
        spec,
        operation("constexpr_lut_to_dense", "looked_up", mil.INT8, [2, 4], indices=indices, lut=lut),
        operation("constexpr_blockwise_shift_scale", "scaled", mil.FLOAT32, [2, 4], data="looked_up", scale=scale),
    )


def infinite_scale(spec):
    scale = constant(mil.FLOAT16, [4, 1], "bytes", np.full(4, np.inf, np.float16).tobytes())
    first(spec, "constexpr_blockwise_shift_scale").inputs["scale"].arguments[0].value.CopyFrom(scale)


def two_enumerated_before_ios18(spec):
    add_enumerated(spec, "shift", [1, 2, 3])
    set_opset(spec, "shift", "CoreML7")


def rows(spec):
    return described(spec).input[0].type.multiArrayType


def version(number):
    return lambda spec: setattr(spec, "specificationVersion", number)


def optional(kind):
    return lambda spec: setattr(getattr(described(spec), kind)[0].type, "isOptional", True)


BREAKAGES = [
    (rank_six, "rules", "deep has rank 6"),
    (computed_constant, "rules", "axis of softmax 'soft' must be a constant"),
    (lambda s: set_opset(s, "shift", "CoreML7"), "rules", "different opsets"),
    (lambda s: set_opset(s, "step", "CoreML7"), "rules", "read_state, which needs the opset of iOS 18"),
    (lambda s: first(s, "concat").inputs.pop("interleave"), "rules", "leaves out interleave"),
    (named("a.b"), "rules", "'a.b' is not letters"),
    (named("1st"), "rules", "'1st' is not letters"),
    (named("state"), "rules", "'state' is a keyword"),
    (named("fp16"), "rules", "'fp16' is a keyword"),
    (lambda s: setattr(described(s).input[0], "name", "other"), "package", "rows is not in the model's description"),
    (version(6), "rules", "rows is fp16, which needs specification 7"),
    (int8_input, "rules", "small is int8, which needs specification 10"),
    (lambda s: rows(s).shape.__setitem__(0, 17), "package", "default shape"),
    (
        lambda s: setattr(rows(s).shapeRange.sizeRanges[0], "upperBound", -1),
        "rules",
        "axis 0 of rows has no upper bound",
    ),
    (optional("output"), "rules", "joined is optional"),
    (lambda s: setattr(s.description, "defaultFunctionName", "none"), "package", "default function"),
    (lambda s: add_enumerated(s, "step", [1, 2]), "rules", "rows has ranges and extra enumerated shapes"),
    (lambda s: add_enumerated(s, "shift", [1, 2]), "rules", "different numbers of shapes"),
    (two_enumerated_before_ios18, "rules", "both have enumerated shapes"),
    (version(8), "rules", "state total needs specification 9"),
    (version(8), "specification", "CoreML8, which needs specification 9"),
    (version(11), "specification", "11 is no known specification"),
    (ranged_state, "package", "shape must be fixed"),
    (optional("state"), "rules", "total is optional"),
    (fp32_state, "rules", "wide is fp32, not fp16"),
    (returns_written_value, "rules", "is also written to a state"),
    (dequantizes_after_lookup, "rules", "'scaled' dequantises a palette after the look-up"),
    (infinite_scale, "quantization", "not finite"),
    (lambda s: setattr(first(s, "reduce_sum"), "type", "reduce_magic"), "graph", "reduce_magic"),
    (lambda s: add(s, operation("identity", "odd", mil.FLOAT16, [None, 9], x="rows")), "graph", "'odd'"),
    (
        lambda s: add(s, operation("rms_norm", "own", mil.FLOAT16, [None, 8], x="rows")),
        "package",
        "no Core ML operation",
    ),
]


@pytest.mark.parametrize(("edit", "check", "said"), BREAKAGES, ids=[said for _, _, said in BREAKAGES])
def test_a_broken_rule_is_named(pippin, tmp_path, edit, check, said):
    models.edit_spec(shutil.copytree(TINY, tmp_path / "m.mlpackage"), edit)
    assert said in validate(pippin, tmp_path).failed[check]


def test_the_table_of_signatures_is_coremltools():
    import re

    from coremltools.converters.mil.mil.ops.registry import SSAOpRegistry

    source = (ROOT / "src" / "tasks" / "validate" / "signatures.c").read_text()
    table = re.findall(r'\{"(\w+)",\s+(\d+),\s+"([\w ]*)",\s+"([\w ]*)"\}', re.sub(r'"\s+"', "", source))
    assert len(table) > 90 and table == sorted(table)
    for op, since, constants, written in (row for row in table if row[0] != "write_state"):
        versions = {int(target) + 9: kind.input_spec.input_types for target, kind in SSAOpRegistry.core_ops[op].items()}
        assert int(since) == max(15, min(versions))
        newest = versions[max(versions)]
        assert all(newest[name].const for name in constants.split()), op
        assert all(newest[name].optional for name in written.split()), op


@pytest.fixture
def llama(cached, tmp_path):
    return shutil.copytree(models.package(cached, "llama-int4").parent, tmp_path / "llama") / "model.mlpackage"


def test_ranges_must_fit_the_caches(pippin, llama):
    def widen(spec):
        mask = next(feature for feature in spec.description.input if feature.name == "causalMask")
        mask.type.multiArrayType.shapeRange.sizeRanges[3].upperBound = 4096

    models.edit_spec(llama, widen)
    (llama.parent / "config.json").write_text('{"num_hidden_layers": 28}')
    failed = validate(pippin, llama, "--skip", ",".join(RUN_CHECKS)).failed["interface"]
    assert "reaches position 4096, but keyCache has 2048 slots" in failed
    assert "keyCache has 2 where config.json has num_hidden_layers 28" in failed


def test_positions_that_ignore_the_cache_are_found(pippin, llama):
    def count_from_zero(spec):
        operations = block(spec, "main").operations
        positions = first(spec, "range_1d", "main")
        start, end = (positions.inputs[key].arguments[0].name for key in ("start", "end"))
        operations.insert(list(operations).index(positions), operation("sub", "count", mil.INT32, [], x=end, y=start))
        positions = first(spec, "range_1d", "main")
        positions.inputs["start"].arguments[0].value.CopyFrom(constant(mil.INT32, [], "ints", [0]))
        positions.inputs["end"].arguments[0].name = "count"

    models.edit_spec(llama, count_from_zero)
    assert set(validate(pippin, llama).failed) == {"cache"}


def set_exponent(package, exponent):
    """Of the last norm's square. Returns that op's name."""
    names = []

    def edit(spec):
        power = [op for op in block(spec, "main").operations if op.type == "pow"][-1]
        power.inputs["y"].arguments[0].value.CopyFrom(
            constant(mil.FLOAT16, [], "bytes", np.float16(exponent).tobytes())
        )
        names.append(power.attributes["name"].immediateValue.tensor.strings.values[0])

    models.edit_spec(package, edit)
    return names[0]


def test_logits_that_are_not_finite(pippin, llama):
    set_exponent(llama, 0.5)
    report = validate(pippin, llama)
    assert "at position 0 is not a number" in report.failed["logits"] and {"cache", "fp16"} <= report.skipped
    assert not validate(pippin, llama, "--skip", "logits")["ok"]


def test_every_command_names_the_first_overflow(pippin, llama, tmp_path):
    inputs = {"inputIds": models.random_tokens(4)[None], "causalMask": np.zeros((1, 1, 4, 4), np.float16)}
    save_file(inputs, tmp_path / "in.safetensors")
    commands = [
        ["run", llama, "Hello there", "--max-new-tokens", 2],
        ["predict", llama, "--input", tmp_path / "in.safetensors", "--output", tmp_path / "out.safetensors"],
        ["bench", llama, "--prompt-tokens", 4, "--new-tokens", 2],
    ]
    for command in commands:
        assert "overflow" not in pippin(*command, "--math", "fp16").stderr
    name = set_exponent(llama, 24)  # Past 65504 from a magnitude of 1.6.
    for command in commands:
        assert f"pow {name} was the first operation to overflow fp16" in pippin.run(*command, "--math", "fp16").stderr
        assert "overflow" not in pippin.run(*command, "--math", "exact").stderr
    assert f"pow {name} is the first operation" in validate(pippin, llama).failed["fp16"]
