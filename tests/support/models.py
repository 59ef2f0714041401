"""Test models, made once and cached, and PyTorch as their oracle. `cached` and `smollm` are conftest's fixtures.

The tiny models have random weights, drawn large enough for attention to be sharp: with the usual initialisation it is
nearly uniform, and a wrong rotation or mask would go unseen.
"""

import argparse
import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from support import ROOT

HERE = Path(__file__).resolve().parent
REVISION = 1  # Part of the cache's names: raise it when a change here or in the exporter alters what is made.

VOCABULARY = 515  # Like real ones, no multiple of a kernel's tile.
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TEXT_FILES = ["tokenizer.json", "tokenizer_config.json", "generation_config.json"]
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

COMMON = {
    "vocab_size": VOCABULARY,
    "num_hidden_layers": 2,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
CONFIGS = {
    "llama": {
        "hidden_size": 128,
        "intermediate_size": 224,
        "num_attention_heads": 4,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": True,
        "rope_parameters": {
            "rope_type": "llama3",
            "rope_theta": 50000.0,
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 128,
        },
    },
    "qwen2": {
        "hidden_size": 96,
        "intermediate_size": 160,
        "num_attention_heads": 6,
        "tie_word_embeddings": False,
        "rope_parameters": {"rope_type": "default", "rope_theta": 20000.0},
    },
    "qwen3": {
        "hidden_size": 96,
        "intermediate_size": 192,
        "num_attention_heads": 4,
        "head_dim": 64,
        "tie_word_embeddings": False,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1000000.0},
    },
}


@dataclass(frozen=True)
class Export:
    family: str
    quantize: str
    attention: str
    stateless: bool = False
    max_context_length: int = 2048
    max_query_length: int = 512


EXPORTS = {
    "llama-int4": Export("llama", "int4", "fused"),
    "llama-lut4": Export("llama", "lut4", "eager"),
    "qwen3-int8": Export("qwen3", "int8", "sdpa"),
    "qwen3-stateless": Export("qwen3", "fp16", "fused", stateless=True, max_context_length=96),
}
SNAKE_CASE = {
    "inputIds": "input_ids",
    "causalMask": "causal_mask",
    "keyCache": "key_cache",
    "valueCache": "value_cache",
}


def checkpoint(cached, family):
    """The folder of a tiny model in CONFIGS, with its tokenizer. Qwen2 is fp16 and in shards; the others are bf16."""
    return cached(f"tiny-checkpoints-{REVISION}", make_checkpoints) / family


def package(cached, name):
    """A package that coremltools wrote, with its tokenizer beside it.

    `name` is in EXPORTS, or "snake-case" (llama-int4 with the names in SNAKE_CASE), or "multifunction" (llama-lut4 as
    the function "lut4", and llama-int4 as "int4", the default).
    """
    return packages(cached) / name / "model.mlpackage"


def reference(cached, name):
    """A checkpoint that holds the weights of a package in EXPORTS, as coremltools decompresses them."""
    return packages(cached) / "references" / name


def packages(cached):
    sources = checkpoint(cached, "llama").parent
    return cached(f"tiny-packages-{REVISION}", lambda folder: make_packages(sources, folder))


def smollm_int4(cached, smollm):
    """SmolLM2-135M-Instruct in INT4: the package, with its tokenizer beside it, and its reference checkpoint."""

    def make(folder):
        output = folder / "int4" / "model.mlpackage"
        copy_text_files(smollm, output.parent)
        command = [sys.executable, HERE / "coremltools_export.py", smollm, output, "--reference", folder / "reference"]
        subprocess.run(command, check=True)

    folder = cached(f"smollm-135m-int4-{REVISION}", make)
    return folder / "int4" / "model.mlpackage", folder / "reference"


def random_tokens(count, seed=0):
    return np.random.default_rng(seed).integers(0, VOCABULARY, count, dtype=np.int32)


def load_oracle(folder, traced=False):
    """The checkpoint in PyTorch, in fp32. A `traced` package holds its rotary frequencies in fp16."""
    import torch
    from transformers import AutoModelForCausalLM

    lm = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    if traced:
        frequencies = lm.model.rotary_emb.inv_freq
        frequencies.copy_(frequencies.half())
    return lm


def oracle_logits(lm, ids):
    """[len(ids), vocabulary]"""
    import torch

    with torch.no_grad():
        return lm(torch.tensor(np.asarray(ids), dtype=torch.long)[None], use_cache=False).logits[0].numpy()


