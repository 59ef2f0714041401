"""Packages written field by field, of sizes and shapes that no converter would produce."""

import shutil
import struct

from support import DATA

TINY = DATA / "tiny.mlpackage"
BOOL, FP32, INT32, FEATURE_FP32 = 1, 11, 23, 65568


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    value = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(value)) + value


def entry(number, key, value):
    return field(number, field(1, key) + field(2, value))


def tensor(shape, dtype=FP32):
    dimensions = b"".join(field(3, field(1, field(1, size))) for size in shape)
    return field(1, field(1, dtype) + field(2, len(shape)) + dimensions)


def immediate(type, elements):
    """An argument that holds its value."""
    return field(1, field(2, field(2, type) + field(3, field(1, elements))))


def integers(*values):
    return immediate(tensor([len(values)], INT32), field(2, field(1, b"".join(map(varint, values)))))


def floats(*values):
    return immediate(tensor([len(values)]), field(1, field(1, struct.pack(f"<{len(values)}f", *values))))


def stored(file, record=64):
    """An argument whose one float is in a weight file."""
    return field(1, field(2, field(2, tensor([1])) + field(5, field(1, f"@model_path/{file}") + field(2, record))))


def write_weight_file(path, value=1, record=64):
    """What lies before the record is a hole, and takes no disk."""
    with open(path, "wb") as file:
        file.write(struct.pack("<II", 1, 2))
        file.seek(record)
        file.write(struct.pack("<IIQQ", 0xDEADBEEF, 2, 4, record + 64).ljust(64, b"\0") + struct.pack("<f", value))


def named(name):
    return field(1, field(1, name))


def declared(number, name, shape=(1,), dtype=FP32):
    return field(number, field(1, name) + field(2, tensor(shape, dtype)))


def operation(op, result, shape=(1,), blocks=(), dtype=FP32, /, **arguments):
    inputs = b"".join(entry(2, name, value) for name, value in arguments.items())
    return field(
        3, field(1, op) + inputs + declared(3, result, shape, dtype) + b"".join(field(4, block) for block in blocks)
    )


def feature(number, name, shape=(1,), extra=b""):
    array = b"".join(field(1, size) for size in shape) + field(2, FEATURE_FP32) + extra
    return field(number, field(1, name) + field(3, field(5, array)))


def write(folder, operations=None, description=None, shape=(1,), inputs=("x",)):
    """A function from inputs of that shape to y."""
    operations = operation("relu", "y", shape, x=named("x")) if operations is None else operations
    description = feature(1, "x", shape) + feature(10, "y", ()) if description is None else description
    function = b"".join(declared(1, name, shape) for name in inputs) + field(2, "CoreML8")
    function += entry(3, "CoreML8", field(2, "y") + operations)
    package = shutil.copytree(TINY, folder / "raw.mlpackage")
    model = field(1, 9) + field(2, description) + field(502, field(1, 1) + entry(2, "main", function))
    (package / "Data/com.apple.CoreML/model.mlmodel").write_bytes(model)
    return package
