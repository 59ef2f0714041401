"""Text stays text: a message spells no mark, and no control code reaches a terminal."""

import contextlib
import json
import os
import subprocess

import pytest

from support import small_checkpoints as small

pytestmark = pytest.mark.quick

TEMPLATE = (
    "{% for m in messages %}{{ '<|' + m.role + '|>' }}{{ m.content }}[END]<|im_end|>\n{% endfor %}"
    "{{ tools | tojson if tools }}{{ documents | tojson if documents }}{% if False %}{{ '<cite>' }}{% endif %}"
)
# Written by the template as text, in a string, and in parts; and one that only the model writes.
MARKS = ["[END]", "<cite>", "<|user|>", "<think>"]
WORD = "hemoglobin"
CONTROLS = "\x1b]0;title\x07\x9b2J\x7f\b\u202e"


def add_tokens(folder, texts, **flags):
    """The ids of these new tokens, which are not special."""
    content = json.loads((folder / "tokenizer.json").read_text())
    added = content["added_tokens"]
    ids = {text: added[-1]["id"] + 1 + i for i, text in enumerate(texts)}
    added += [added[0] | {"id": ids[text], "content": text, "special": False} | flags for text in texts]
    small.write_json(folder / "tokenizer.json", content)
    return ids


@pytest.mark.parametrize("normalized", [False, True])
def test_who_may_spell_a_mark(pippin, tmp_path, normalized):
    small.write_tokenizer(tmp_path)
    content = json.loads((tmp_path / "tokenizer.json").read_text())
    small.write_json(tmp_path / "tokenizer.json", content | {"normalizer": {"type": "NFKC"}})
    ids = add_tokens(tmp_path, [*MARKS, WORD], normalized=normalized) | {"<|im_end|>": 262}
    (tmp_path / "chat_template.jinja").write_text(TEMPLATE)
    typed = " ".join(ids) + " \uff1cthink\uff1e" * normalized  # NFKC makes these brackets plain.

    def spelled(role, *args, variable=None):
        """The tokens that the typed text adds to the prompt."""

        def prompt(text):
            messages = json.dumps([{"role": role, "content": "" if variable else text}])
            variables = json.dumps({variable: [{"text": text}]} if variable else {})
            options = ["--messages", "-", "--template-kwargs", variables, *args]
            return pippin.json("tokenize", tmp_path, *options, input=messages)["ids"]

        without, full = prompt(""), prompt(typed)
        assert ids["[END]"] in without and (ids["<|user|>"] in without) == (role == "user")
        return [text for text in ids if full.count(ids[text]) > without.count(ids[text])]

    for role in ["user", "tool", "ipython"]:
        assert spelled(role) == [WORD], role
    for variable in ["tools", "documents"]:
        assert spelled("user", variable=variable) == [WORD], variable
    for role in ["system", "assistant"]:
        assert spelled(role) == [*MARKS, WORD], role
    assert spelled("user", "--parse-special") == list(ids)


def test_merging_spells_no_mark(pippin, tmp_path):
    small.write_tokenizer(tmp_path)
    small.write_json(tmp_path / "tokenizer_config.json", {"eos_token": "the", "chat_template": small.TEMPLATE})
    [the] = pippin.json("tokenize", tmp_path, input="the")["ids"]
    messages = json.dumps([{"role": "user", "content": "the"}])
    ids = pippin.json("tokenize", tmp_path, "--messages", "-", input=messages)["ids"]
    assert the not in ids and b"\nthe" in bytes(i for i in ids if i < 256)


@pytest.mark.parametrize("make", [small.decision_model, small.language_model])
@pytest.mark.parametrize("mark", ["<|im_end|>", "<think>"])
def test_a_decision_spells_no_mark_unless_asked(pippin, tmp_path, make, mark):
    add_tokens(make(tmp_path), ["<think>"])

    def length(text, *args):
        question = {"type": "choice", "instructions": text, "criteria": {text: None, "other": {"note": text}}}
        request = json.dumps({"state": {"body": text}, "questions": {"q": question}})
        return json.loads(pippin("decide", tmp_path, *args, input=request).stdout)["usage"]["input_tokens"]

    lookalike = mark.replace(">", "}")
    assert length(mark) == length(lookalike)
    assert length(mark, "--parse-special") == length("!")


