"""Random decision models in the published layout, and PyTorch as their oracle. `cached` is conftest's fixture.

The oracle follows upstream's description and shares nothing with pippin: one row per question, through transformers'
own backbone, with the head in PyTorch.
"""

import hashlib
import json
import math
import shutil
from pathlib import Path

import numpy as np

from support.vocabularies import vocabulary

REVISION = 2  # Part of the cache's names: raise it when a change here alters what is made.
NAME = "Random-Kai"
PAD_ID = 151643
OFFSETS = {"5": [0.039188, 0.203049, 0.079362, -0.15162, -0.169979], "4": [0.3, -0.2, 0.1, -0.4]}
TAIL = "\n\nSelect the single option best supported by the context and instructions.\nDecision:"

KAI = {
    "model_type": "qwen3",
    "vocab_size": 151936,
    "num_hidden_layers": 28,
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 32768,
    "rms_norm_eps": 1e-6,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1000000.0},
}
# Every projection is large enough for the integer kernels of `--math fast`.
TINY = KAI | {
    "num_hidden_layers": 2,
    "hidden_size": 256,
    "intermediate_size": 288,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 64,
}


def checkpoint(cached):
    """The folder of a tiny Kai, with Qwen's whole vocabulary."""
    tokenizer = vocabulary(cached, "qwen3") / "tokenizer.json"
    return cached(
        f"tiny-kai-{REVISION}",
        lambda folder: write_checkpoint(folder, TINY, tokenizer, head_size=64, sharpness=1.4, head_gain=1.75),
    )


def traced_release(cached):
    """That model as a release that coremltools traced and combined, with the functions L512_N32 and L1024_N64."""
    source = checkpoint(cached)
    return cached(f"tiny-kai-traced-{REVISION}", lambda folder: trace(source, folder, [(1024, 64), (512, 32)]))


def sample_requests(shared):
    lines = (shared / "data" / "decisions" / "typed_decisions_sample.jsonl").read_text().splitlines()
    return [{key: row[key] for key in ("state", "questions")} for row in map(json.loads, lines)]


def many_questions(count=64):
    """Yes/no questions about a text of 350 Qwen tokens."""
    things = ["invoice", "refund", "delivery", "password", "contract", "meeting", "warranty", "discount"]
    moods = ["mention", "complain about", "ask for", "cancel", "praise", "dispute", "confirm", "postpone"]
    state = " ".join(
        f"On day {day % 9 + 1} I wrote to you about the {things[day % 8]}, and I have not had a useful reply so far."
        for day in range(14)
    )
    state += " Please call me back before Friday, or I will close my account"
    state += " and tell all of my friends exactly why I chose to leave you today."
    questions = {
        f"q{i}": {"type": "noul", "instructions": f"Does the writer {moods[i // 8 % 8]} the {things[i % 8]}?"}
        for i in range(count)
    }
    return {"state": state, "questions": questions}


def random_values(random, name, shape):
    """No gain is one, which coremltools would delete."""
    if name.endswith("bias"):
        return random.normal(0, 0.1, shape).astype(np.float32)
    if len(shape) == 1:
        return random.uniform(0.6, 1.4, shape).astype(np.float32)
    values = random.standard_normal(shape, dtype=np.float32)
    values *= (2.0 if "embed_tokens" in name else 1.0) / math.sqrt(shape[1])
    return values


