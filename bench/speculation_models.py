"""Random DFlash drafters, and the shapes of Qwen3.5-9B and its drafter."""

from pathlib import Path
from typing import Any

from processes import note
from support import tensor_shapes
from support.random_checkpoints import write_checkpoint

Json = dict[str, Any]
BLOCK = 8

QWEN_9B: Json = {
    "architectures": ["Qwen3_5ForCausalLM"],
    "model_type": "qwen3_5_text",
    "vocab_size": 248320,
    "num_hidden_layers": 32,
    "layer_types": (["linear_attention"] * 3 + ["full_attention"]) * 8,
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_conv_kernel_dim": 4,
    "max_position_embeddings": 262144,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25},
    "tie_word_embeddings": False,
}
DRAFTER_9B: Json = {
    "intermediate_size": 12288,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "layer_types": ["sliding_attention"] * 5 + ["full_attention"],
}
TAPS_9B = [1, 5, 9, 13, 17, 21, 25, 29]
SMALL_DRAFTER: Json = {
    "intermediate_size": 1024,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "layer_types": ["sliding_attention", "full_attention"],
}
TINY: Json = {"vocab_size": 512, "hidden_size": 64, "intermediate_size": 64, "head_dim": 32}
TINY |= {"linear_key_head_dim": 16, "linear_value_head_dim": 16}


def drafter_config(target: Json, sizes: Json, taps: list[int]) -> Json:
    hidden = target["hidden_size"]
    return sizes | {
        "architectures": ["DFlashDraftModel"],
        "model_type": "qwen3",
        "vocab_size": target["vocab_size"],
        "hidden_size": hidden,
        "num_hidden_layers": len(sizes["layer_types"]),
        "num_target_layers": target["num_hidden_layers"],
        "sliding_window": 4096,
        "rope_theta": 1e7,
        "dflash_config": {"block_size": BLOCK, "mask_token_id": target["vocab_size"] - 1, "target_layer_ids": taps},
    }


def random_drafter(folder: Path, target: Json, sizes: Json, taps: list[int]) -> Path:
    config = drafter_config(target, sizes, taps)
    if not (folder / "config.json").exists():
        note(f"Making {folder}")
        write_checkpoint(folder, config, tensor_shapes.drafter(config))
    return folder
