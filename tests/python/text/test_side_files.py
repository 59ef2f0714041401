"""Tokens that only the files beside tokenizer.json list, against transformers."""

import itertools
import random

import pytest

from support.small_checkpoints import SPECIAL_TOKENS, write_json, write_tokenizer
from support.tokenizer_probe import PARSE_SPECIAL, SKIP_SPECIAL, Pair

FIRST_ADDED = 260
CONFIG, MAP, OLDER = "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"


def token(content, **flags):
    return (
        {"content": content}
        | dict.fromkeys(["lstrip", "rstrip", "normalized", "single_word", "special"], False)
        | flags
    )


def decoder(*tokens):
    """Lists tokenizer.json's tokens and then these, last id first."""
    listed = [*(token(text, special=True) for text in SPECIAL_TOKENS), *tokens]
    return {"added_tokens_decoder": {str(FIRST_ADDED + i): listed[i] for i in reversed(range(len(listed)))}}


LAYOUTS = {
    "numbered": {CONFIG: decoder(token("<a>", special=True), token("<b>"), token("<c>", lstrip=True, rstrip=True))},
    "a gap in the ids": {CONFIG: {"added_tokens_decoder": {"300": token("<a>"), "290": token("<b>", special=True)}}},
    "other flags": {CONFIG: {"added_tokens_decoder": {"262": token("<|im_end|>", special=True, rstrip=True)}}},
    "in the vocabulary": {CONFIG: {"added_tokens_decoder": {"259": token("in")}}},
    "named": {CONFIG: {"pad_token": "<a>", "bos_token": "<b>", "image_token": "<c>"}},
    "named and numbered": {CONFIG: decoder(token("<a>")) | {"eos_token": "<a>", "pad_token": "<b>"}},
    "extra": {CONFIG: {"extra_special_tokens": ["<c>", "<a>"], "eos_token": "<b>"}},
    "extra by name": {CONFIG: {"extra_special_tokens": {"image_token": "<a>"}}},
    "additional": {CONFIG: {"additional_special_tokens": ["<b>", "<a>", "<|im_start|>"]}},
    "older file": {CONFIG: {}, OLDER: {"<a>": 264, "<b>": 263}},
    "older map": {CONFIG: {"eos_token": "<c>"}, MAP: {"eos_token": token("<a>"), "additional_special_tokens": ["<b>"]}},
    "both older files": {CONFIG: {}, OLDER: {"<a>": 263, "<b>": 264}, MAP: {"pad_token": "<b>"}},
    "older files beside a newer config": {CONFIG: decoder(), OLDER: {"<a>": 263}, MAP: {"pad_token": "<b>"}},
    "split": {CONFIG: decoder(token("<a>", special=True), token("<b>")) | {"split_special_tokens": True}},
}


def write(folder, files):
    write_tokenizer(folder)
    for name, content in files.items():
        write_json(folder / name, content)
    return folder


@pytest.mark.parametrize("layout", LAYOUTS)
def test_ids_and_text_are_those_of_transformers(probe, tmp_path, layout):
    from transformers import PreTrainedTokenizerFast

    folder = write(tmp_path / "model", LAYOUTS[layout])
    reference = PreTrainedTokenizerFast.from_pretrained(folder)
    rng = random.Random(1)
    texts = ["".join(rng.choices(["<a>", "<b>", "<c>", "<|im_end|>", " ", "the", "in"], k=8)) for _ in range(50)]
    ids = reference(texts, add_special_tokens=False)["input_ids"]
    ours = Pair(probe, folder / "tokenizer.json", tmp_path)
    assert ours.ask([{"text": text, "flags": PARSE_SPECIAL} for text in texts]) == ids
    every = list(itertools.chain(*ids))
    assert ours.ask([{"ids": every, "flags": SKIP_SPECIAL}]) == [reference.decode(every, skip_special_tokens=True)]


@pytest.mark.quick
@pytest.mark.parametrize(
    "files", [{CONFIG: {"added_tokens_decoder": {"x": token("<a>")}}}, {CONFIG: []}, {OLDER: {"<a>": "263"}}]
)
def test_a_damaged_side_file_is_named(pippin, tmp_path, files):
    assert next(iter(files)) in pippin.fails("tokenize", write(tmp_path, files), input="a")