def write_checkpoint(folder, config, tokenizer, head_size=256, sharpness=1.0, head_gain=1.0, draw=random_values):
    """`config` is the backbone's. As published, projections are bf16 and all else is fp32.

    The fp32 values are ones that fp16 holds, so a package has the same weights as its checkpoint.
    `sharpness` scales the queries and keys, so that a wrong position or mask shows; `head_gain` scales the logits.
    """
    import torch
    from safetensors.torch import save_file
    from transformers import AutoConfig, AutoModel

    random = np.random.default_rng(5)
    with torch.device("meta"):
        shapes = AutoModel.from_config(AutoConfig.for_model(**json.loads(json.dumps(config)))).state_dict()
    tensors = {}
    for name, meta in shapes.items():
        values = torch.from_numpy(draw(random, name, tuple(meta.shape)))
        if name.endswith(("q_norm.weight", "k_norm.weight")):
            values *= sharpness
        tensors[name] = values.bfloat16() if "proj" in name else values.half().float()
    (folder / "backbone").mkdir(parents=True)
    save_file(tensors, folder / "backbone" / "model.safetensors", {"format": "pt"})

    width = config["hidden_size"]
    shapes = {f"{side}_norm.{part}": (width,) for side in ("candidate", "query") for part in ("weight", "bias")}
    shapes |= {f"{name}.weight": (head_size, width) for name in ("key", "query", "candidate_mlp", "query_mlp")}
    shapes |= {"candidate_mlp.bias": (head_size,), "scalar.weight": (1, head_size)}
    head = {name: torch.from_numpy(random_values(random, name, shape)) for name, shape in shapes.items()}
    for name in ("key.weight", "scalar.weight"):
        head[name] *= head_gain
    save_file({name: values.half().float() for name, values in head.items()}, folder / "decision_head.safetensors")

    family = "qwen3" if config["model_type"] == "qwen3" else "qwen3.5"
    shutil.copyfile(tokenizer, folder / "tokenizer.json")
    documents = {
        "backbone/config.json": config,
        "tokenizer_config.json": {"tokenizer_class": "Qwen2Tokenizer", "pad_token": "<|endoftext|>"},
        "score_bias.json": {"format": "dev2-score-bias-v1", "offsets": OFFSETS},
        "decision_config.json": {
            "prompt_version": "decision2-segmented-options-global-query-v1",
            "architecture": f"{family}-text-endpoints-global-query-shared-bilinear-mlp",
            "head_dim": head_size,
            "max_options": 255,
        },
        "config.json": {
            "decision_format": "vllm-sr-decision",
            "format_version": 2,
            "package_schema": "dev2-package/1",
            "model_type": "decision2",
            "model_name": NAME,
            "max_input_tokens": 8192,
            "calibration": None,
            "manifest": "MODEL_MANIFEST.json",
            "model_config": "decision_config.json",
            "backbone": {"config": "backbone/config.json", "weights": ["backbone/model.safetensors"]},
            "tokenizer": {"json": "tokenizer.json", "config": "tokenizer_config.json"},
            "decision_weights": {"decision_head": "decision_head.safetensors"},
        },
    }
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document))
    hashes = {str(path.relative_to(folder)): sha256(path) for path in sorted(folder.rglob("*")) if path.is_file()}
    manifest = {
        "schema": "dev2-package-manifest/1",
        "profile": "qwen-full",
        "model_name": NAME,
        "max_input_tokens": 8192,
        "files_sha256": hashes,
        "calibration": None,
        "score_bias": {"file": "score_bias.json", "sha256": hashes["score_bias.json"], "offsets": OFFSETS},
    }
    (folder / "MODEL_MANIFEST.json").write_text(json.dumps(manifest))


def sha256(path):
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def canonical(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False)


def text_of(payload):
    return payload if isinstance(payload, str) else canonical(payload)


def options_of(question):
    """{key: description}, in the order of the prompt."""
    criteria = question.get("criteria") or {}
    if question["type"] == "score":
        return {str(level): description for level, description in enumerate(criteria)}
    return {"false": "No", "true": "Yes"} | criteria if len(criteria) < 2 else criteria


def encode(tokenizer, state, question):
    """A question's token ids, and the position of each option's last token."""
    head = f"Context:\n{text_of(state)}\n\nTask type: {question['type']}\nQuestion:\n"
    ids = tokenizer.encode(f"{head}{text_of(question['instructions'])}\nOptions:", add_special_tokens=False).ids
    candidates = []
    for key, description in options_of(question).items():
        body = canonical({"key": key, "description": description})
        ids += tokenizer.encode(f"\n<option>\n{body}\n</option>", add_special_tokens=False).ids
        candidates.append(len(ids) - 1)
    return ids + tokenizer.encode(TAIL, add_special_tokens=False).ids, candidates


def head_logits(weights, candidates, queries):
    from torch.nn.functional import gelu, layer_norm, linear

    width, size = weights["key.weight"].shape[::-1]
    c = layer_norm(candidates, (width,), weights["candidate_norm.weight"], weights["candidate_norm.bias"])
    q = layer_norm(queries, (width,), weights["query_norm.weight"], weights["query_norm.bias"])
    bilinear = (linear(c, weights["key.weight"]) * linear(q, weights["query.weight"])).sum(-1) / float(size) ** 0.5
    mixed = linear(c, weights["candidate_mlp.weight"], weights["candidate_mlp.bias"])
    mixed = gelu(mixed + linear(q, weights["query_mlp.weight"]))
    return bilinear + linear(mixed, weights["scalar.weight"]).squeeze(-1)


