"""Files as editors save them, in folders as people name them, give what clean ones give."""

import json
import shutil

import pytest
import small_checkpoints

pytestmark = pytest.mark.quick
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16le": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    "utf-16be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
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


@pytest.mark.parametrize("encoding", ["cp1252", "utf-32"])
def test_a_config_in_another_encoding_is_named(pippin, model, encoding):
    (model / "config.json").write_bytes(pretty(small_checkpoints.CONFIG | {"name": "é"}).encode(encoding))
    error = pippin.fails("inspect", model)
    assert "config.json" in error and "UTF-" in error
