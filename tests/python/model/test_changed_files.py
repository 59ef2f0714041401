"""A model whose files are overwritten gives its own answers or an error, and never dies."""

import json
import os
import shutil
import sys

import numpy as np
import pytest

import pippin as library
from support import small_checkpoints as small
from support.serving import COMPLETE, DECIDE, QUESTIONS, Server

GREEDY = {"prompt": "the thin hello", "temperature": 0, "max_tokens": 6, "ignore_eos": True, "logprobs": 1}
DECISION = {"state": "I was charged twice.", "questions": QUESTIONS}


def weight_files(folder):
    found = [*folder.rglob("*.safetensors"), *folder.rglob("weight.bin")]
    assert found
    return found


def scramble(folder):
    for path in weight_files(folder):
        path.write_bytes(bytes([0x31]) * path.stat().st_size)


def empty(folder):
    for path in folder.rglob("*"):
        if path.is_file():
            os.truncate(path, 0)


def with_vocabulary(folder, size):
    small.language_model(folder)
    small.write_json(folder / "config.json", small.CONFIG | {"vocab_size": size})
    shapes = small.ENDS | small.under("model.layers.0.", small.LAYER)
    small.write_weights(folder / "model.safetensors", shapes | {"model.embed_tokens.weight": (size, small.HIDDEN)})
    return folder


@pytest.mark.parametrize("math", ["fast", "exact"])
def test_a_server_keeps_its_models(pippin, tmp_path, math):
    chats = {"plain": small.language_model(tmp_path / "plain"), "hybrid": small.hybrid(tmp_path / "hybrid")}
    chats["fp32"] = small.language_model(tmp_path / "fp32")
    shapes = small.ENDS | small.under("model.layers.0.", small.LAYER)
    small.write_weights(chats["fp32"] / "model.safetensors", shapes, np.float32)
    for kind in ["int8", "int4", "lut4"]:
        chats[kind] = tmp_path / kind
        pippin("convert", chats["plain"], "--quantize", kind, "--output", chats[kind] / "m.mlpackage", "--threads", 1)
    models = [*chats.values(), small.decision_model(tmp_path / "decision")]
    drafter = small.drafter(tmp_path / "drafter")

    def answers(server, drafting):
        texts = [server.json(COMPLETE, {**GREEDY, "model": name})["choices"] for name in chats]
        decisions = [server.json(DECIDE, {**DECISION, "model": model.name}) for model in models]
        drafted = drafting.json(COMPLETE, GREEDY)
        return texts, decisions, drafted["choices"], drafted["timings"]["drafted_tokens"]

    def start(*arguments):
        return Server(pippin, *arguments, "--math", math)

    drafted = [chats["plain"], "--draft", drafter, "--draft-block", 3]
    if math == "exact":
        drafted = [chats["plain"], "--quantize", "int4"]
    with start(*models) as first, start(*drafted) as first_drafting:
        expected = answers(first, first_drafting)
    with start(*models) as server, start(*drafted) as drafting:
        for change in [scramble, empty]:
            change(tmp_path)
            assert answers(server, drafting) == expected


def test_a_large_table_stays_in_its_file_and_is_checked(pippin, tmp_path):
    folder = with_vocabulary(tmp_path / "model", 400_000)
    weights = folder / "model.safetensors"
    content, times = weights.read_bytes(), weights.stat()
    with Server(pippin, folder, "--math", "exact") as exact:
        expected = exact.json(COMPLETE, GREEDY)["choices"][0]["text"]
    with Server(pippin, folder) as server:
        if sys.platform == "linux" and "asan" not in open(f"/proc/{server.process.pid}/maps").read():  # noqa: SIM115
            assert server.status("RssAnon") * 1024 < 1.5 * len(content)
        assert server.json(COMPLETE, GREEDY)["choices"][0]["text"] == expected
        for change in [scramble, empty]:
            change(folder)
            os.utime(weights, ns=(times.st_atime_ns, times.st_mtime_ns))
            assert f"{weights}: has changed" in server.json(COMPLETE, GREEDY, status=500)["error"]["message"]
        weights.write_bytes(content)
        assert server.json(COMPLETE, GREEDY)["choices"][0]["text"] == expected
        shutil.rmtree(folder)
        assert server.json(COMPLETE, GREEDY)["choices"][0]["text"] == expected


@pytest.mark.parametrize("change", [scramble, empty])
def test_weights_that_change_before_they_are_packed_are_refused(tmp_path, change):
    folder = small.language_model(tmp_path)
    os.utime(folder / "model.safetensors", (0, 0))
    with library.Model(folder, threads=1) as model:
        change(folder)
        with pytest.raises(library.Error, match=r"model\.safetensors: has changed"):
            model.prepare()


def test_another_models_tokenizer_is_not_taken_up(tmp_path):
    folder = small.language_model(tmp_path)
    with library.Model(folder, threads=1) as model:
        (folder / "tokenizer.json").write_text((folder / "tokenizer.json").read_text() + " ")
        with pytest.raises(library.Error, match=r"tokenizer\.json: has changed"):
            model.generate("a", max_tokens=1)


def test_nor_are_another_models_merges(tmp_path):
    folder = small.language_model(tmp_path)
    small.write_json(folder / "vocab.json", json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"])
    (folder / "tokenizer.json").unlink()
    (folder / "merges.txt").write_text("t h\n")
    with library.Model(folder, threads=1) as model:
        (folder / "merges.txt").write_text("t h\ni n\n")
        with pytest.raises(library.Error, match=r"merges\.txt: has changed"):
            model.generate("a", max_tokens=1)
