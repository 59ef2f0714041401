"""The manual's links and paths exist, and the examples that test_guide.py does not compare run as they are written.

Each block runs in a folder that has the files it names, and a hub on loopback gives tiny models for the real names.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from support import ROOT, serving
from support import small_checkpoints as small
from support.mock_hub import MockHub, content_of

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
REQUEST = {"state": "I was charged twice.", "questions": serving.QUESTIONS}
# These need more than a folder of files. Each is run by the test that is named.
ELSEWHERE = {
    "openai.OpenAI": "test_server_clients.py",
    "pkg-config": "test_install.py",
    "import ray": "test_ray.py",
    "pippin.coreml.install": "test_coreml_plugin.py",
    "python -m pippin": "test_coreml_plugin.py",
}


def blocks(*languages):
    chosen = []
    for page in PAGES:
        found = re.findall(r"^```(.*)\n((?s:.*?))^```", page.read_text(), re.MULTILINE)
        for index, (language, text) in enumerate(found):
            if language in languages and not any(words in text for words in ELSEWHERE):
                chosen.append(pytest.param(text, id=f"{page.parent.name}-{page.stem}-{index}"))
    return chosen


@pytest.fixture(scope="module")
def desk(pippin, tmp_path_factory):
    folder = tmp_path_factory.mktemp("desk")
    source = small.language_model(folder / "checkpoint")
    small.write_json(source / "config.json", small.CONFIG | {"max_position_embeddings": 2048})
    for name in ["MODEL", "REFERENCE"]:
        shutil.copytree(source, folder / name)
    small.decision_model(folder / "Decision-2.0-Kai-0.6B")
    for package in ["release/int8.mlpackage", "model.mlpackage", "X.mlpackage"]:
        pippin("convert", source, "--output", folder / package, "--quantize", "int8")
    labelled = REQUEST | {"labels": {"team": "billing"}}
    files = {"request.json": REQUEST, "requests.jsonl": REQUEST, "labelled.jsonl": labelled}
    for name, value in (files | {"questions.json": serving.QUESTIONS, "chat.json": serving.user("Hi")}).items():
        small.write_json(folder / name, value)
    (folder / "tickets.csv").write_text("id,state,team\n1,I was charged twice.,billing\n")
    (folder / "question.txt").write_text("Why?")
    shutil.copy(ROOT / "tests/data/prose.txt", folder / "book.txt")
    for name, seen in [("prompt", 1), ("next", 2)]:
        inputs = {"inputIds": np.ones((1, 1), np.int32), "causalMask": np.zeros((1, 1, 1, seen), np.float16)}
        save_file(inputs, folder / f"{name}.safetensors")
    return folder


@pytest.fixture(scope="module")
def hub(desk, tmp_path_factory):
    checkpoint = content_of(desk / "checkpoint")
    repositories = {
        "HuggingFaceTB/SmolLM2-135M-Instruct": checkpoint,
        "HuggingFaceTB/SmolLM2-360M-Instruct": checkpoint,
        "Qwen/Qwen3.5-0.8B": content_of(small.hybrid(tmp_path_factory.mktemp("hybrid"))),
        "owner/source": checkpoint,
        "owner/name": content_of(desk / "release"),
    }
    with MockHub() as hub:
        for name, files in repositories.items():
            hub.publish(files, name=name)
        yield hub


@pytest.fixture
def run(pippin, build_dir, desk, hub, tmp_path):
    folder = shutil.copytree(desk, tmp_path / "desk")
    paths = {"PATH": f"{build_dir}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": ROOT / "python"}
    env = pippin.environment(hub.environment(tmp_path / "home") | paths)

    def run(*command):
        result = subprocess.run(command, input=b"Hi", cwd=folder, env=env, capture_output=True, timeout=300)
        assert result.returncode == 0, (result.stdout + result.stderr).decode(errors="replace")[-2000:]
        return result.stdout

    return run


def rehearse(words):
    """For what builds, tests or measures, and so takes minutes: the target exists, or the script has the options."""
    if words[0] == "make":
        subprocess.run(["make", "--dry-run", *words[1:]], cwd=ROOT, check=True, capture_output=True)
        script, options = "bench/run.py", [word.removeprefix("ARGS=") for word in words if word.startswith("ARGS=")]
        options = " ".join(options).split()
    elif words[:3] == ["PYTHONPATH=tests", "python", "-m"]:
        script, options = f"tests/{words[3].replace('.', '/')}.py", words[4:]
    else:
        script, *options = words[words[0] == "python" :]
    source = (ROOT / script).read_text()
    assert [option for option in options if option.startswith("--") and option not in source] == []


@pytest.mark.parametrize("script", blocks("sh"))
def test_commands(run, script):
    if script.startswith(("make", "python ", "PYTHONPATH=", "scripts/")):
        for line in script.splitlines():
            rehearse(shlex.split(line, comments=True))
    else:
        typed = "echo Hi >typed; trap 'exec <typed' DEBUG\n"  # Each command finds something on its standard input.
        run("bash", "-euo", "pipefail", "-c", typed + script)


@pytest.mark.parametrize("code", blocks("python"))
def test_python(run, code):
    run(sys.executable, "-c", f"import pippin\n{code}")


@pytest.mark.parametrize("request_text", blocks("json"))
def test_requests(pippin, desk, request_text):
    reply = pippin.json("decide", desk / "Decision-2.0-Kai-0.6B", input=request_text)
    assert reply["answers"].keys() == json.loads(request_text)["questions"].keys()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


def test_the_files_that_the_pages_name_exist():
    """A path may start at the root or at any folder below it."""
    tops = ["bench", "cli", "cmake", "docs", "examples", "include", "python", "scripts", "server", "src", "tests"]
    known = "".join(f"/{path.relative_to(ROOT)}\n" for top in tops for path in [ROOT / top, *(ROOT / top).rglob("*")])
    path = rf"(?<![\w/.*<>-])(?:(?:{'|'.join(tops)})/[\w./-]*|[\w/-]+\.[ch]\b|test_\w+\.py)(?![\w*<])"
    named = {
        (page.name, name.rstrip("./"))
        for page in PAGES
        if page.parent.name != "docs"  # The guide's files are the reader's.
        for code in re.findall(r"`([^`]+)`", re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S))
        for name in re.findall(path, code)
    }
    assert named and sorted((page, name) for page, name in named if f"/{name}\n" not in known) == []


def test_the_pages_that_the_code_names_exist():
    sources = [ROOT / "Makefile", ROOT / "pyproject.toml", ROOT / "CHANGELOG.md"]
    for top in ["bench", "cli", "include", "python", "scripts", "server", "src", "tests"]:
        sources += [path for path in (ROOT / top).rglob("*") if path.suffix in (".c", ".h", ".py", ".sh")]
    named = {name for path in sources for name in re.findall(r"\bdocs/[\w/-]+\.md", path.read_text())}
    assert named and sorted(name for name in named if not (ROOT / name).exists()) == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in PAGES[0].read_text()] == []
