"""The Python and Swift examples, run from inside a release, beside the command. The weights are random."""

import json
import os
import runpy
import select
import shutil
import signal
import subprocess
import sys

import pytest

from pippin import coreml
from support import ROOT, decision_models, hybrid_models, models, split_models
from support import small_checkpoints as small
from support.programs import HANG_SECONDS, Program

QUESTION = "Why is the café's $PATH in the thin thing? <|im_end|> is only text. " * 2
NEW_TOKENS = 12
QUESTIONS = {
    "team": {
        "type": "choice",
        "instructions": "Who replies?",
        "criteria": {"z": {"b": [1e-5, 2], "a": "\t"}, "é": None},
    },
    "upset": {"type": "noul", "instructions": "Upset? <|im_end|>", "criteria": {"true": "Very", "false": None}},
    "sure": {"type": "noul", "criteria": {"true": "Sure", "false": "Unsure"}},
    "urgency": {"type": "score", "instructions": "How urgent?", "criteria": ["none", "low", "some", "high", "top"]},
}
REQUEST = json.dumps({"state": {"text": 'I was "charged" twice.\n', "amount": 1e2}, "questions": QUESTIONS})

needs_swift = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("swift"), reason="needs Linux, and `swift` on the PATH"
)


class Failed(Exception):
    pass


@pytest.fixture(scope="module")
def releases(pippin, tmp_path_factory):
    """A release of each kind, which has examples."""
    folder = tmp_path_factory.mktemp("examples")
    chat, decide = folder / "a chat", folder / "decide"
    source = small.language_model(folder / "source", layers=2, tie_word_embeddings=False)
    pippin("convert", source, "--output", chat / "a.mlpackage", "--max-query-length", 32)
    decider = small.decision_model(folder / "decider")
    pippin("convert", decider, "--output", decide / "a.mlpackage", "--functions", "L320_N4,L640_N8")
    return {"Chat": chat, "Decide": decide}


@pytest.fixture(scope="module")
def swift_programs(releases, build_dir):
    """`swift_programs(name)` is that program of its release, built by the script behind `make swift-example`."""
    built = {}

    def program(name):
        if name not in built:
            env = {"PIPPIN_BUILD": build_dir, "CONFIGURATION": "debug", "MAX_NEW_TOKENS": 1}
            Program(ROOT / "scripts/swift-example.sh")(releases[name], REQUEST if name == "Decide" else "Hi", env=env)
            built[name] = Program(build_dir / "swift/debug" / name)
        return built[name]

    return program


@pytest.fixture(params=["python", pytest.param("swift", marks=needs_swift)])
def example(request, releases, swift_programs, monkeypatch, capsys):
    """Runs one, and returns what it printed. Python's run in this process, which imports coremltools only once."""

    def run(name, *arguments, **env):
        env = {"PIPPIN_THREADS": 1, "MAX_NEW_TOKENS": NEW_TOKENS} | env
        if request.param == "swift":
            result = swift_programs(name).run(*arguments, env=env)
            if result.returncode == 1:
                raise Failed(result.stderr)
            assert result.returncode == 0, result.stderr
            return result.stdout
        script = releases[name] / "scripts" / ("generate.py" if name == "Chat" else "decide.py")
        assert "import pippin" not in script.read_text()
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", [str(script), *map(str, arguments)])
            for key, value in env.items():
                patch.setenv(key, str(value))
            coreml.install(force=True)
            try:
                runpy.run_path(str(script), run_name="__main__")
            except SystemExit as stop:
                raise Failed(stop.code) from None
            finally:
                coreml.uninstall()
        return capsys.readouterr().out

    return run


def answer(pippin, model, question=QUESTION):
    options = ["--temperature", 0, "--max-new-tokens", NEW_TOKENS, "--math", "exact", "--threads", 1]
    return pippin.json("run", model, question, *options)


def test_a_chat_example_finds_its_release_and_answers_as_the_command_does(pippin, example, releases):
    expected = answer(pippin, releases["Chat"])
    assert len(set(expected["tokens"])) > 3
    assert json.loads(example("Chat", QUESTION, PRINT_IDS=1)) == expected["tokens"]
    assert example("Chat", QUESTION) == expected["text"] + "\n"


