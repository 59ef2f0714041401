"""Tiny DFlash drafters with random weights, their oracles from z-lab, and the output of the probe draft_logits."""

import json
from collections import namedtuple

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
    "dflash2": {
        "layer_types": [SLIDING, FULL],
        "sliding_window": 40,
        "architecture": "DFlash2DraftModel",
        "own": {"conv_kernel_size": 3, "conv_group_size": 16, "selector_rank": 32, "selector_top_k": 5}
        | {"output_multiplier": 0.6, "final_logit_softcapping": 4.0},
    },
    "published": {  # But for its widths, the drafter of Qwen3.5-9B.
        "layer_types": [SLIDING] * 5 + [FULL],
        "sliding_window": 4096,
        "num_target_layers": 32,
        "taps": [1, 5, 9, 13, 17, 21, 25, 29],
    },
}


def random_tensors(shapes):
    import torch

    random = np.random.default_rng(2)
    tensors = {}
    for name, shape in shapes.items():
        if len(shape) == 1:
            values = random.uniform(0.6, 1.4, shape) * (1.5 if "q_norm" in name or "k_norm" in name else 1)
        else:
            values = random.normal(0, shape[1] ** (-0.25 if "codebook" in name or "markov" in name else -0.5), shape)
        tensors[name] = torch.from_numpy(values).bfloat16()
    return tensors


def make(folder, sizes, layer_types, taps=None, drop=None, architecture="DFlashDraftModel", own=None, **changes):
    import dflash.model
    from safetensors.torch import save_file
    from transformers import Qwen3Config

    taps = taps or [sizes["num_target_layers"] - 1, 0]  # Not sorted, so that their order counts.
    config = Qwen3Config(
        **{**sizes, **changes},
        architectures=[architecture],
        intermediate_size=64,
        num_hidden_layers=len(layer_types),
        layer_types=layer_types,
        use_sliding_window=True,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=16,
        rope_parameters={"rope_type": "default", "rope_theta": 1e7},
        dflash_config={"block_size": 8, "mask_token_id": MASK_TOKEN, "target_layer_ids": taps, **(own or {})},
    )
    shapes = {name: value.shape for name, value in getattr(dflash.model, architecture)(config).state_dict().items()}
    tensors = random_tensors({name.replace("codebook.weight", "codebook"): shape for name, shape in shapes.items()})
    config.save_pretrained(folder)
    saved = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({key: value for key, value in saved.items() if key != drop}))
    save_file(tensors, folder / "model.safetensors")


def load_oracle(folder):
    import dflash.model
    import torch

    (architecture,) = json.loads((folder / "config.json").read_text())["architectures"]
    return getattr(dflash.model, architecture).from_pretrained(folder, dtype=torch.float32).eval()


def target_taps(lm, ids):
    """What leaves each layer, as z-lab's code takes it: the last entry has been through the final norm."""
    import torch

    with torch.no_grad():
        return lm(torch.tensor(ids)[None], use_cache=False, output_hidden_states=True).hidden_states[1:]


def oracle_rows(drafter, table, streams, ids, block, kept):
    """The `block` final rows for the anchor `ids[-1]`, given the context at the positions `kept`."""
    import torch

    anchor = len(ids) - 1
    noise = table[[ids[-1]] + [MASK_TOKEN] * (block - 1)]
    with torch.no_grad():
        return drafter(
            position_ids=torch.tensor([[*kept, *range(anchor, anchor + block)]]),
            noise_embedding=noise[None] * getattr(drafter.config, "input_embedding_scale", 1.0),
            target_hidden=torch.cat([streams[layer][:, kept] for layer in drafter.target_layer_ids], -1),
        )[0]


def oracle_logits(drafter, lm, streams, ids, block, kept):
    hidden = oracle_rows(drafter, lm.get_input_embeddings().weight, streams, ids, block, kept)
    return drafter.compute_logits(hidden[1:], lm.lm_head).detach().numpy()


Draft = namedtuple("Draft", ["text", "ids", "confidences", "logits"])


def read_drafts(data, vocabulary):
    words, drafts = np.frombuffer(data, np.int32), []
    while len(words):
        known, drafted = words[:2]
        text, ids, confidences, logits, words = np.split(
            words[2:], np.cumsum([known, drafted, drafted, drafted * vocabulary])
        )
        floats = confidences.view(np.float32), logits.view(np.float32).reshape(drafted, -1)
        drafts.append(Draft(text.tolist(), ids.tolist(), *floats))
    return drafts
