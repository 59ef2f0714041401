"""Writes BF16 checkpoints with random weights at the shapes of published models, for measuring speed and memory.

python bench/random_models.py FOLDER [dolphin] [kai]
"""

import argparse
import json
import math
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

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


def tensor_shapes(config: dict[str, Any]) -> dict[str, list[int]]:
    hidden, mlp, head = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    layer = {
        "input_layernorm": [hidden],
        "self_attn.q_proj": [queries, hidden],
        "self_attn.k_proj": [keys, hidden],
        "self_attn.v_proj": [keys, hidden],
        "self_attn.o_proj": [hidden, queries],
        "post_attention_layernorm": [hidden],
        "mlp.gate_proj": [mlp, hidden],
        "mlp.up_proj": [mlp, hidden],
        "mlp.down_proj": [hidden, mlp],
    }
    if config["model_type"] == "qwen3":
        layer |= {"self_attn.q_norm": [head], "self_attn.k_norm": [head]}
    shapes = {"model.embed_tokens.weight": [config["vocab_size"], hidden], "model.norm.weight": [hidden]}
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{index}.{name}.weight": shape for name, shape in layer.items()}
    return shapes


def to_bf16(values: NDArray[Any]) -> NDArray[np.uint16]:
    return ((values.astype(np.float32).view(np.uint32) + 0x8000) >> 16).astype(np.uint16)


def safetensors_header(shapes: dict[str, list[int]]) -> bytes:
    entries: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, shape in shapes.items():
        begin, end = end, end + 2 * math.prod(shape)
        entries[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [begin, end]}
    text = json.dumps(entries).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text


def write_checkpoint(folder: Path, config: dict[str, Any], shapes: dict[str, list[int]] | None = None) -> None:
    random = np.random.default_rng(0)
    pool = to_bf16(random.standard_normal(POOL_SIZE, np.float32) * 0.02)
    shapes = shapes or tensor_shapes(config)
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets a subfolder for each model")
    parser.add_argument("names", nargs="*", metavar="name", help=f"of {', '.join(CONFIGS)} (default: all)")
    args = parser.parse_args()
    if unknown := set(args.names) - set(CONFIGS):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    for name in args.names or CONFIGS:
        write_checkpoint(args.folder / name, CONFIGS[name])
        print(args.folder / name)


if __name__ == "__main__":
    main()
