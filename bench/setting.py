"""What every case is given."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from llama_cpp import LlamaCpp
from model_files import ModelFiles
from processes import run

TRIAL_MODEL, TRIAL_TOKENS = "smol135", 8
LIMIT_KEYS = {"read": "read_bytes", "int8": "int8_operations", "fp32": "fp32_operations"}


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
    device: str = "cpu"
    card_limits: dict[str, float] | None = None

    def model(self, name: str) -> str:
        return TRIAL_MODEL if self.trial else name

    def tokens(self, count: int) -> int:
        return min(count, TRIAL_TOKENS) if self.trial else count

    def rounds(self, usual: int) -> range:
        return range(self.chosen_rounds or (1 if self.trial else usual))

    def weight_cache(self) -> dict[str, str]:
        """The variables that give pippin a cache of the benchmark's own. Without them it has none."""
        return {"PIPPIN_CACHE_DIR": str(self.files.cache / "pippin"), "PIPPIN_CACHE_BYTES": ""}

    def bench(self, *arguments: object, cached: bool = False) -> tuple[dict[str, Any], float]:
        """The report of `pippin bench`, and the seconds that the whole process took."""
        variables = self.weight_cache() if cached else None
        if self.device != "cpu":
            arguments += ("--device", self.device)
        finished = run(self.pippin, "bench", "--threads", self.threads, *arguments, "--json", variables=variables)
        return json.loads(finished.output), finished.seconds

    def limits(self) -> tuple[str, dict[str, float]]:
        """The kernel level, and what the machine can do with it in a second."""
        if self.card_limits:
            return self.device, self.card_limits
        measured, _ = self.bench("--limits")
        return measured["kernels"], {kind: measured[f"{key}_per_second"] for kind, key in LIMIT_KEYS.items()}
