"""The guide's commands run as they are written, and print what its pages show.

A page is one sitting: its `console` blocks run in order in one folder, which gets each block that has a `title=` as a
file. SmolLM2-135M-Instruct and all-MiniLM-L6-v2 are real, and the former stands in for the 1.7B. The other models are
tiny, with random weights.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from support import ROOT, encoder_models
from support import small_checkpoints as small
from support.mock_hub import MockHub, content_of

GUIDE = sorted((ROOT / "docs").glob("*.md"))
JOBS = [ROOT / "README.md", *(page for page in GUIDE if page.stem != "compatibility")]
ADDRESS = "127.0.0.1:8080"


def matches(shown, printed):
    """In a line, "…" stands for any text. Alone on its line, it stands for any lines."""
    lines = [
        r"(?:.*\n)*?" if line == "…" else ".*".join(map(re.escape, line.split("…"))) + "\n"
        for line in shown.splitlines()
    ]
    return bool(re.fullmatch("".join(lines), printed + "\n" * (printed[-1:] not in ("", "\n"))))


@pytest.mark.quick
def test_only_what_is_marked_may_vary():
    assert matches("a … c\n…\nd\n", "a b c\nx\ny\nd\n") and matches("…\nd\n", "d") and matches("", "")
    for printed in ["a b c\ne\n", "a b\nc\nd\n", "x\na b c\nd\n", "a b c\nd\nx\n", ""]:
        assert not matches("a … c\n…\nd\n", printed)
    assert not matches("", "x\n") and not matches("0.5\n", "015\n")


@pytest.mark.quick
def test_the_guide_is_short():
    assert sum(len(page.read_text().split()) for page in GUIDE) <= 9000


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    target = small.language_model(tmp_path_factory.mktemp("target"))
    small.write_json(target / "config.json", small.CONFIG | {"max_position_embeddings": 2048})
    with MockHub() as hub:
        hub.publish(content_of(target), name="Qwen/Qwen3.5-9B")
        hub.publish(content_of(small.drafter(tmp_path_factory.mktemp("drafter"))), name="z-lab/Qwen3.5-9B-DFlash")
        yield hub


@pytest.fixture
def shell(pippin, build_dir, smollm, hub, tmp_path):
    """Runs a command, and returns what it printed. A server gets a free port, and runs until the page ends."""
    folder = tmp_path / "desk"
    small.decision_model(folder / "Decision-2.0-Kai-0.6B")
    for size in "135M", "1.7B":  # A path wins over a name.
        shutil.copytree(smollm, folder / f"HuggingFaceTB/SmolLM2-{size}-Instruct", copy_function=os.symlink)
    shutil.copytree(
        encoder_models.published(encoder_models.MINILM), folder / encoder_models.MINILM, copy_function=os.symlink
    )
    programs = os.pathsep.join([str(build_dir), str(Path(sys.executable).parent), os.environ["PATH"]])
    paths = {"PATH": programs, "PYTHONPATH": ROOT / "python", "CPATH": ROOT / "include"}
    paths |= {"LIBRARY_PATH": build_dir, "LD_LIBRARY_PATH": build_dir, "no_proxy": "127.0.0.1"}
    env = pippin.environment(hub.environment(tmp_path / "home") | paths)
    options = {"cwd": folder, "env": env, "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}

    class Shell(ExitStack):
        address = ADDRESS

        def save(self, name, text):
            (folder / name).write_text(text.replace(ADDRESS, self.address))

        def serve(self, command):
            server = self.enter_context(subprocess.Popen([*shlex.split(command), "--port", "0"], **options))
            self.callback(server.terminate)
            line = server.stdout.readline().decode()
            self.address = re.search(r"127\.0\.0\.1:\d+", line)[0]
            return line.replace(self.address, ADDRESS)

        def run(self, command):
            if command.startswith("pippin serve"):
                return self.serve(command)
            script = command.replace(ADDRESS, self.address)
            result = subprocess.run(["bash", "-c", script], stderr=subprocess.STDOUT, timeout=300, **options)
            printed = result.stdout.decode(errors="replace")
            assert result.returncode == 0, f"$ {command}\n{printed}"
            return printed

    with Shell() as opened:
        yield opened


@pytest.mark.parametrize("page", JOBS, ids=lambda page: page.stem)
def test_a_page_prints_what_it_shows(shell, page):
    compared, wrong = 0, []
    for language, name, text in re.findall(r"^```(\w*)(?: title=(\S+))?\n(.*?)^```", page.read_text(), re.M | re.S):
        if name:
            shell.save(name, text)
        elif language == "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.M):
                compared += 1
                if not matches(shown, printed := shell.run(command)):
                    wrong.append(f"$ {command}\n{printed}")
        else:  # Building takes minutes, so test_docs.py rehearses it. Nothing else may go unchecked.
            assert all(line.startswith("make ") for line in text.splitlines()), text
    assert compared and not wrong, "\n".join(wrong)
