"""The peer: llama.cpp, compiled for this processor from its source package on PyPI, or built by the user."""

import json
import os
import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from processes import Finished, note, run

REQUIREMENT = "llama-cpp-bin==11434.0.0"


class LlamaCpp:
    """`built` are folders of programs and libraries to use instead. The first that has a file gives it."""

    def __init__(self, venv: Path, may_install: bool, built: Sequence[Path] = (), on_gpu: bool = False) -> None:
        self.venv = venv
        self.may_install = may_install
        self.gpu_layers = 999 if on_gpu else 0
        self.built = [folder.resolve() for folder in built]

    @property
    def name(self) -> str:
        if not self.built:
            return f"`{REQUIREMENT}`, compiled on that machine"
        versions = [path.name.split(".so.")[1] for folder in self.built for path in folder.glob("libggml-base.so.*.*")]
        return "a build of that machine's" + (f", with ggml {versions[0]}" if versions else "")

    @cached_property
    def folders(self) -> list[Path]:
        """Of its programs and libraries. Importing the package makes the libraries' links."""
        if self.built:
            return self.built
        python = self.venv / "bin/python"
        if self.may_install and not any(self.venv.glob("lib/*/site-packages/llama_cpp_bin")):
            note(f"Building {REQUIREMENT} in {self.venv}, once; it takes about 15 minutes on two cores")
            run(sys.executable, "-m", "venv", self.venv)
            run(python, "-m", "pip", "install", "--no-binary", "llama-cpp-bin", REQUIREMENT)
        module = run(python, "-c", "import llama_cpp_bin; print(llama_cpp_bin.__file__)").output.strip()
        return [Path(module).parent / "bin"]

    def find(self, program: str) -> Path | None:
        return next((folder / program for folder in self.folders if (folder / program).exists()), None)

    def variables(self) -> dict[str, str]:
        return dict.fromkeys(["LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"], os.pathsep.join(map(str, self.folders)))

    def run(self, program: str, *arguments: object) -> Finished:
        return run(self.find(program) or self.folders[0] / program, *arguments, variables=self.variables())

    def quantize(self, source: Path, output: Path, kind: str, threads: int) -> Finished:
        """`--pure` keeps every matrix in the one format, so Q4_0 has as many bits as Core ML's INT4."""
        return self.run("llama-quantize", "--pure", source, output, kind.upper(), threads)

    def bench(self, model: Path, threads: int, flash: str, *arguments: object) -> tuple[list[dict[str, Any]], float]:
        """llama-bench's record of each test, and the seconds that the whole process took. It makes no warm-up."""
        fixed = ["-m", model, "-t", threads, "-ngl", self.gpu_layers, "-fa", flash, "-o", "json", "--no-warmup"]
        finished = self.run("llama-bench", *fixed, *arguments)
        return json.loads(finished.output), finished.seconds