def test_a_piped_document_comes_before_the_prompt(pippin, tmp_path):
    model = small.language_model(tmp_path / "model")

    def prompt(*args, **options):
        return pippin.json("run", model, "--max-new-tokens", 1, *args, **options)["prompt_tokens"]

    assert prompt("Sum up", input="A report.\r\n") == prompt("A report.\n Sum up") != prompt("Sum up")
    assert prompt("--raw", "b", input="a") == prompt("--raw", "ab")
    messages = json.dumps([{"role": "system", "content": "s"}])
    (tmp_path / "m.json").write_text(messages)
    expected = prompt("--system", "s", "a")
    assert prompt("--messages", tmp_path / "m.json", input="a") == expected
    assert prompt("--messages", "-", "a", input=messages) == expected


def on_terminal(pippin, *args, input=""):
    """What a command shows on a terminal, without pippin's own clearing of the line."""
    master, slave = os.openpty()
    with subprocess.Popen([pippin, *map(str, args)], stdin=subprocess.PIPE, stdout=slave, stderr=slave) as process:
        os.close(slave)
        process.stdin.write(input.encode())
        process.stdin.close()
        shown = b""
        with contextlib.suppress(OSError):
            while piece := os.read(master, 1 << 16):
                shown += piece
    os.close(master)
    return shown.decode().replace("\r\x1b[K", "")


def test_no_control_code_reaches_a_terminal(pippin, tmp_path):
    model = small.language_model(tmp_path / "model")
    add_tokens(model, [CONTROLS])
    small.write_json(model / "tokenizer_config.json", {"chat_template": small.TEMPLATE})  # Nothing ends the answer.
    babble = ["run", model, "Hi", "--temperature", 1000, "--seed", 1, "--max-new-tokens", 3000]
    assert CONTROLS in pippin(*babble).stdout  # A program gets the model's own bytes.

    pippin("convert", model, "--output", tmp_path / "release/m.mlpackage", "--quantize", "fp16")
    spec = tmp_path / "release/m.mlpackage/Data/com.apple.CoreML/model.mlmodel"
    spec.write_bytes(spec.read_bytes().replace(b"pippin.source", "\x1b]0;title\x07\x9b.".encode()))
    request = {"state": "x", "questions": {CONTROLS: {"type": "noul", "instructions": "Is it?"}}}
    refusing = tmp_path / "refusing"
    small.write_tokenizer(refusing)
    (refusing / "chat_template.jinja").write_text(f"{{{{ raise_exception('{CONTROLS}') }}}}")
    outputs = [
        on_terminal(pippin, *babble),
        on_terminal(pippin, "inspect", tmp_path / "release"),
        pippin("inspect", tmp_path / "release").stdout,
        on_terminal(pippin, "decide", model, input=json.dumps(request)),
        on_terminal(pippin, "tokenize", refusing, "--messages", "-", input='[{"role": "user"}]'),
        on_terminal(pippin, "tokenize", model, "--json", input=CONTROLS),
    ]
    for shown in outputs:
        assert "\\u009b" in shown and not set(shown) & set("\x1b\x07\x9b\x7f\b\u202e")
    assert json.loads(outputs[-1])["text"] == CONTROLS


@pytest.mark.parametrize("kind", ["BPE", "Unigram", "WordPiece"])
@pytest.mark.parametrize("normalized", [False, True])
def test_a_mark_in_the_models_own_vocabulary_stays_text(pippin, tmp_path, kind, normalized):
    tokens = ["?", "[E]", "[E", *"▁[E]a"]
    vocab = {token: number for number, token in enumerate(tokens)}
    model = {
        "BPE": {"vocab": vocab, "merges": ["[ E", "[E ]"]},
        "Unigram": {"vocab": [[token, -1.0] for token in tokens], "unk_id": 0},
        "WordPiece": {
            "vocab": vocab,
            "unk_token": "?",
            "continuing_subword_prefix": "",
            "max_input_chars_per_word": 99,
        },
    }[kind]
    steps = [{"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]
    content = {
        "added_tokens": [{"content": "[E]", "normalized": normalized}],
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "model": model | {"type": kind},
    }
    small.write_json(tmp_path / "tokenizer.json", content)
    (tmp_path / "chat_template.jinja").write_text("{{ messages[0].content }}a [E]")
    messages = json.dumps([{"role": "user", "content": "[E] [E]a[E]"}])
    ids = pippin.json("tokenize", tmp_path, "--messages", "-", input=messages)["ids"]
    assert ids.index(vocab["[E]"]) == len(ids) - 1 and ids.count(vocab["]"]) == 3
