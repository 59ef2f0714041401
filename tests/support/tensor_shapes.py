"""The names and shapes of the tensors that a config.json implies. Seeded weights are drawn in this order."""

from typing import Any

Config = dict[str, Any]
Shapes = dict[str, tuple[int, ...]]


def under(prefix: str, shapes: Shapes) -> Shapes:
    return {prefix + name: shape for name, shape in shapes.items()}


def attention(config: Config) -> Shapes:
    hidden, head = config["hidden_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    gates = queries if config["model_type"] == "qwen3_5_text" else 0
    shapes: Shapes = {
        "q_proj.weight": (queries + gates, hidden),
        "k_proj.weight": (keys, hidden),
        "v_proj.weight": (keys, hidden),
        "o_proj.weight": (hidden, queries),
    }
    if config["model_type"] != "llama":
        shapes |= {"q_norm.weight": (head,), "k_norm.weight": (head,)}
    return shapes


def gated_delta(config: Config) -> Shapes:
    hidden, heads, size = config["hidden_size"], config["linear_num_value_heads"], config["linear_value_head_dim"]
    channels = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + heads * size
    return {
        "A_log": (heads,),
        "dt_bias": (heads,),
        "conv1d.weight": (channels, 1, config["linear_conv_kernel_dim"]),
        "norm.weight": (size,),
        "in_proj_a.weight": (heads, hidden),
        "in_proj_b.weight": (heads, hidden),
        "in_proj_qkv.weight": (channels, hidden),
        "in_proj_z.weight": (heads * size, hidden),
        "out_proj.weight": (hidden, heads * size),
    }


def layer(config: Config, kind: str = "full_attention") -> Shapes:
    hidden, inner = config["hidden_size"], config["intermediate_size"]
    norms: Shapes = {"input_layernorm.weight": (hidden,), "post_attention_layernorm.weight": (hidden,)}
    mlp: Shapes = {
        "mlp.gate_proj.weight": (inner, hidden),
        "mlp.up_proj.weight": (inner, hidden),
        "mlp.down_proj.weight": (hidden, inner),
    }
    if kind == "linear_attention":
        return norms | mlp | under("linear_attn.", gated_delta(config))
    return norms | under("self_attn.", attention(config)) | mlp


def layers(config: Config) -> Shapes:
    shapes: Shapes = {}
    for index, kind in enumerate(config.get("layer_types", ["full_attention"] * config["num_hidden_layers"])):
        shapes |= under(f"layers.{index}.", layer(config, kind))
    return shapes


def ends(config: Config) -> Shapes:
    table = (config["vocab_size"], config["hidden_size"])
    shapes: Shapes = {"model.embed_tokens.weight": table, "model.norm.weight": table[1:]}
    return shapes if config["tie_word_embeddings"] else shapes | {"lm_head.weight": table}


def language_model(config: Config) -> Shapes:
    return ends(config) | under("model.", layers(config))


def drafter(config: Config) -> Shapes:
    hidden, taps = config["hidden_size"], len(config["dflash_config"]["target_layer_ids"])
    shapes: Shapes = {"fc.weight": (hidden, taps * hidden), "hidden_norm.weight": (hidden,), "norm.weight": (hidden,)}
    return shapes | layers(config)
