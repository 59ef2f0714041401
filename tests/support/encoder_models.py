"""Encoders, and sentence-transformers' embeddings of TEXTS. The tiny ones have random weights, and it saved them."""

import json
import re
from pathlib import Path

import numpy as np

from support import ROOT, cache

REVISION = 1  # Part of the cache's names.
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
LONG = (ROOT / "tests/data/prose.txt").read_text()[:6000]  # Past the length of every model.
TEXTS = [
    "I was charged twice for one transfer.",
    "WHERE is my Card?",
    "",
    "  two  spaces\tand a\nline break ",
    "Où est ma carte ? İstanbul ΟΔΟΣ 银行卡丢了 カード 🙂",
    "x",
    LONG,
]
TINY = ["bert", "roberta", "xlm-roberta", "modules", "prompts"]


def tiny(name: str) -> Path:
    """Beside the folder lies NAME.npz: the embeddings by default, and under each prompt's name."""
    return cache.cached(f"tiny-encoders-{REVISION}", make_tiny) / name


def expected(name: str, key: str = "default") -> np.ndarray:
    return np.load(f"{tiny(name)}.npz")[key]


def published(repository: str) -> Path:
    """Nothing is asked of the hub once the files are there."""
    from huggingface_hub import snapshot_download

    def fetch(folder: Path) -> None:
        (folder / "snapshot").symlink_to(snapshot_download(repository, allow_patterns=["*.json", "model.safetensors"]))

    return (cache.cached(f"encoder-{repository.replace('/', '--')}", fetch) / "snapshot").resolve()


def published_embeddings(repository: str) -> np.ndarray:
    def make(folder: Path) -> None:
        from sentence_transformers import SentenceTransformer

        model = SentenceTransformer(str(published(repository)), device="cpu")
        np.save(folder / "expected.npy", model.encode(TEXTS, batch_size=1))

    return np.load(cache.cached(f"embeddings-{REVISION}-{repository.replace('/', '--')}", make) / "expected.npy")


def cosines(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    assert a.shape == b.shape
    return (a * b).sum(-1, dtype=np.float64) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


def edit_json(path: Path, **changes: object) -> None:
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def make_tokenizer(family: str, **settings: object):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import BertTokenizer, PreTrainedTokenizerFast

    letters = sorted(set("".join(TEXTS).lower() + "".join(TEXTS)) - set(" \t\n"))
    words = sorted(set(re.findall("[a-z]{2,}", LONG[:1500] + " ".join(TEXTS[:2]))))
    if family == "bert":
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{c}" for c in letters), *words]
        return BertTokenizer({token: i for i, token in enumerate(tokens)}, **settings)
    special = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    pieces = [*special.values(), "▁", *letters, *(f"▁{word}" for word in words)]
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], 3))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special, **settings)


def randomize(module) -> None:
    """Large enough for attention to be sharp, and for every gain and bias to matter."""
    import torch

    random = np.random.default_rng(1)
    for name, parameter in module.named_parameters():
        spread = 1.5 / parameter.shape[1] ** 0.5 if parameter.ndim == 2 else 0.2
        centre = name.lower().endswith("norm.weight")
        parameter.data = torch.from_numpy(random.normal(centre, spread, parameter.shape)).float()


def make_tiny(folder: Path) -> None:
    import torch
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules as st
    from transformers import AutoConfig, AutoModel, AutoModelForMaskedLM

    def backbone(name, family, kind=AutoModel, dtype=torch.float32, **settings):
        tokenizer = make_tokenizer("bert" if family == "bert" else "unigram", **settings)
        sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
        config = AutoConfig.for_model(family, vocab_size=len(tokenizer), max_position_embeddings=72, **sizes)
        model = kind.from_config(config)
        randomize(model)
        model.to(dtype).save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)
        edit_json(folder / name / "tokenizer_config.json", tokenizer_class=type(tokenizer).__name__)
        return str(folder / name)

    def save(name, *later, **settings):
        for module in later:
            randomize(module)
        first = st.Transformer(backbone("scratch", "bert", do_lower_case=name == "bert"), max_seq_length=64)
        SentenceTransformer(modules=[first, *later], device="cpu", **settings).save(
            str(folder / name), create_model_card=False
        )

    save("bert", st.Pooling(64), st.Normalize())
    backbone("roberta", "roberta", AutoModelForMaskedLM, model_max_length=70)
    backbone("xlm-roberta", "xlm-roberta", dtype=torch.bfloat16, model_max_length=60, truncation_side="left")
    modes = st.Pooling.POOLING_MODES[::-1]
    dense = [st.Dense(384, 48, use_residual=True), st.Dropout(), st.Dense(48, 48, False, torch.nn.GELU())]
    save("modules", st.Pooling(64, modes), *dense, st.LayerNorm(48), st.Normalize(), truncate_dim=40)
    prompts = {"query": "Find The Answer: ", "passage": "text "}
    save("prompts", st.Pooling(64, modes, include_prompt=False), prompts=prompts, default_prompt_name="query")
    edit_json(folder / "prompts/sentence_bert_config.json", do_lower_case=True, max_seq_length=50)

    for name in TINY:
        model = SentenceTransformer(str(folder / name), device="cpu", model_kwargs={"dtype": torch.float32})
        found = {key: model.encode(TEXTS, prompt_name=key) for key in model.prompts}
        special = model.encode(["a [SEP] b <pad> c </s>"])
        np.savez(
            folder / name, default=model.encode(TEXTS), bare=model.encode(TEXTS, prompt=""), special=special, **found
        )
