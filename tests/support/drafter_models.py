"""Tiny DFlash drafters with random weights for the tiny targets, and z-lab's model as their oracle."""

import json

import numpy as np

REVISION = 1  # Part of the cache's names: raise it when a change here alters what is made.
MASK_TOKEN = 513
SLIDING, FULL = "sliding_attention", "full_attention"


def checkpoint(cached, target, name="mixed"):
    """A drafter in VARIANTS for the checkpoint folder `target`."""
    sizes = json.loads((target / "config.json").read_text())
    sizes = sizes.get("text_config", sizes)
    width, layers = sizes["hidden_size"], sizes["num_hidden_layers"]
    config = {"hidden_size": width, "vocab_size": sizes["vocab_size"], "num_target_layers": layers}
    return cached(f"tiny-drafter-{name}-{width}x{layers}-{REVISION}", lambda to: make(to, config, **VARIANTS[name]))


VARIANTS = {
    "mixed": {"layer_types": [SLIDING, FULL, SLIDING], "sliding_window": 40},
    # The window is shorter than a block, and reaches both ways.
    "acausal": {"layer_types": [SLIDING, FULL], "sliding_window": 5, "is_causal": False, "input_embedding_scale": 3.0},
    "derived": {"layer_types": [FULL, SLIDING], "sliding_window": 5, "max_window_layers": 1, "drop": "layer_types"},
    "switched-off": {"layer_types": [SLIDING, FULL], "sliding_window": 5, "drop": "use_sliding_window"},
    "published": {  # But for its widths, the drafter of Qwen3.5-9B.
        "layer_types": [SLIDING] * 5 + [FULL],
        "sliding_window": 4096,
        "num_target_layers": 32,
        "taps": [1, 5, 9, 13, 17, 21, 25, 29],
    },
}


def make(folder, sizes, layer_types, taps=None, drop=None, **changes):
    import torch
    from dflash.model import DFlashDraftModel
    from safetensors.torch import save_file
    from transformers import Qwen3Config

    taps = taps or [sizes["num_target_layers"] - 1, 0]  # Not sorted, so that their order counts.
    config = Qwen3Config(
        **{**sizes, **changes},
        architectures=["DFlashDraftModel"],
        intermediate_size=64,
        num_hidden_layers=len(layer_types),
        layer_types=layer_types,
        use_sliding_window=True,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=16,
        rope_parameters={"rope_type": "default", "rope_theta": 1e7},
        dflash_config={"block_size": 8, "mask_token_id": MASK_TOKEN, "target_layer_ids": taps},
    )
    random = np.random.default_rng(2)
    tensors = {}
    for name, value in DFlashDraftModel(config).state_dict().items():
        if value.ndim == 1:
            values = random.uniform(0.6, 1.4, value.shape) * (1.5 if "q_norm" in name or "k_norm" in name else 1)
        else:
            values = random.normal(0, value.shape[1] ** -0.5, value.shape)
        tensors[name] = torch.from_numpy(values).bfloat16()
    config.save_pretrained(folder)
    saved = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({key: value for key, value in saved.items() if key != drop}))
    save_file(tensors, folder / "model.safetensors")


def load_oracle(folder):
    import torch
    from dflash.model import DFlashDraftModel

    return DFlashDraftModel.from_pretrained(folder, dtype=torch.float32).eval()


def target_taps(lm, ids):
    """What leaves each layer, as z-lab's code takes it: the last entry has been through the final norm."""
    import torch

    with torch.no_grad():
        return lm(torch.tensor(ids)[None], use_cache=False, output_hidden_states=True).hidden_states[1:]


def oracle_logits(drafter, lm, streams, ids, block, kept):
    """[block - 1, vocabulary] for the anchor `ids[-1]`, given the context at the positions `kept`."""
    import torch

    anchor = len(ids) - 1
    noise = lm.get_input_embeddings().weight[[ids[-1]] + [MASK_TOKEN] * (block - 1)]
    with torch.no_grad():
        hidden = drafter(
            position_ids=torch.tensor([[*kept, *range(anchor, anchor + block)]]),
            noise_embedding=noise[None] * getattr(drafter.config, "input_embedding_scale", 1.0),
            target_hidden=torch.cat([streams[layer][:, kept] for layer in drafter.target_layer_ids], -1),
        )
        return drafter.compute_logits(hidden[0, 1:], lm.lm_head).numpy()
