"""Writes GGUF files for llama.cpp: random weights at a shape, or a SmolLM2 checkpoint with its tokenizer."""

import json
import math
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from shapes import Shape

CONTEXT = 32768
RANDOM_VALUES = 1 << 22  # Repeated to fill a matrix: speed does not depend on the values.


def tensors(shape: Shape) -> Iterator[tuple[str, str, tuple[int, ...]]]:
    """The name in a GGUF file, the name in a checkpoint, and the dimensions."""
    hidden, queries, keys = shape.hidden, shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    layer: list[tuple[str, str, tuple[int, ...]]] = [
        ("attn_norm", "input_layernorm", (hidden,)),
        ("attn_q", "self_attn.q_proj", (queries, hidden)),
        ("attn_k", "self_attn.k_proj", (keys, hidden)),
        ("attn_v", "self_attn.v_proj", (keys, hidden)),
        ("attn_output", "self_attn.o_proj", (hidden, queries)),
        ("ffn_norm", "post_attention_layernorm", (hidden,)),
        ("ffn_gate", "mlp.gate_proj", (shape.mlp, hidden)),
        ("ffn_up", "mlp.up_proj", (shape.mlp, hidden)),
        ("ffn_down", "mlp.down_proj", (hidden, shape.mlp)),
    ]
    if shape.architecture == "qwen3":
        layer += [(f"attn_{part}_norm", f"self_attn.{part}_norm", (shape.head_size,)) for part in "qk"]
    yield "token_embd.weight", "model.embed_tokens.weight", (shape.vocabulary, hidden)
    for index in range(shape.layers):
        for name, source, dims in layer:
            yield f"blk.{index}.{name}.weight", f"model.layers.{index}.{source}.weight", dims
    yield "output_norm.weight", "model.norm.weight", (hidden,)


def begin(path: Path, shape: Shape, kind: str = "F16") -> Any:
    writer = gguf.GGUFWriter(path, shape.architecture)
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{kind}"])
    writer.add_vocab_size(shape.vocabulary)
    writer.add_context_length(CONTEXT)
    writer.add_block_count(shape.layers)
    writer.add_embedding_length(shape.hidden)
    writer.add_feed_forward_length(shape.mlp)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_size)
    writer.add_value_length(shape.head_size)
    writer.add_rope_dimension_count(shape.head_size)
    writer.add_rope_freq_base(shape.rope_theta)
    return writer


def byte_shape(dims: tuple[int, ...], kind: str) -> tuple[int, ...]:
    return tuple(gguf.quant_shape_to_byte_shape(dims, gguf.GGMLQuantizationType[kind]))


def finish(writer: Any, shape: Shape, arrays: Iterator[NDArray[Any]], kind: str = "F16") -> None:
    """Holds one tensor in memory at a time. Matrices come as the bytes of `kind`, and gains as fp32."""
    for name, _, dims in tensors(shape):
        stored = kind if len(dims) == 2 else "F32"
        size = byte_shape(dims, stored)
        writer.add_tensor_info(name, size, np.dtype("u1"), math.prod(size), gguf.GGMLQuantizationType[stored])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for array in arrays:
        writer.write_tensor_data(array)
        os.fsync(writer.fout[0].fileno())  # Or the system would still be writing while the engines are timed.
    writer.close()


def write_random(path: Path, shape: Shape, kind: str) -> None:
    """Directly as F16, Q8_0 or Q4_0, so no larger file is made on the way."""
    values = np.random.default_rng(0).normal(0, 0.02, RANDOM_VALUES).astype(np.float32)
    blocks = gguf.quantize(values, gguf.GGMLQuantizationType[kind]).view(np.uint8)
    writer = begin(path, shape, kind)
    writer.add_tokenizer_model("no_vocab")
    arrays = (
        np.resize(blocks, byte_shape(dims, kind)) if len(dims) == 2 else np.ones(dims, np.float32)
        for *_, dims in tensors(shape)
    )
    finish(writer, shape, arrays, kind)


def add_tokenizer(writer: Any, checkpoint: Path) -> None:
    tokenizer = json.loads((checkpoint / "tokenizer.json").read_text())
    settings = json.loads((checkpoint / "tokenizer_config.json").read_text())
    ids = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(ids[settings["bos_token"]])
    writer.add_eos_token_id(ids[settings["eos_token"]])
    writer.add_add_bos_token(False)
    writer.add_chat_template(settings["chat_template"])


def checkpoint_arrays(shape: Shape, path: Path, kind: str) -> Iterator[NDArray[Any]]:
    with path.open("rb") as file:
        (size,) = struct.unpack("<Q", file.read(8))
        header = json.loads(file.read(size))
    for name, source, dims in tensors(shape):
        entry = header[source]
        if entry["dtype"] != "BF16" or tuple(entry["shape"]) != dims:
            raise ValueError(f"{path}: {source} is not a bf16 tensor of shape {dims}")
        halves = np.memmap(path, np.uint16, "r", 8 + size + entry["data_offsets"][0], dims)
        array = (np.array(halves, np.uint32) << 16).view(np.float32)
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            # llama.cpp rotates neighbours, where transformers pairs the two halves of a head.
            array = array.reshape(-1, 2, shape.head_size // 2, shape.hidden).swapaxes(1, 2).reshape(dims)
        yield gguf.quantize(array, gguf.GGMLQuantizationType[kind]) if len(dims) == 2 else array


def write_smollm(path: Path, shape: Shape, checkpoint: Path, kind: str = "F16") -> None:
    writer = begin(path, shape, kind)
    add_tokenizer(writer, checkpoint)
    finish(writer, shape, checkpoint_arrays(shape, checkpoint / "model.safetensors", kind), kind)


def decode_smollm(path: Path, shape: Shape, output: Path) -> int:
    """Writes a GGUF file's weights as a checkpoint's, in fp16, and returns the bytes that they had."""
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    header, start = {}, 0
    for _, name, dims in tensors(shape):
        header[name] = {"dtype": "F16", "shape": dims, "data_offsets": [start, start := start + 2 * math.prod(dims)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with output.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for name, _, _ in tensors(shape):
            array = gguf.dequantize(stored[name].data, stored[name].tensor_type)
            if name.endswith(("attn_q.weight", "attn_k.weight")):
                array = array.reshape(-1, shape.head_size // 2, 2, shape.hidden).swapaxes(1, 2)
            file.write(array.astype("<f2").tobytes())
    return sum(int(tensor.n_bytes) for tensor in stored.values())
