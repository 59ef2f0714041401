"""A tiny random checkpoint of each family, with odd sizes, and transformers' logits for it.

Each has every particular of its family switched on, and TOKENS reach well past its window and its first page.
"""

import copy
import json

import numpy as np

from support import models

REVISION = 2  # Part of the cache's name: raise it when a change here alters what is made.
TOKENS = models.random_tokens(100)
CONTEXT = 128

COMMON = {
    "vocab_size": models.VOCABULARY,
    "hidden_size": 60,
    "intermediate_size": 77,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": CONTEXT,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
SLIDING, FULL = "sliding_attention", "full_attention"
YARN = {"rope_type": "yarn", "rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 32}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 300.0,
    "partial_rotary_factor": 0.6,
    "short_factor": [1.1, 1.5, 2.0],
    "long_factor": [1.7, 3.0, 6.0],
}
GRANITE = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.21,
    "residual_multiplier": 0.4,
    "logits_scaling": 1.7,
    "attention_bias": True,
}
GEMMA3 = {
    "head_dim": 14,
    "sliding_window": 19,
    "layer_types": [SLIDING, FULL, SLIDING],
    "query_pre_attn_scalar": 23,
    "rms_norm_eps": 1e-2,
    "rope_parameters": {
        SLIDING: {"rope_type": "default", "rope_theta": 100.0},
        FULL: {"rope_type": "linear", "rope_theta": 5000.0, "factor": 4.0},
    },
}
GEMMA4 = {
    "head_dim": 10,
    "global_head_dim": 24,
    "sliding_window": 19,
    "rms_norm_eps": 1e-2,
    "final_logit_softcapping": 6.0,
    "vocab_size_per_layer_input": models.VOCABULARY,
}
# By name: the model_type and its settings.
CONFIGS = {
    "mistral": ("mistral", {"sliding_window": 19, "head_dim": 14}),
    "ministral": ("ministral", {"sliding_window": 33, "head_dim": 10, "layer_types": [FULL, SLIDING, SLIDING]}),
    "ministral3": (
        "ministral3",
        {"head_dim": 14, "rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 0.5, "llama_4_scaling_beta": 0.3}},
    ),
    "qwen2-sliding": (
        "qwen2",
        {
            "use_sliding_window": True,
            "sliding_window": 7,
            "max_window_layers": 1,
            "rope_parameters": YARN | {"truncate": False, "beta_fast": 3.0, "beta_slow": 0.3},
        },
    ),
    "gemma3": ("gemma3_text", GEMMA3 | {"final_logit_softcapping": 6.0}),
    # Its stream passes fp16's range, as real ones are reported to, and its widths suit the packed kernels.
    "gemma3-loud": ("gemma3_text", GEMMA3 | {"hidden_size": 96, "intermediate_size": 160, "hidden_activation": "gelu"}),
    "gemma4": (
        "gemma4_text",
        GEMMA4
        | {
            "num_hidden_layers": 5,
            "layer_types": [SLIDING, SLIDING, FULL, SLIDING, FULL],
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
            "hidden_size_per_layer_input": 11,
        },
    ),
    "gemma4-large": (
        "gemma4_text",
        GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "hidden_size_per_layer_input": 0},
    ),
    "phi3": (
        "phi3",
        {
            "sliding_window": 19,
            "max_position_embeddings": 2048,
            "original_max_position_embeddings": CONTEXT,
            "rope_parameters": LONGROPE,
        },
    ),
    "phi3-long": ("phi3", {"original_max_position_embeddings": 32, "rope_parameters": LONGROPE}),
    "smollm3": ("smollm3", {"no_rope_layers": [1, 0, 1], "use_sliding_window": True, "sliding_window": 19}),
    "granite": ("granite", GRANITE | {"mlp_bias": True}),
    "granite4": (
        "granitemoehybrid",
        GRANITE
        | {
            "num_local_experts": 0,
            "num_experts_per_tok": 0,
            "shared_intermediate_size": 45,
            "layer_types": [FULL] * 3,
            "position_embedding_type": "rope",
            "mamba_n_heads": 4,
        },
    ),
    "lfm2": ("lfm2", {"full_attn_idxs": [1], "conv_bias": True, "block_multiple_of": 9, "norm_eps": 1e-2}),
    "gpt2": ("gpt2", {"n_inner": 77, "scale_attn_by_inverse_layer_idx": True, "layer_norm_epsilon": 1e-2}),
}
CONFIGS["granite4-loud"] = CONFIGS["granite4"]  # The product within its last MLP passes fp16's range.


def checkpoint(cached, name):
    return cached(f"tiny-families-{REVISION}", make_checkpoints) / name


def expected_logits(cached, name):
    return np.load(checkpoint(cached, name).with_suffix(".npy"))


def draw(random, name, shape, family):
    if name.endswith("bias"):
        return random.normal(0, 0.3, shape)
    if len(shape) == 1:
        gain = random.uniform(0.6, 1.4, shape)
        if family.startswith("gemma4") and name.endswith("q_norm.weight"):
            return gain / 2  # Nothing else scales its scores.
        if family == "gemma3-loud" and ".post_" in name:
            return gain * 16000
        return gain - 1 if family.startswith("gemma3") else gain
    if name.endswith("conv.conv.weight"):
        return random.normal(0, 0.6, shape)
    gain = 2.0 if any(part in name for part in ("embed_tokens", "lm_head", "wte", "wpe")) else 1.2
    if family == "granite4-loud" and "2.shared_mlp.input" in name:
        gain *= 160
    return random.normal(0, gain / np.sqrt(shape[0 if family == "gpt2" and ".h." in name else 1]), shape)


def random_model(name):
    """Its weights are exact in bf16."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    model_type, settings = CONFIGS[name]
    settings = copy.deepcopy(COMMON | settings)
    if name == "gpt2":
        del settings["intermediate_size"], settings["num_key_value_heads"]
    lm = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **settings), dtype=torch.float32)
    random = np.random.default_rng(1)
    scalars = [(key, buffer) for key, buffer in lm.named_buffers() if key.endswith("layer_scalar")]
    for key, tensor in [*lm.named_parameters(), *scalars]:
        tensor.data = torch.from_numpy(draw(random, key, tensor.shape, name)).bfloat16().float()
    return lm.eval()


def make_checkpoints(folder):
    import torch

    tokenizer = models.train_tokenizer()
    for name in CONFIGS:
        lm = random_model(name)
        np.save(folder / f"{name}.npy", models.oracle_logits(lm, TOKENS))
        lm.to(torch.float32 if name == "gpt2" else torch.bfloat16).save_pretrained(folder / name)
        tokenizer.save(str(folder / name / "tokenizer.json"))
        (folder / name / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|im_end|>"}))
