"""Files as editors save them, in folders as people name them, give what clean ones give."""

import json
import shutil

import pytest

from support import small_checkpoints

pytestmark = pytest.mark.quick
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
}
saved_every_way = pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
GREEDY = ["--temperature", 0, "--max-new-tokens", 6, "--threads", 1]
QUESTIONS = {"q": {"type": "choice", "instructions": "Où?", "criteria": {"café": None, "😀": "x"}}}


def pretty(value):
    return json.dumps(value, indent=1, ensure_ascii=False) + "\n"


def resave(folder, save):
    for path in folder.rglob("*.json"):
        path.write_bytes(save(pretty(json.loads(path.read_bytes()))))


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "Mes modèles (été) 100%"
    path.mkdir()
    return path


@pytest.fixture
def model(tmp_path):
    return small_checkpoints.language_model(tmp_path / "plain")


def answer(pippin, *args, **options):
    result = pippin.json("run", *args, *GREEDY, **options)
    return result["prompt_tokens"], result["tokens"]


@saved_every_way
def test_a_checkpoint_and_its_release(pippin, model, folder, save):
    (model / "generation_config.json").write_text('{"repetition_penalty": 1.5}')
    copy = shutil.copytree(model, folder / "à convertir")
    resave(copy, save)
    (copy / "chat_template.jinja").write_bytes(save(small_checkpoints.TEMPLATE))
    assert answer(pippin, copy, "é") == answer(pippin, model, "é")

    packages = [model.parent / "release/m.mlpackage", folder / "sortie finale/modèle 1.mlpackage"]
    for source, package in zip([model, copy], packages, strict=True):
        pippin("convert", source, "--output", package, "--quantize", "fp16", "--threads", 1)
    pippin("validate", packages[1].parent, "--against", copy, "--tokens", 8, "--threads", 1, "--skip", "compile")
    resave(packages[1].parent, save)
    assert answer(pippin, packages[1], "é") == answer(pippin, packages[0], "é")


@saved_every_way
def test_messages(pippin, model, folder, save):
    text = pretty([{"role": "user", "content": "Ça va?\n😀"}])
    (folder / "échange 1.json").write_bytes(save(text))
    expected = answer(pippin, model, "--messages", "-", input=text)
    assert answer(pippin, model, "--messages", folder / "échange 1.json") == expected
    assert answer(pippin, model, "--messages", "-", input=save(text)) == expected


@saved_every_way
def test_prompts(pippin, model, save):
    assert answer(pippin, model, input=save("Ça va?\n😀\n")) == answer(pippin, model, input="Ça va?\n😀\n")


@saved_every_way
def test_requests_questions_and_tables(pippin, folder, save):
    model = small_checkpoints.decision_model(folder / "décideur")
    texts = {
        "requête 1.json": pretty({"state": "Ça", "questions": QUESTIONS}),
        "à poser.json": pretty(QUESTIONS),
        "données 1.csv": 'id,state\n1,"Ça\nva"\n2,😀\n',
    }
    request, questions, table = (folder / name for name in texts)

    def results(encode):
        for name, text in texts.items():
            (folder / name).write_bytes(encode(text))
        return [
            pippin("decide", model, *args, "--threads", 1).stdout
            for args in ([request], [table, "--questions", questions])
        ]

    expected = results(str.encode)
    assert all("café" in output for output in expected) and results(save) == expected


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16le"])
def test_a_config_in_another_encoding_is_named(pippin, model, encoding):
    (model / "config.json").write_bytes(pretty(small_checkpoints.CONFIG | {"name": "é"}).encode(encoding))
    error = pippin.fails("inspect", model)
    assert "config.json" in error and "UTF-8" in error


@pytest.mark.parametrize(("encoding", "line"), [("cp1250", 2), ("utf-16", 1)])
def test_another_encoding_is_refused_until_it_is_named(pippin, model, tmp_path, encoding, line):
    text, path, one = "To\nŁódź, and back again", tmp_path / "text", ["--threads", 1]
    decider = small_checkpoints.decision_model(tmp_path / "decider")
    questions = {"Łódź": {"type": "noul", "instructions": "?"}}
    request = "\n" + json.dumps({"state": text, "questions": questions, "gold": {"Łódź": 1}}, ensure_ascii=False)
    (table := tmp_path / "table.csv").write_text("text\né\n")
    for command, content, option in [
        (["run", model, *GREEDY], text, "--encoding"),
        (["run", model, "--raw", *GREEDY], text, "--encoding"),
        (["tokenize", model], text, "--encoding"),
        (["decide", decider, path, *one], request, "--encoding"),
        (["eval", decider, path, *one], request, "--encoding"),
        (["decide", decider, table, "--questions", path, *one], pretty(questions), "--questions-encoding"),
    ]:
        path.write_bytes(content.encode())
        expected = pippin(*command, input=content.encode()).stdout
        path.write_bytes(data := content.encode(encoding))
        assert pippin(*command, option, encoding, input=data).stdout == expected
        error = pippin.fails(*command, input=data)
        assert option in error and f"line {line}" in error
    assert "iconv -l" in pippin.run("tokenize", model, "--encoding", "klingon", input="a").stderr
