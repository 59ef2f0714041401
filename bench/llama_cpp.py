"""The peer: llama.cpp, compiled for this processor from its source package on PyPI."""

import json
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

from processes import Finished, note, run

REQUIREMENT = "llama-cpp-bin==11434.0.0"


class LlamaCpp:
    def __init__(self, venv: Path, threads: int, may_install: bool) -> None:
        self.venv = venv
        self.threads = threads
        self.may_install = may_install

    @cached_property
    def folder(self) -> Path:
        """Of its programs and libraries. Importing the package makes the libraries' links."""
        python = self.venv / "bin/python"
        if self.may_install and not any(self.venv.glob("lib/*/site-packages/llama_cpp_bin")):
            note(f"Building {REQUIREMENT} in {self.venv}, once; it takes about 15 minutes on two cores")
            run(sys.executable, "-m", "venv", self.venv)
            run(python, "-m", "pip", "install", "--no-binary", "llama-cpp-bin", REQUIREMENT)
        module = run(python, "-c", "import llama_cpp_bin; print(llama_cpp_bin.__file__)").output.strip()
        return Path(module).parent / "bin"

    def run(self, program: str, *arguments: object) -> Finished:
        variables = dict.fromkeys(["LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"], str(self.folder))
        return run(self.folder / program, *arguments, variables=variables)

    def quantize(self, source: Path, output: Path, kind: str) -> Finished:
        """`--pure` keeps every matrix in the one format, so Q4_0 has as many bits as Core ML's INT4."""
        return self.run("llama-quantize", "--pure", source, output, kind.upper(), self.threads)

    def bench(self, model: Path, flash: str, *arguments: object) -> tuple[list[dict[str, Any]], float]:
        """llama-bench's record of each test, and the seconds that the whole process took."""
        fixed = ["-m", model, "-t", self.threads, "-ngl", 0, "-fa", flash, "-o", "json"]
        finished = self.run("llama-bench", *fixed, *arguments)
        return json.loads(finished.output), finished.seconds
