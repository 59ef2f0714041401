"""`pippin embed`: where its texts come from, and where the embeddings go."""

import io
import json
import shutil

import numpy as np
import pytest

import pippin as binding
from support.encoder_models import TEXTS, tiny
from support.mock_hub import NAME, MockHub, content_of

THREE = ["I was charged twice.", "", 'Where, "exactly", is it?']


@pytest.fixture(scope="module")
def model():
    return tiny("bert")


@pytest.fixture(scope="module")
def wanted(model):
    return binding.Model(model).embed(THREE)


def rows_of(result):
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    return rows, np.array([row["embedding"] for row in rows], np.float32)


def test_texts_and_lines(pippin, model, wanted):
    rows, found = rows_of(pippin("embed", model, *(f"--text={text}" for text in THREE)))
    assert (found == wanted).all() and [row["line"] for row in rows] == [1, 2, 3] and rows[1]["tokens"] == 2
    assert rows_of(pippin("embed", model, input="\ufeff" + "\r\n".join(THREE) + "\r\n"))[0] == rows
    piped = pippin("embed", model, "--format", "npy", "--encoding", "utf-16", input="\n".join(THREE).encode("utf-16"))
    assert (np.load(io.BytesIO(piped.stdout)) == wanted).all()


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.csv", 'id,Text\n007,I was charged twice.\n8,\n9,"Where, ""exactly"", is it?"\n', []),
        ("a.txt", 'id;what\n007;I was charged twice.\n8;\n9;"Where, ""exactly"", is it?"', ["--text-column", "WHAT"]),
        ("a.jsonl", "".join(json.dumps({"id": "007", "text": text}) + "\n" for text in THREE), []),
    ],
    ids=["csv", "named", "jsonl"],
)
def test_tables(pippin, model, wanted, tmp_path, name, content, options):
    (tmp_path / name).write_text(content)
    rows, found = rows_of(pippin("embed", model, tmp_path / name, "--id-column", "id", *options))
    assert (found == wanted).all() and rows[0]["id"] == "007"
    pippin("embed", model, tmp_path / name, "--output", tmp_path / "out.npy", *options)
    assert (np.load(tmp_path / "out.npy") == wanted).all()


def test_more_texts_than_are_held_at_once(pippin, model, tmp_path):
    texts = [f"x {i}" for i in range(1100)]
    pippin("embed", model, "--output", tmp_path / "out.npy", input="\n".join(texts))
    assert (np.load(tmp_path / "out.npy") == binding.Model(model).embed(texts)).all()


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.txt", "x\n" + "x " * 63, [], "a.txt: line 2: the text has 65 tokens; the limit is 64; --truncate"),
        ("a.txt", "", [], "there are no texts"),
        ("a.txt", "x", ["--prompt-name", "title"], "pippin: the model has no prompt named 'title'"),
        ("a.csv", "subject,body\na,b\n", [], "give --text-column, one of: subject, body"),
        ("a.csv", "id,text\n1,b\n", ["--text-column", "txt"], "txt"),
        ("a.csv", "id,text\n1,b\n2,c,d\n", [], "a.csv: line 3"),
        ("a.jsonl", '{"text": "a"}\n{"text": null}\n', [], "line 2: 'text' is missing, or not a string"),
    ],
    ids=range(7),
)
def test_a_failure_leaves_the_output_alone(pippin, model, tmp_path, name, content, options, message):
    (tmp_path / name).write_text(content)
    (tmp_path / "out.npy").write_text("earlier")
    assert message in pippin.fails("embed", model, tmp_path / name, "--output", tmp_path / "out.npy", *options)
    assert (tmp_path / "out.npy").read_text() == "earlier" and len(list(tmp_path.iterdir())) == 2


def test_mistakes(pippin, model, tmp_path):
    copy, texts = shutil.copytree(model, tmp_path / "model"), tmp_path / "a.txt"
    texts.write_text("x")
    assert "goes after --text" in pippin.fails("embed", model, "Hello there")
    for output in [texts, copy / "modules.json", copy / "1_Pooling/config.json"]:
        assert output.name in pippin.fails("embed", copy, texts, "--output", output)
    assert "not both" in pippin.fails("embed", model, texts, "--text", "a", status=2)
    assert "--id-column" in pippin.fails("embed", model, "--id-column", "id", "--format", "npy", status=2)
    assert "pippin embed" in pippin.fails("run", model, "Hello there")


def test_a_download_brings_every_module(pippin, tmp_path):
    extras = {"2_Dense/pytorch_model.bin": b"old", "onnx/model.onnx": b"other", "onnx/config.json": b"{}"}
    with MockHub() as hub:
        hub.publish(content_of(tiny("modules")) | extras)
        _, found = rows_of(pippin("embed", NAME, "--text", TEXTS[0], env=hub.environment(tmp_path)))
    assert (found == binding.Model(tiny("modules")).embed(TEXTS[:1])).all()
    assert [path for extra in extras for path in tmp_path.rglob(extra)] == []