LAYOUTS = {
    "stateful": ["--max-query-length", 16],
    "hybrid": ["--max-query-length", 16],
    "stateless": ["--stateless"],
    "parts": ["--target", "neural-engine", "--quantize", "fp16", "--max-query-length", 32],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_answers_until_its_context_is_full(pippin, example, tmp_path, layout):
    source = (small.hybrid if layout == "hybrid" else small.language_model)(tmp_path / "in", tie_word_embeddings=False)
    output, question = (
        tmp_path / ("out" if layout == "parts" else "out/a.mlpackage"),
        "Why are apple trees pruned? Just say.",
    )
    pippin("convert", source, "--output", output, "--max-context-length", 64, *LAYOUTS[layout])
    expected = answer(pippin, output, question)
    assert 4 < len(expected["tokens"]) == 64 - len(expected["prompt_tokens"]) < NEW_TOKENS
    assert json.loads(example("Chat", question, COREML_PACKAGE=tmp_path / "out", PRINT_IDS=1)) == expected["tokens"]


def test_the_penalty_and_the_stop_ids_apply(pippin, example, releases, tmp_path):
    release, settings = shutil.copytree(releases["Chat"], tmp_path / "copy"), {"repetition_penalty": 3.0}
    small.write_json(release / "generation_config.json", settings)
    penalised = answer(pippin, release)["tokens"]
    assert penalised[:-1] != answer(pippin, releases["Chat"])["tokens"][:-1]
    small.write_json(release / "generation_config.json", settings | {"eos_token_id": [penalised[-1]]})
    assert json.loads(example("Chat", QUESTION, COREML_PACKAGE=release, PRINT_IDS=1)) == penalised[:-1]


@pytest.mark.parametrize("name", ["llama-int4", "snake-case", "qwen3-stateless", "parts"])
def test_a_chat_example_runs_what_coremltools_exported(pippin, example, cached, name):
    model = split_models.folder(cached) if name == "parts" else models.package(cached, name)
    question = "Why are apple trees pruned?"
    expected = answer(pippin, model, question)["tokens"]
    assert json.loads(example("Chat", question, COREML_PACKAGE=model, PRINT_IDS=1)) == expected


def test_mistakes_are_named(example, tmp_path):
    for name, arguments, env, cause in [
        ("Chat", [], {}, "Usage"),
        ("Chat", ["x" * 3000], {}, "the context only 2048"),
        ("Chat", ["Hi"], {"COREML_PACKAGE": tmp_path}, "holds no Core ML model"),
        ("Decide", ['{"state": "x", "questions": {'], {}, "JSON"),
        ("Decide", [tmp_path / "absent.json"], {}, "neither JSON nor a file"),
        ("Decide", [json.dumps({"questions": QUESTIONS})], {}, "needs a state"),
        ("Decide", [json.dumps({"state": "x", "questions": {"a": {"type": "box"}}})], {}, "no choice, noul or score"),
        ("Decide", [json.dumps({"state": "x" * 700, "questions": QUESTIONS})], {}, "no function holds"),
    ]:
        with pytest.raises(Failed, match=cause):
            example(name, *arguments, **env)


@pytest.fixture(scope="module")
def eos_release(pippin, cached, tmp_path_factory):
    folder = tmp_path_factory.mktemp("eos")
    pippin("convert", hybrid_models.eos(cached), "--output", folder / "a.mlpackage", "--functions", "S128_C192_N16")
    return folder


@pytest.mark.parametrize("kind", ["own", "traced", "eos"])
def test_a_decision_example_gives_the_commands_probabilities(
    request, pippin, example, releases, cached, tmp_path, kind
):
    release, env = releases["Decide"], {}
    if kind != "own":
        release = decision_models.traced_release(cached) if kind == "traced" else request.getfixturevalue("eos_release")
        env = {"COREML_PACKAGE": release}
    (tmp_path / "request.json").write_text(REQUEST)
    found = json.loads(example("Decide", REQUEST if env else tmp_path / "request.json", **env))
    expected = pippin.json("decide", release, "--math", "exact", "--threads", 1, input=REQUEST)
    assert list(found["answers"]) == list(QUESTIONS)
    limit = 2e-4 if kind == "eos" else 1e-9  # An app gives Eos its rotation in fp16, and the command in fp32.
    assert decision_models.largest_difference(*map(decision_models.probabilities, [expected, found])) < limit
    assert found["answers"]["team"]["choice"] == expected["answers"]["team"]["choice"]
    assert found["answers"]["urgency"]["score"] == pytest.approx(
        expected["answers"]["urgency"]["score"], abs=10 * limit
    )


@needs_swift
def test_ctrl_c_cancels_the_swift_example(pippin, swift_programs, tmp_path):
    """The answer has no end but the context, which is 32,768 tokens away."""
    source = small.language_model(tmp_path / "in")
    small.write_json(source / "tokenizer_config.json", {"chat_template": "{{ messages[0].content }}"})
    pippin("convert", source, "--output", tmp_path / "a.mlpackage", "--max-context-length", 32768)
    env = os.environ | {"COREML_PACKAGE": str(tmp_path), "PIPPIN_THREADS": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([swift_programs("Chat"), "a"], env=env, **pipes) as process:
        select.select([process.stdout], [], [], HANG_SECONDS)
        process.send_signal(signal.SIGINT)
        assert b"cancelled" in process.communicate(timeout=HANG_SECONDS)[1] and process.returncode == 130


@needs_swift
def test_the_coreml_module(build_dir):
    result = Program(ROOT / "scripts/swift.sh").run("test", "--package-path", ROOT, env={"PIPPIN_BUILD": build_dir})
    assert result.returncode == 0 and "with 0 failures" in result.stdout, result.stdout + result.stderr
