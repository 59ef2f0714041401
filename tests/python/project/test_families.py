"""A family is one entry in src/checkpoint/families/, and no other source knows its name."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.quick

ROOT = Path(__file__).resolve().parents[3]
FAMILIES = Path("src/checkpoint/families")
# ANEMLL's files start with this word, whatever their family, where meta.yaml gives no prefix.
ANEMLL_STEM = ' : "llama"'
TOKENIZERS = Path("src/text/tokenizer")  # Their parts are named after the models that brought them.


def family_names(root):
    """Each model_type of the table, without its version."""
    text = "".join(path.read_text() for path in (root / FAMILIES).glob("*.c"))
    return set(re.findall(r'\.model_type = "([a-z]+)', text))


def mentions(root):
    pattern = re.compile(f"(?<![a-z])({'|'.join(family_names(root))})", re.IGNORECASE)
    for path in sorted(path for top in ["src", "cli", "server"] for path in (root / top).rglob("*") if path.is_file()):
        name, text = path.relative_to(root), path.read_text(errors="replace")
        if name.is_relative_to("src/conventions"):
            text = text.replace(ANEMLL_STEM, "")
        text = re.sub("#define DEFAULT_MODEL .*", "", text)
        if not any(name.is_relative_to(exempt) for exempt in (FAMILIES, TOKENIZERS)):
            yield from (f"{name}: {word}" for word in pattern.findall(text))


def test_no_other_file_names_a_family():
    assert family_names(ROOT) >= {"llama", "qwen"}
    assert list(mentions(ROOT)) == []


def test_names_are_found_in_comments_and_symbols(tmp_path):
    files = {FAMILIES / "a.c": '.model_type = "llama4"', "cli/a.c": "/* Ollama, Llama */", "src/a.h": "ROPE_LLAMA3"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(mentions(tmp_path)) == ["cli/a.c: Llama", "src/a.h: LLAMA"]


def test_a_plain_family_is_short():
    assert len((ROOT / FAMILIES / "qwen2.c").read_text().splitlines()) < 60
