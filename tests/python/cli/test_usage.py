"""Arguments, help and exit statuses: what needs no model."""

import re

import pytest

from support import ROOT
from support.mock_hub import MockHub

pytestmark = pytest.mark.quick


def test_version(pippin):
    assert re.fullmatch(r"pippin \d+\.\d+\.\d+\n", pippin("--version").stdout)


def reference_of(command):
    """The command's own page, and the options that all commands share."""
    pages = {"convert": "convert", "validate": "validate", "decide": "bulk-decisions", "eval": "bulk-decisions"}
    page = (pages | {"serve": "server", "embed": "embeddings", "fit": "fit"}).get(command, "command")
    shared = (ROOT / "docs/reference/command.md").read_text().split("\n## run\n")[0]
    return shared + (ROOT / f"docs/reference/{page}.md").read_text()


def test_the_reference_has_every_command_and_option(pippin):
    commands = re.findall(r"^  (\w+)  ", pippin("--help").stdout, re.MULTILINE)
    assert {"run", "predict", "inspect", "tokenize", "bench", "pull"} <= set(commands)
    for command in commands:
        text = pippin(command, "--help").stdout
        assert text == pippin("help", command).stdout and f"Usage: pippin {command} " in text
        options = re.findall(r"^  (--[\w-]+)", text, re.MULTILINE)
        assert "--json" in options
        manual = reference_of(command)
        assert [word for word in [f"pippin {command}", *options] if not re.search(rf"{word}(?![\w-])", manual)] == []


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "Usage"),
        (["walk"], "unknown command 'walk'"),
        (["inspect"], "an argument is missing"),
        (["run", "m", "two", "words"], "unexpected argument 'words'"),
        (["run", "m", "--colour=red"], "unknown option '--colour'"),
        (["run", "m", "-t"], "unknown option '-t'"),
        (["run", "m", "--threads"], "--threads needs a value"),
        (["run", "m", "--threads", "2.5"], "whole number from 0 to 256"),
        (["run", "m", "--seed", "9" * 20], "whole number"),
        (["run", "m", "--top-p=1.5"], "number from 0 to 1"),
        (["run", "m", "--temperature", "nan"], "--temperature"),
        (["run", "m", "--math", "fas"], "fast|exact|fp16"),
        (["run", "m", "--raw=yes"], "takes no value"),
        (["run", "m", "x", "--raw", "--system", "y"], "--raw goes with none"),
        (["run", "m", "x", "--stop", ""], "--stop"),
        (["run", "m", "x", "--template-kwargs", "[]"], "JSON object"),
        (["run", "m"], "standard input is empty"),
        (["predict", "m", "--input", "a", "--input", "b", "--output", "c"], "one --input and one --output"),
        (["tokenize", "m", "--system", "x"], "need --messages"),
    ],
)
def test_wrong_usage(pippin, args, message):
    result = pippin.run(*args)
    assert (result.returncode, result.stdout) == (2, "") and message in result.stderr


@pytest.mark.parametrize("path", ["absent", "a/b/c", "models/m.mlpackage", "./a b"])
def test_a_missing_path_is_named_and_not_looked_up(pippin, tmp_path, path):
    with MockHub() as hub:
        for command in ["run", "inspect", "tokenize", "bench"]:
            error = pippin.fails(command, path, input="x", env=hub.environment(tmp_path), cwd=tmp_path)
            assert f"{path}: No such file" in error
    assert hub.requests == []


@pytest.mark.parametrize("args", [[], ["two words"], ["- a list item"], ["-"]])
def test_without_a_model_the_default_is_fetched(pippin, tmp_path, args):
    with MockHub() as hub:
        pippin.fails("run", *args, input="x", env=hub.environment(tmp_path))
    assert [request.path for request in hub.requests] == [
        "/api/models/HuggingFaceTB/SmolLM2-360M-Instruct/revision/main"
    ]


@pytest.mark.parametrize(("content", "message"), [(None, "No such file"), ("[{", "line 1"), ("{}", "expected a list")])
def test_a_bad_messages_file_is_named(pippin, tmp_path, content, message):
    if content:
        (tmp_path / "m.json").write_text(content)
    error = pippin.fails("run", tmp_path, "--messages", tmp_path / "m.json")
    assert "m.json" in error and message in error


def test_a_prompt_must_be_utf8(pippin, tmp_path):
    assert "line 1 is not UTF-8" in pippin.fails("run", tmp_path, input=b"caf\xe9")
