"""Tiny Qwen3.5 checkpoints with random weights, made once and cached. They share models.py's tokenizer and oracle.

Their heads forget at very different rates, so that both the newest token and the oldest leave a mark on the state.
"""

import json

import numpy as np

from support import decision_models, models
from support.vocabularies import vocabulary

REVISION = 1  # Part of the cache's names: raise it when a change here alters what is made.

CONFIG = {
    "vocab_size": models.VOCABULARY,
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_hidden_layers": 5,
    "layer_types": ["linear_attention", "linear_attention", "full_attention", "linear_attention", "full_attention"],
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 24,
    "linear_value_head_dim": 40,
    "max_position_embeddings": 2048,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e7,
        "partial_rotary_factor": 0.25,
        "mrope_section": [3, 3, 2],
        "mrope_interleaved": True,
    },
}
VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 96}
VISION |= {"patch_size": 2, "num_position_embeddings": 4}

# Like Qwen3.5's own, it ends a prompt with a reasoning block that the history of the next turn does not have.
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n\n</think>\n\n{% endif %}"
)


def checkpoint(cached, layout="text"):
    """A folder with a tokenizer. "text" is a text-only export with a head of its own. "published" has its config under
    text_config, a tied head, and vision and MTP tensors."""
    return cached(f"tiny-hybrids-{REVISION}", make_checkpoints) / layout


def eos(cached):
    """A tiny Eos, with Qwen3.5's whole vocabulary. Its projections are large enough for the integer kernels."""
    config = CONFIG | {"model_type": "qwen3_5_text", "vocab_size": 248320, "hidden_size": 128, "intermediate_size": 544}
    config |= {"num_hidden_layers": 3, "layer_types": ["linear_attention", "full_attention", "linear_attention"]}
    config |= {"linear_key_head_dim": 32, "linear_value_head_dim": 128}
    tokenizer = vocabulary(cached, "qwen3.5") / "tokenizer.json"

    def make(folder):
        decision_models.write_checkpoint(folder, config, tokenizer, head_size=64, head_gain=1.75, draw=draw)

    def draw(random, name, shape):
        return (decision_models.random_values if len(shape) == 2 else random_values)(random, name, shape)

    return cached(f"tiny-eos-{REVISION}", make)


def load_oracle(folder):
    import torch
    from transformers import Qwen3_5ForConditionalGeneration

    if "text_config" not in json.loads((folder / "config.json").read_text()):
        return models.load_oracle(folder)
    return Qwen3_5ForConditionalGeneration.from_pretrained(folder, dtype=torch.float32).eval()


def random_values(random, name, shape):
    if name.endswith("A_log"):
        return np.linspace(-5, 2, shape[0])
    if name.endswith("dt_bias"):
        return random.normal(0, 1, shape)
    if name.endswith("linear_attn.norm.weight"):
        return random.uniform(0.6, 1.4, shape)
    if len(shape) == 1:
        return random.uniform(-0.4, 0.4, shape) + (0.5 if "q_norm" in name or "k_norm" in name else 0)
    if "conv1d" in name:
        return random.normal(0, 0.6, shape)
    return random.normal(0, (2 if "embed_tokens" in name or "lm_head" in name else 1) / shape[1] ** 0.5, shape)


def randomise(model):
    import torch

    random = np.random.default_rng(1)
    for name, parameter in model.named_parameters():
        parameter.data = torch.from_numpy(random_values(random, name, parameter.shape)).float()
    return model.eval()


def make_checkpoints(folder):
    import torch
    from safetensors.torch import load_file, save_file
    from transformers import Qwen3_5Config, Qwen3_5ForCausalLM, Qwen3_5ForConditionalGeneration, Qwen3_5TextConfig

    def text_config(tied):
        return {**json.loads(json.dumps(CONFIG)), "tie_word_embeddings": tied}

    text = Qwen3_5ForCausalLM(Qwen3_5TextConfig(**text_config(False)))
    whole = Qwen3_5Config(text_config=text_config(True), vision_config=VISION, tie_word_embeddings=True)
    tokenizer = models.train_tokenizer()
    tokenizer_config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>"}
    for layout, model in {"text": text, "published": Qwen3_5ForConditionalGeneration(whole)}.items():
        randomise(model).to(torch.bfloat16).save_pretrained(folder / layout)
        tokenizer.save(str(folder / layout / "tokenizer.json"))
        config = {**tokenizer_config, "chat_template": CHAT_TEMPLATE}
        (folder / layout / "tokenizer_config.json").write_text(json.dumps(config))

    file = folder / "published" / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    tensors |= {
        name: tensor.float() for name, tensor in tensors.items() if name.endswith(("A_log", "attn.norm.weight"))
    }
    tensors |= {"mtp.fc.weight": torch.ones(96, 192), "mtp.norm.weight": torch.ones(96)}
    save_file(tensors, file, {"format": "pt"})
