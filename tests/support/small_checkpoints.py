"""The smallest checkpoints of each kind that still quantise and fuse, with seeded random weights. Needs no torch."""

import hashlib
import json

import numpy as np
from safetensors.numpy import save_file

from support import tensor_shapes
from support.tensor_shapes import under as under

HIDDEN, HEAD, VOCABULARY = 32, 16, 264
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
MERGES = [("t", "h"), ("th", "e"), ("Ġ", "the"), ("i", "n")]
TEMPLATE = (
    "{% for m in messages %}\n<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}\n"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CONFIG = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "hidden_act": "silu",
    "num_hidden_layers": 1,
    "hidden_size": HIDDEN,
    "intermediate_size": HIDDEN,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": HEAD,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 32768,
    "rms_norm_eps": 1e-6,
    "rope_theta": 10000.0,
    "tie_word_embeddings": True,
}
LAYER, ENDS = tensor_shapes.layer(CONFIG), tensor_shapes.ends(CONFIG)


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def write_weights(path, shapes, dtype=np.float16, hidden=HIDDEN):
    random = np.random.default_rng(1)

    def values(shape):
        return random.uniform(0.6, 1.4, shape) if len(shape) == 1 else random.normal(0, 2 / np.sqrt(hidden), shape)

    save_file({name: values(shape).astype(dtype) for name, shape in shapes.items()}, path)


def write_tokenizer(folder):
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    stand_ins = iter(range(256, 512))
    tokens = [chr(byte if byte in printable else next(stand_ins)) for byte in range(256)] + list(map("".join, MERGES))
    flags = {"special": True, "normalized": False, "single_word": False, "lstrip": False, "rstrip": False}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    tokenizer = {
        "added_tokens": [{"id": len(tokens) + i, "content": text, **flags} for i, text in enumerate(SPECIAL_TOKENS)],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": {token: i for i, token in enumerate(tokens)}, "merges": MERGES},
    }
    write_json(folder / "tokenizer.json", tokenizer)
    write_json(folder / "tokenizer_config.json", {"eos_token": "<|im_end|>", "chat_template": TEMPLATE})


def write_language_model(folder, config):
    write_json(folder / "config.json", config)
    write_weights(folder / "model.safetensors", tensor_shapes.language_model(config), hidden=config["hidden_size"])
    write_tokenizer(folder)
    return folder


def language_model(folder, layers=1, **changes):
    return write_language_model(folder, CONFIG | {"num_hidden_layers": layers} | changes)


def hybrid(folder, **changes):
    config = CONFIG | {"architectures": ["Qwen3_5ForCausalLM"], "model_type": "qwen3_5_text", "num_hidden_layers": 2}
    config |= {"layer_types": ["linear_attention", "full_attention"], "partial_rotary_factor": 0.5}
    config |= {"linear_num_key_heads": 1, "linear_num_value_heads": 2, "linear_conv_kernel_dim": 4}
    return write_language_model(folder, config | {"linear_key_head_dim": HEAD, "linear_value_head_dim": HEAD} | changes)


def drafter(folder):
    config = CONFIG | {"architectures": ["DFlashDraftModel"], "num_target_layers": 1}
    config |= {"dflash_config": {"block_size": 4, "mask_token_id": VOCABULARY - 1, "target_layer_ids": [0]}}
    write_json(folder / "config.json", config)
    write_weights(folder / "model.safetensors", tensor_shapes.drafter(config))
    return folder


def decision_model(folder, **changes):
    config = CONFIG | changes
    hidden = config["hidden_size"]
    write_json(folder / "backbone/config.json", config)
    write_weights(folder / "backbone/model.safetensors", tensor_shapes.language_model(config), hidden=hidden)
    head = {f"{name}_norm.{part}": (hidden,) for name in ("candidate", "query") for part in ("weight", "bias")}
    head |= {f"{name}.weight": (8, hidden) for name in ("key", "query", "candidate_mlp", "query_mlp")}
    path = folder / "decision_head.safetensors"
    write_weights(path, head | {"candidate_mlp.bias": (8,), "scalar.weight": (1, 8)}, np.float32, hidden)
    hashes = {path.name: hashlib.sha256(path.read_bytes()).hexdigest()}
    write_json(folder / "MODEL_MANIFEST.json", {"files_sha256": hashes})
    write_json(folder / "config.json", {"model_name": "small"})
    architecture = "qwen3-text-endpoints-global-query-shared-bilinear-mlp"
    write_json(folder / "decision_config.json", {"architecture": architecture, "head_dim": 8})
    write_tokenizer(folder)
    return folder
