"""The examples in the README and the manual run as they are written.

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
    "pippin serve": "test_the_servers_page",
    "openai.OpenAI": "test_server_clients.py",
    "pkg-config": "test_install.py",
    "import ray": "test_ray.py",
    "pippin.coreml.install": "test_coreml_plugin.py",
    "python -m pippin": "test_coreml_plugin.py",
}


def blocks(*languages):
    chosen = []
    for page in PAGES:
        found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
        for index, (language, text) in enumerate(found):
            if language in languages and not any(words in text for words in ELSEWHERE):
                code = commands_of(text) if language == "console" else text
                chosen.append(pytest.param(code, id=f"{page.stem}-{index}"))
    return chosen


def commands_of(session):
    return "".join(re.findall(r"^\$ (.*\n)", session, re.MULTILINE))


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
    (folder / "tickets.csv").write_text("id,state\n1,I was charged twice.\n")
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
        "Qwen/Qwen3.5-9B": checkpoint,
        "Qwen/Qwen3.5-0.8B": content_of(small.hybrid(tmp_path_factory.mktemp("hybrid"))),
        "z-lab/Qwen3.5-9B-DFlash": content_of(small.drafter(tmp_path_factory.mktemp("drafter"))),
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
    (folder / "build").symlink_to(build_dir)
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
    else:
        script, *options = words[words[0] == "python" :]
    source = (ROOT / script).read_text()
    assert [option for option in options if option.startswith("--") and option not in source] == []


@pytest.mark.parametrize("script", blocks("sh", "console"))
def test_commands(run, script):
    if script.startswith(("make", "python ", "scripts/")):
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


def test_the_c_example(run, build_dir, tmp_path):
    code = re.search(r"```c\n(.*?)```", (ROOT / "docs/reference/c-api.md").read_text(), re.DOTALL)[1]
    headers = "".join(f"#include <{name}.h>\n" for name in ["pippin", "stdio", "string"])
    (tmp_path / "main.c").write_text(f"{headers}int main(void) {{\n{code}}}\n")
    library = [f"-L{build_dir}", f"-Wl,-rpath,{build_dir}", "-lpippin"]
    run("cc", "-Wall", "-Werror", f"-I{ROOT / 'include'}", tmp_path / "main.c", "-o", "main", *library)
    assert run("./main")  # A failure prints only to standard error.


def test_the_servers_page(pippin, run, hub, tmp_path):
    if not shutil.which("curl"):
        pytest.skip("needs curl")
    serve, ask = re.search(r"```sh\n(.*?)```", (ROOT / "docs/reference/server.md").read_text(), re.DOTALL)[
        1
    ].splitlines()
    with serving.Server(pippin, *shlex.split(serve)[2:], env=hub.environment(tmp_path / "home")) as server:
        reply = run("bash", "-c", ask.replace(":8080/", f":{server.port}/"))
    assert json.loads(reply)["choices"][0]["message"]["role"] == "assistant"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in PAGES[0].read_text()] == []
