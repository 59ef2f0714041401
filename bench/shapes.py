"""The models that are timed, and the least work that a pass through each must do."""

from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Shape:
    """A decoder whose vocabulary projection is its embedding table. Without a repository its weights are random."""

    title: str
    architecture: str
    layers: int
    hidden: int
    mlp: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    rope_theta: float
    repository: str | None = None

    def config(self) -> dict[str, Any]:
        return {
            "model_type": self.architecture,
            "architectures": [f"{self.architecture.capitalize()}ForCausalLM"],
            "hidden_act": "silu",
            "num_hidden_layers": self.layers,
            "hidden_size": self.hidden,
            "intermediate_size": self.mlp,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "head_dim": self.head_size,
            "vocab_size": self.vocabulary,
            "max_position_embeddings": 32768,
            "rms_norm_eps": 1e-5,
            "rope_theta": self.rope_theta,
            "tie_word_embeddings": True,
        }

    def key_value_weights(self) -> int:
        return 2 * self.hidden * self.kv_heads * self.head_size

    def layer_weights(self) -> int:
        return self.key_value_weights() + self.hidden * (2 * self.heads * self.head_size + 3 * self.mlp)

    def weights(self) -> int:
        return self.layers * self.layer_weights() + self.vocabulary * self.hidden

    def operations(self, rows: int, logit_rows: int) -> int:
        """Of the weight matrices alone. A row without logits needs only keys and values from the last layer."""
        without_logits = (self.layers - 1) * self.layer_weights() + self.key_value_weights()
        return 2 * (logit_rows * self.weights() + (rows - logit_rows) * without_logits)

    def bytes_read(self, bits_per_weight: float, cached_tokens: float) -> float:
        """By one pass: every weight, and the fp16 keys and values."""
        per_token = self.layers * 2 * self.kv_heads * self.head_size * 2
        return self.weights() * bits_per_weight / 8 + cached_tokens * per_token


SHAPES = {
    "dolphin": Shape("Dolphin 3B", "llama", 28, 3072, 8192, 24, 8, 128, 128258, 5e5),
    "kai": Shape("Kai 0.6B", "qwen3", 28, 1024, 3072, 16, 8, 128, 151936, 1e6),
    "smol135": Shape(
        "SmolLM2-135M", "llama", 30, 576, 1536, 9, 3, 64, 49152, 1e5, "HuggingFaceTB/SmolLM2-135M-Instruct"
    ),
    "smol360": Shape(
        "SmolLM2-360M", "llama", 32, 960, 2560, 15, 5, 64, 49152, 1e5, "HuggingFaceTB/SmolLM2-360M-Instruct"
    ),
    "smol1700": Shape("SmolLM2-1.7B", "llama", 24, 2048, 8192, 32, 32, 64, 49152, 1.3e5),
}
# Filling llama.cpp's cache to a depth of 16,000 takes a quarter of an hour with all the layers.
SHAPES["kai-seventh"] = replace(SHAPES["kai"], title="A seventh of Kai 0.6B", layers=4, vocabulary=21696)
SHAPES["smol1700-real"] = replace(SHAPES["smol1700"], repository="HuggingFaceTB/SmolLM2-1.7B-Instruct")

# pippin's formats, then llama.cpp's. Scales count, except those of a whole channel, which are negligible.
BITS_PER_WEIGHT = {"int4": 4.5, "lut4": 4, "int8": 8, "fp16": 16, "q4_0": 4.5, "q8_0": 8.5, "f16": 16}
