"""How CPU time and peak memory grow when a job is ten times its usual size. The models are tiny and random, so that
their arithmetic does not hide the work around it. Prints the table in docs/reference/performance.md."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from support import DATA, ROOT

Job = Callable[
    [Path, int], list[object]
]  # Writes the inputs into a folder, "input" among them, and gives the arguments.
REPEATS = 3


def fixture(folder: Path, call: str) -> Path:
    """In a process of its own, since a child's peak memory starts from its parent's."""
    code = f"import pathlib, sys; from support import small_checkpoints; small_checkpoints.{call}"
    code = code.replace("FOLDER", "pathlib.Path(sys.argv[1])")
    subprocess.run([sys.executable, "-c", code, folder / "model"], cwd=ROOT / "tests", check=True)
    return folder / "model"


def text(folder: Path, size: int) -> list[object]:
    prose = (DATA / "prose.txt").read_text().encode("ascii", "ignore")
    with open(folder / "input", "wb") as file:
        for done in range(0, size, len(prose)):
            file.write(prose[: size - done])
    return ["tokenize", fixture(folder, "language_model(FOLDER)")]


def word(folder: Path, size: int) -> list[object]:
    (folder / "input").write_text("the" * (size // 3))
    return ["tokenize", fixture(folder, "language_model(FOLDER)")]


def rows(folder: Path, size: int) -> list[object]:
    (folder / "input").write_text("id,state\n" + "".join(f"{i},ticket {i}\n" for i in range(size)))
    (folder / "questions").write_text('{"q": {"type": "noul", "instructions": "Urgent?"}}')
    return ["decide", fixture(folder, "decision_model(FOLDER)"), "--questions", folder / "questions", "--threads", 1]


def request(folder: Path, questions: int, options: int) -> list[object]:
    question = {"type": "choice", "instructions": "Which?", "criteria": dict.fromkeys(range(options))}
    (folder / "input").write_text(json.dumps({"state": "s", "questions": dict.fromkeys(range(questions), question)}))
    return ["decide", fixture(folder, "decision_model(FOLDER)"), "--threads", 1]


def layers(pippin: Path) -> Job:
    def job(folder: Path, size: int) -> list[object]:
        (folder / "input").write_text("x")
        source, package = fixture(folder, f"language_model(FOLDER, {size})"), folder / "out/m.mlpackage"
        command = [pippin, "convert", source, "--output", package, "--max-context-length", "32", "--threads", "1"]
        command += ["--max-kl", 100]  # Very deep random models amplify any rounding.
        subprocess.run([str(part) for part in command], check=True, capture_output=True)
        return ["run", package, "--raw", "--max-new-tokens", 2, "--threads", 1]

    return job


def measure(pippin: Path, job: Job, size: int) -> tuple[float, float]:
    """The least CPU seconds of a few runs, and that run's peak in MB."""
    runs = []
    with tempfile.TemporaryDirectory() as name:
        command = [str(part) for part in [pippin, *job(Path(name), size)]]
        for _ in range(REPEATS):
            with open(Path(name) / "input", "rb") as given:
                child = subprocess.Popen(command, stdin=given, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            _, child.returncode, usage = os.wait4(child.pid, 0)
            if child.returncode:
                sys.exit(f"{' '.join(command)} failed")
            runs.append((usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)))
    return min(runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pippin", type=Path, default=ROOT / "build/pippin")
    pippin = parser.parse_args().pippin.resolve()
    jobs: list[tuple[str, Job, int]] = [
        ("Bytes of prose to tokenize", text, 1_000_000),
        ("Bytes of one word to tokenize", word, 300_000),
        ("Rows to decide", rows, 100),
        ("Layers of a package to load and run", layers(pippin), 32),
        ("Options in a question", lambda folder, size: request(folder, 1, size), 12),
        ("Questions in a request", lambda folder, size: request(folder, size, 4), 32),
    ]
    print("| Job | Sizes | CPU seconds | Ratio | Peak MB |\n|---|---|---|---|---|")
    for name, job, size in jobs:
        (seconds, peak), (more_seconds, higher_peak) = measure(pippin, job, size), measure(pippin, job, 10 * size)
        cells = [
            name,
            f"{size:,}; {10 * size:,}",
            f"{seconds:.3f}; {more_seconds:.3f}",
            f"{more_seconds / seconds:.1f}",
        ]
        print("| " + " | ".join([*cells, f"{peak:.0f}; {higher_peak:.0f}"]) + " |", flush=True)


if __name__ == "__main__":
    main()
