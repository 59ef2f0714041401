"""Writes a package as a compiled folder. Apple's compiler runs only on a Mac, so this imitates its output, to reach
the parts of the grammar that the real folders at hand lack: states, several functions, blocks, narrow integers."""

import json
import shutil
import struct

import numpy as np

NARROW = {"int4": 4, "uint1": 1, "uint2": 2, "uint3": 3, "uint4": 4, "uint6": 6}
NUMPY = {"fp16": "f2", "fp32": "f4", "fp64": "f8"}


def dtype_name(tensor):
    from coremltools.proto import MIL_pb2

    return MIL_pb2.DataType.Name(tensor.dataType).lower().replace("float", "fp")


def type_text(type):
    kind = type.WhichOneof("type")
    if kind == "stateType":
        return f"state<{type_text(type.stateType.wrappedType)}>"
    if kind == "listType":
        return f"list<{type_text(type.listType.type)}, ?>"
    if kind == "dictionaryType":
        return f"dict<{type_text(type.dictionaryType.keyType)}, {type_text(type.dictionaryType.valueType)}>"
    sizes = [str(each.constant.size) if each.HasField("constant") else "?" for each in type.tensorType.dimensions]
    return f"tensor<{dtype_name(type.tensorType)}, [{', '.join(sizes)}]>" if sizes else dtype_name(type.tensorType)


def literal(value):
    if value.immediateValue.HasField("list"):
        return f"[{', '.join(map(literal, value.immediateValue.list.values))}]"
    name, shape = dtype_name(value.type.tensorType), [each.constant.size for each in value.type.tensorType.dimensions]
    tensor = value.immediateValue.tensor
    items = getattr(tensor, tensor.WhichOneof("value")).values
    if name in NARROW:
        bits = np.unpackbits(np.frombuffer(items, np.uint8), bitorder="little")[: int(np.prod(shape)) * NARROW[name]]
        items = bits.reshape(-1, NARROW[name]) @ (1 << np.arange(NARROW[name]))
        items = ((items ^ 8) - 8 if name == "int4" else items).tolist()
    elif isinstance(items, bytes):
        items = np.frombuffer(items, NUMPY.get(name, name)).tolist()
    words = [item.hex() if isinstance(item, float) else json.dumps(item, ensure_ascii=False) for item in items]

    def nested(part):
        return f"[{', '.join(map(nested, part))}]" if isinstance(part, list) else part

    return nested(np.array(words, object).reshape(shape).tolist())


def value_text(value):
    if not value.HasField("blobFileValue"):
        return f"{type_text(value.type)}({literal(value)})"
    blob = value.blobFileValue
    return f'{type_text(value.type)}(BLOBFILE(path = string("{blob.fileName}"), offset = uint64({blob.offset})))'


def declarations(named):
    return ", ".join(f"{type_text(each.type)} {each.name}" for each in named)


def statement(op):
    def argument(bindings):
        texts = [each.name or value_text(each.value) for each in bindings.arguments]
        return texts[0] if len(texts) == 1 else f"({', '.join(texts)})"

    arguments = ", ".join(f"{key} = {argument(op.inputs[key])}" for key in sorted(op.inputs))
    attributes = ", ".join(f"{key} = {value_text(op.attributes[key])}" for key in sorted(op.attributes))
    blocks = "".join(f" ({declarations(block.inputs)})" * bool(block.inputs) + block_text(block) for block in op.blocks)
    return f"{declarations(op.outputs)} = " * bool(op.outputs) + f"{op.type}({arguments})[{attributes}]{blocks};\n"


def block_text(block):
    return f" {{\n{''.join(map(statement, block.operations))}}} -> ({', '.join(block.outputs)})"


def write(package, folder):
    from coremltools.proto import Model_pb2

    source = package / "Data" / "com.apple.CoreML"
    model = Model_pb2.Model.FromString((source / "model.mlmodel").read_bytes())
    folder.mkdir()
    if (source / "weights").exists():
        shutil.copytree(source / "weights", folder / "weights")
    description, version = model.description.SerializeToString(), model.specificationVersion
    header = struct.pack("<II20xQ7sI28xQ", 502, version, 7, b"generic", version, len(description))
    (folder / "coremldata.bin").write_bytes(header + description + struct.pack("<QQ", 502, 0))
    text = 'program(1.3)\n[buildInfo = dict<string, string>({{"note", "a bracket in a string: ]"}})]\n{\n'
    for name, function in sorted(model.mlProgram.functions.items()):
        text += f"func {name}<ios{int(function.opset[-1]) + 10}>({declarations(function.inputs)})"
        text += block_text(function.block_specializations[function.opset]) + ";\n"
    (folder / "model.mil").write_text(text + "}")
    return folder
