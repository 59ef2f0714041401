"""The smallest checkpoints of each kind that still quantise and fuse, with seeded random weights. Needs no torch."""

import hashlib
import json

import numpy as np
from safetensors.numpy import save_file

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
MLP = {f"mlp.{name}_proj.weight": (HIDDEN, HIDDEN) for name in ("gate", "up", "down")}
NORMS = {"input_layernorm.weight": (HIDDEN,), "post_attention_layernorm.weight": (HIDDEN,)}
ATTENTION = {f"self_attn.{name}_proj.weight": (HIDDEN if name in "qo" else HEAD, HIDDEN) for name in "qkvo"}
ATTENTION |= {f"self_attn.{name}_norm.weight": (HEAD,) for name in "qk"}
LAYER = NORMS | ATTENTION | MLP
ENDS = {"model.embed_tokens.weight": (VOCABULARY, HIDDEN), "model.norm.weight": (HIDDEN,)}


def under(prefix, shapes):
    return {prefix + name: shape for name, shape in shapes.items()}


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def write_weights(path, shapes, dtype=np.float16):
    random = np.random.default_rng(1)

    def values(shape):
        return random.uniform(0.6, 1.4, shape) if len(shape) == 1 else random.normal(0, 2 / np.sqrt(HIDDEN), shape)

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


def language_model(folder, layers=1):
    write_json(folder / "config.json", CONFIG | {"num_hidden_layers": layers})
    shapes = dict(ENDS)
    for layer in range(layers):
        shapes |= under(f"model.layers.{layer}.", LAYER)
    write_weights(folder / "model.safetensors", shapes)
    write_tokenizer(folder)
    return folder


def hybrid(folder):
    config = CONFIG | {"architectures": ["Qwen3_5ForCausalLM"], "model_type": "qwen3_5_text", "num_hidden_layers": 2}
    config |= {"layer_types": ["linear_attention", "full_attention"], "partial_rotary_factor": 0.5}
    config |= {"linear_num_key_heads": 1, "linear_num_value_heads": 2, "linear_conv_kernel_dim": 4}
    write_json(folder / "config.json", config | {"linear_key_head_dim": HEAD, "linear_value_head_dim": HEAD})
    mixer = {"A_log": (2,), "dt_bias": (2,), "conv1d.weight": (4 * HEAD, 1, 4), "norm.weight": (HEAD,)}
    rows = {"in_proj_a": 2, "in_proj_b": 2, "in_proj_qkv": 4 * HEAD, "in_proj_z": HIDDEN, "out_proj": HIDDEN}
    mixer |= {f"{name}.weight": (count, HIDDEN) for name, count in rows.items()}
    shapes = ENDS | under("model.layers.0.", NORMS | MLP | under("linear_attn.", mixer))
    shapes |= under("model.layers.1.", LAYER | {"self_attn.q_proj.weight": (2 * HIDDEN, HIDDEN)})
    write_weights(folder / "model.safetensors", shapes)
    write_tokenizer(folder)
    return folder


def drafter(folder):
    config = CONFIG | {"architectures": ["DFlashDraftModel"], "num_target_layers": 1}
    settings = {"block_size": 4, "mask_token_id": VOCABULARY - 1, "target_layer_ids": [0]}
    write_json(folder / "config.json", config | {"dflash_config": settings})
    shapes = {"fc.weight": (HIDDEN, HIDDEN), "hidden_norm.weight": (HIDDEN,), "norm.weight": (HIDDEN,)}
    write_weights(folder / "model.safetensors", shapes | under("layers.0.", LAYER))
    return folder


def decision_model(folder):
    write_json(folder / "backbone/config.json", CONFIG)
    write_weights(folder / "backbone/model.safetensors", ENDS | under("model.layers.0.", LAYER))
    head = {f"{name}_norm.{part}": (HIDDEN,) for name in ("candidate", "query") for part in ("weight", "bias")}
    head |= {f"{name}.weight": (8, HIDDEN) for name in ("key", "query", "candidate_mlp", "query_mlp")}
    path = folder / "decision_head.safetensors"
    write_weights(path, head | {"candidate_mlp.bias": (8,), "scalar.weight": (1, 8)}, np.float32)
    hashes = {path.name: hashlib.sha256(path.read_bytes()).hexdigest()}
    write_json(folder / "MODEL_MANIFEST.json", {"files_sha256": hashes})
    write_json(folder / "config.json", {"model_name": "small"})
    architecture = "qwen3-text-endpoints-global-query-shared-bilinear-mlp"
    write_json(folder / "decision_config.json", {"architecture": architecture, "head_dim": 8})
    write_tokenizer(folder)
    return folder
