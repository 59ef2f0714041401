"""BF16 checkpoints with random weights, quick to write even at the shapes of published models."""

import json
import math
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from support import tensor_shapes

POOL_SIZE = 1 << 24  # Weights are runs from one pool of normal numbers, which is far quicker than drawing them all.
RUN = 1 << 20

CONFIGS: dict[str, dict[str, Any]] = {
    "dolphin": {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": 128258,
        "num_hidden_layers": 28,
        "hidden_size": 3072,
        "intermediate_size": 8192,
        "num_attention_heads": 24,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "max_position_embeddings": 131072,
        "rms_norm_eps": 1e-5,
        "rope_theta": 500000.0,
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 32.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        },
        "tie_word_embeddings": True,
        "eos_token_id": [128256, 128001, 128008, 128009],
    },
    "kai": {
        "architectures": ["Qwen3ForCausalLM"],
        "model_type": "qwen3",
        "vocab_size": 151936,
        "num_hidden_layers": 28,
        "hidden_size": 1024,
        "intermediate_size": 3072,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "max_position_embeddings": 40960,
        "rms_norm_eps": 1e-6,
        "rope_theta": 1000000.0,
        "tie_word_embeddings": True,
        "eos_token_id": 151645,
    },
}


def to_bf16(values: NDArray[Any]) -> NDArray[np.uint16]:
    return ((values.astype(np.float32).view(np.uint32) + 0x8000) >> 16).astype(np.uint16)


def safetensors_header(shapes: tensor_shapes.Shapes) -> bytes:
    entries: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, shape in shapes.items():
        begin, end = end, end + 2 * math.prod(shape)
        entries[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [begin, end]}
    text = json.dumps(entries).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text


def write_checkpoint(folder: Path, config: dict[str, Any], shapes: tensor_shapes.Shapes | None = None) -> None:
    random = np.random.default_rng(0)
    pool = to_bf16(random.standard_normal(POOL_SIZE, np.float32) * 0.02)
    shapes = shapes or tensor_shapes.language_model(config)
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / "model.safetensors.partial"
    with partial.open("wb") as file:
        file.write(safetensors_header(shapes))
        for shape in shapes.values():
            if len(shape) == 1:
                file.write(to_bf16(random.uniform(0.8, 1.2, shape)).data)
                continue
            for left in range(math.prod(shape), 0, -RUN):
                start = int(random.integers(POOL_SIZE - RUN))
                file.write(pool[start : start + min(left, RUN)].data)
    partial.replace(folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({**config, "hidden_act": "silu", "dtype": "bfloat16"}, indent=2))
