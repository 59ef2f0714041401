"""vocab.json with merges.txt, against transformers, and wherever a tokenizer is looked for."""

import pytest
from tokenizers import Tokenizer

from support.mock_hub import NAME, MockHub, content_of
from support.small_checkpoints import SPECIAL_TOKENS, language_model, write_json, write_tokenizer

TEXT = "in the 12 e\u0301 IT'S<|endoftext|> <s>the <mask>\n\n<|im_end|>"


def make_slow(folder, **config):
    Tokenizer.from_file(str(folder / "tokenizer.json")).model.save(str(folder))
    (folder / "tokenizer.json").unlink()
    write_json(folder / "tokenizer_config.json", config)
    return folder


@pytest.mark.parametrize(
    "config",
    [
        {"tokenizer_class": "Qwen2Tokenizer", "additional_special_tokens": ["<|im_end|>"]},
        {"tokenizer_class": "Qwen2TokenizerFast", "add_prefix_space": True, "unk_token": None, "eos_token": "<s>"},
        {"tokenizer_class": "GPT2Tokenizer", "add_bos_token": True, "add_prefix_space": True},
        {"tokenizer_class": "RobertaTokenizer"},
        {},
    ],
    ids=lambda config: config.get("tokenizer_class", "by model_type"),
)
def test_ids_are_those_of_transformers(pippin, tmp_path, config):
    from transformers import AutoTokenizer

    write_tokenizer(tmp_path)
    make_slow(tmp_path, **config)
    if not config:
        write_json(tmp_path / "config.json", {"model_type": "gpt2"})
    expected = AutoTokenizer.from_pretrained(tmp_path).encode(TEXT)
    assert pippin.json("tokenize", tmp_path, input=TEXT)["ids"] == expected
    merges = tmp_path / "merges.txt"
    merges.write_bytes(b"\xef\xbb\xbf" + merges.read_bytes().replace(b"\n", b"\r\n"))
    assert pippin.json("tokenize", tmp_path, input=TEXT)["ids"] == expected


def test_refusals(pippin, tmp_path):
    write_tokenizer(tmp_path)
    make_slow(tmp_path, tokenizer_class="CLIPTokenizer")
    assert "not CLIPTokenizer" in pippin.fails("tokenize", tmp_path)
    write_json(tmp_path / "tokenizer_config.json", {"tokenizer_class": "GPT2Tokenizer"})
    (tmp_path / "merges.txt").write_text("x y\n")
    assert "vocab.json with merges.txt: merge 0 needs a token" in pippin.fails("tokenize", tmp_path)


def test_pulling_converting_and_validating(pippin, tmp_path):
    source, release = tmp_path / "source", tmp_path / "release"
    source.mkdir()
    language_model(source)
    options = ["in the", "--raw", "--max-new-tokens", 4, "--temperature", 0]
    expected = pippin.json("run", source, *options)["tokens"]
    make_slow(source, tokenizer_class="GPT2Tokenizer", additional_special_tokens=SPECIAL_TOKENS)
    with MockHub() as hub:
        hub.publish(content_of(source))
        assert pippin.json("run", NAME, *options, env=hub.environment(tmp_path / "home"))["tokens"] == expected
    pippin("convert", source, "--output", release / "a.mlpackage", "--quantize", "fp16")
    assert pippin.json("run", release / "a.mlpackage", *options)["tokens"] == expected
    assert "are the source's" in pippin("validate", release, "--against", source).stdout
    (release / "merges.txt").write_text("t h\n")
    assert "cuts text into others" in pippin.run("validate", release, "--against", source).stdout