class Oracle:
    """A checkpoint in PyTorch, in fp32. A `traced` package holds its rotary frequencies in fp16."""

    def __init__(self, folder, traced=False):
        import torch
        from safetensors.torch import load_file
        from tokenizers import Tokenizer
        from transformers import AutoModel

        self.backbone = AutoModel.from_pretrained(folder / "backbone", dtype=torch.float32).eval()
        self.head = load_file(folder / "decision_head.safetensors")
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        bias = folder / "score_bias.json"
        self.offsets = json.loads(bias.read_text())["offsets"] if bias.exists() else {}
        if traced:
            frequencies = self.backbone.rotary_emb.inv_freq
            frequencies.copy_(frequencies.half())

    def question(self, state, question):
        """{key: probability}"""
        import torch

        ids, candidates = encode(self.tokenizer, state, question)
        with torch.inference_mode():
            hidden = self.backbone(torch.tensor([ids]), use_cache=False).last_hidden_state[0]
            logits = head_logits(self.head, hidden[candidates], hidden[-1:]).double()
            if question["type"] == "score" and str(len(logits)) in self.offsets:
                logits = logits + torch.tensor(self.offsets[str(len(logits))])
        return dict(zip(options_of(question), logits.softmax(0).tolist(), strict=True))

    def __call__(self, request):
        """{id: {key: probability}}"""
        return {name: self.question(request["state"], question) for name, question in request["questions"].items()}


def probabilities(reply):
    """A reply in the oracle's form."""
    return {
        name: {"false": 1 - answer["noul"], "true": answer["noul"]} if "noul" in answer else answer["probabilities"]
        for name, answer in reply["answers"].items()
    }


def largest_difference(expected, actual):
    """Between two results in the oracle's form."""
    assert {name: set(row) for name, row in expected.items()} == {name: set(row) for name, row in actual.items()}
    return max(abs(p - actual[name][key]) for name, row in expected.items() for key, p in row.items())


def trace(source, folder, sizes):
    import coremltools as ct
    import torch

    oracle = Oracle(source)

    class Packed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.backbone = oracle.backbone

        def forward(self, ids, positions, mask, candidates, queries):
            hidden = self.backbone.embed_tokens(ids)
            rotation = self.backbone.rotary_emb(hidden, positions)
            for layer in self.backbone.layers:
                hidden = layer(hidden, attention_mask=mask, position_embeddings=rotation)
            hidden = self.backbone.norm(hidden)[0]
            return head_logits(oracle.head, hidden.index_select(0, candidates), hidden.index_select(0, queries))

    functions = ct.utils.MultiFunctionDescriptor()
    costs = {}
    for length, slots in sizes:
        shapes = {"input_ids": (1, length), "position_ids": (1, length), "mask": (1, 1, length, length)}
        shapes |= {"cand_idx": (slots,), "query_idx": (slots,)}
        example = [
            torch.zeros(shape, dtype=torch.float32 if n == "mask" else torch.int32) for n, shape in shapes.items()
        ]
        with torch.no_grad():
            traced = torch.jit.trace(Packed().eval(), example, check_trace=False)
        name = f"L{length}_N{slots}"
        ct.convert(
            traced,
            inputs=[ct.TensorType(n, shape, np.float16 if n == "mask" else np.int32) for n, shape in shapes.items()],
            outputs=[ct.TensorType("logits", dtype=np.float32)],
            minimum_deployment_target=ct.target.iOS18,
            skip_model_load=True,
        ).save(str(folder / f"{name}.mlpackage"))
        functions.add_function(str(folder / f"{name}.mlpackage"), "main", name)
        functions.default_function_name = name
        costs[name] = length / 18
    ct.utils.save_multifunction(functions, str(folder / "Decision2KaiPacked.mlpackage"))
    for name in costs:
        shutil.rmtree(folder / f"{name}.mlpackage")
    config = {"model_name": NAME, "package": "Decision2KaiPacked.mlpackage", "pad_token_id": PAD_ID, "functions": costs}
    (folder / "coreml_config.json").write_text(json.dumps(config))
    for name in ("tokenizer.json", "decision_config.json", "score_bias.json"):
        shutil.copyfile(Path(source) / name, folder / name)
