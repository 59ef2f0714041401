"""What every case is given."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from llama_cpp import LlamaCpp
from model_files import ModelFiles
from processes import run

TRIAL_MODEL, TRIAL_TOKENS = "smol135", 8


@dataclass(frozen=True)
class Setting:
    """In a trial, which checks the harness itself, every case gets the smallest model and a few tokens."""

    pippin: Path
    peer: LlamaCpp
    files: ModelFiles
    threads: int
    trial: bool
    chosen_rounds: int | None
    coremltools_package: Path | None
    requests: Path | None

    def model(self, name: str) -> str:
        return TRIAL_MODEL if self.trial else name

    def tokens(self, count: int) -> int:
        return min(count, TRIAL_TOKENS) if self.trial else count

    def rounds(self, usual: int) -> range:
        return range(self.chosen_rounds or (1 if self.trial else usual))

    def bench(self, *arguments: object) -> tuple[dict[str, Any], float]:
        """The report of `pippin bench`, and the seconds that the whole process took."""
        finished = run(self.pippin, "bench", "--threads", self.threads, *arguments, "--json")
        return json.loads(finished.output), finished.seconds
