"""Full-size tokenizer.json files: from the hub, or built from the tables in Qwen's, Meta's and Mistral's packages.

`vocabulary(cached, name)` is a folder that holds one. `cached` is the fixture of that name.
"""

import base64
import shutil
import struct
from importlib.metadata import distribution

PUBLISHED = {
    "t5": "google-t5/t5-small",
    "xlm-r": "FacebookAI/xlm-roberta-base",
    "bert": "google-bert/bert-base-uncased",
}
CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
PATTERNS = {
    "qwen3": CONTRACTIONS + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES,
    # Qwen3.5's rule, which keeps marks with their letters, over Qwen3's ranks.
    "qwen3.5": CONTRACTIONS + r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|" + SPACES,
    "llama3": CONTRACTIONS + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES,
}

QWEN_SPECIAL = [
    f"<|{name}|>"
    for name in ["endoftext", "im_start", "im_end"]
    + [f"{kind}_{edge}" for kind in ["object_ref", "box", "quad", "vision"] for edge in ["start", "end"]]
    + ["vision_pad", "image_pad", "video_pad"]
]
QWEN_ORDINARY = [
    *["<tool_call>", "</tool_call>"],
    *[f"<|{name}|>" for name in ["fim_prefix", "fim_middle", "fim_suffix", "fim_pad", "repo_name", "file_sep"]],
    *["<tool_response>", "</tool_response>", "<think>", "</think>"],
]
LLAMA_SPECIAL = [
    f"<|{name}|>"
    for name in ["begin_of_text", "end_of_text", "reserved_special_token_0", "reserved_special_token_1"]
    + ["finetune_right_pad_id", "reserved_special_token_2", "start_header_id", "end_header_id"]
    + ["eom_id", "eot_id", "python_tag"]
    + [f"reserved_special_token_{number}" for number in range(3, 248)]
]


def read_ranks(package, path):
    """The vocabulary and the merges: every way to cut a token into two others, in the order of the ranks."""
    visible = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    stand_ins = {byte: 0x100 + place for place, byte in enumerate(sorted(set(range(256)) - set(visible)))}
    rows = map(str.split, distribution(package).locate_file(path).read_text().splitlines())
    ids = {base64.b64decode(token).decode("latin-1").translate(stand_ins): int(rank) for token, rank in rows}
    return ids, merges_of(ids)


def merges_of(ids):
    cuts = ((token[:at], token[at:]) for token in ids for at in range(1, len(token)))
    merges = [(left, right) for left, right in cuts if left in ids and right in ids]
    return sorted(merges, key=lambda pair: (ids[pair[0] + pair[1]], ids[pair[0]], ids[pair[1]]))


def read_pieces(package, path):
    """The tokens and scores that start a SentencePiece model, a protocol buffer. Each entry's size fits in a byte."""
    data, at, pieces = distribution(package).locate_file(path).read_bytes(), 0, []
    while data[at] == 0x0A:
        end = at + 4 + data[at + 3]
        pieces.append((data[at + 4 : end].decode(), *struct.unpack_from("<f", data, end + 1)))
        at += 2 + data[at + 1]
    return pieces


def byte_fallback(name):
    """Mistral 7B's tokens with the steps of its own file, of Llama 2's older one, or of Gemma's."""
    from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

    pieces = read_pieces("mistral-common", "mistral_common/data/tokenizer.model.v1")
    ids = {token: number for number, (token, _) in enumerate(pieces)}
    merges = sorted(merges_of(ids), key=lambda pair: -pieces[ids[pair[0] + pair[1]]][1])
    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", left=1)]
    tokenizer.decoder = decoders.Sequence(steps[:3] if name == "gemma" else steps)
    if name == "mistral":
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    elif name == "llama2":
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    return tokenizer


def build(name):
    from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

    if name in ("mistral", "llama2", "gemma"):
        return byte_fallback(name)
    if name == "llama3":
        ranks = read_ranks("llama-models", "llama_models/llama3/tokenizer.model")
        tokenizer = Tokenizer(models.BPE(*ranks, ignore_merges=True))
        tokenizer.add_special_tokens(LLAMA_SPECIAL)
        begin = LLAMA_SPECIAL[0]
        template = processors.TemplateProcessing(single=f"{begin} $A", special_tokens=[(begin, 128000)])
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(trim_offsets=False), template])
    else:
        tokenizer = Tokenizer(models.BPE(*read_ranks("dashscope", "dashscope/resources/qwen.tiktoken")))
        tokenizer.normalizer = normalizers.NFC()
        tokenizer.add_special_tokens(QWEN_SPECIAL)
        tokenizer.add_tokens([AddedToken(text, normalized=False) for text in QWEN_ORDINARY])
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(PATTERNS[name]), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def write(name, path):
    """A published file is copied as it is, since saving it again would change its spelling and its scores."""
    from huggingface_hub import hf_hub_download

    if name in PUBLISHED:
        shutil.copyfile(hf_hub_download(PUBLISHED[name], "tokenizer.json"), path)
    else:
        build(name).save(str(path), pretty=False)


def vocabulary(cached, name):
    """`name` is a key of PATTERNS or PUBLISHED, or "mistral", "llama2" or "gemma"."""
    return cached(f"vocabulary-{name}-1", lambda folder: write(name, folder / "tokenizer.json"))