def mean_kl(expected, actual):
    """KL(expected || actual) in nats, from two arrays of logits, averaged over their rows."""
    assert expected.shape == actual.shape and expected.ndim == 2

    def log_softmax(logits):
        shifted = logits.astype(np.float64) - logits.max()
        return shifted - np.log(np.exp(shifted).sum())

    rows = zip(map(log_softmax, expected), map(log_softmax, actual), strict=True)
    return float(np.mean([(np.exp(p) * (p - q)).sum() for p, q in rows]))


def random_model(family, **changes):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.for_model(family, **json.loads(json.dumps({**COMMON, **CONFIGS[family], **changes})))
    lm = AutoModelForCausalLM.from_config(config)
    random = np.random.default_rng(1)
    for name, parameter in lm.named_parameters():
        sharpness = 1.5 if any(part in name for part in ("q_proj", "k_proj", "q_norm", "k_norm")) else 1.0
        if name.endswith("bias"):
            values = random.normal(0, 0.3, parameter.shape)
        elif parameter.ndim == 1:  # coremltools deletes a multiplication by ones.
            values = random.uniform(0.6, 1.4, parameter.shape) * sharpness
        else:
            gain = 2.0 if "embed_tokens" in name or "lm_head" in name else sharpness
            values = random.normal(0, gain / np.sqrt(parameter.shape[1]), parameter.shape)
        parameter.data = torch.from_numpy(values).float()
    return lm.eval()


def train_tokenizer():
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY - 3,  # Real tables end in unused rows too.
        special_tokens=SPECIAL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train([str(ROOT / "LICENSE")], trainer)
    return tokenizer


def make_checkpoints(folder):
    import torch

    tokenizer = train_tokenizer()
    tokenizer_config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": "<|im_start|>",
        "eos_token": "<|im_end|>",
        "chat_template": CHAT_TEMPLATE,
    }
    for family in CONFIGS:
        dtype, shard_size = (torch.float16, "200KB") if family == "qwen2" else (torch.bfloat16, "1GB")
        random_model(family).to(dtype).save_pretrained(folder / family, max_shard_size=shard_size)
        tokenizer.save(str(folder / family / "tokenizer.json"))
        (folder / family / "tokenizer_config.json").write_text(json.dumps(tokenizer_config))


def copy_text_files(source, target):
    target.mkdir(parents=True)
    for name in TEXT_FILES:
        shutil.copyfile(source / name, target / name)


def make_packages(sources, folder):
    import coremltools as ct
    import torch
    from transformers import AttentionInterface, AutoModelForCausalLM

    from support import coremltools_export as exporter

    def place(name, family):
        copy_text_files(sources / family, folder / name)
        return str(folder / name / "model.mlpackage")

    AttentionInterface.register("fused", exporter.fused_attention)
    paths = {}
    for name, export in EXPORTS.items():
        lm = AutoModelForCausalLM.from_pretrained(
            sources / export.family, dtype=torch.float32, attn_implementation=export.attention
        )
        model = exporter.convert(lm.eval(), argparse.Namespace(**vars(export)))
        if export.quantize != "fp16":
            model = exporter.compress(model, export.quantize)
        paths[name] = place(name, export.family)
        model.save(paths[name])
        exporter.save_reference(lm, paths[name], folder / "references" / name)

    edit_spec(shutil.copytree(paths["llama-int4"], place("snake-case", "llama")), rename_to_snake_case)

    functions = ct.utils.MultiFunctionDescriptor()
    functions.add_function(paths["llama-lut4"], "main", "lut4")
    functions.add_function(paths["llama-int4"], "main", "int4")
    functions.default_function_name = "int4"
    ct.utils.save_multifunction(functions, place("multifunction", "llama"))


def edit_spec(path, edit):
    """Rewrites the package at `path`, with `edit` applied to its Model message."""
    from coremltools.proto.Model_pb2 import Model

    file = Path(path) / "Data" / "com.apple.CoreML" / "model.mlmodel"
    spec = Model.FromString(file.read_bytes())
    edit(spec)
    file.write_bytes(spec.SerializeToString())


def rename_to_snake_case(spec):
    function = spec.mlProgram.functions["main"]
    named = [*spec.description.input, *spec.description.state, *function.inputs]
    for operation in function.block_specializations[function.opset].operations:
        named += [binding for argument in operation.inputs.values() for binding in argument.arguments]
    for item in named:
        if item.name in SNAKE_CASE:
            item.name = SNAKE_CASE[item.name]
