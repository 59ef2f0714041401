"""What was measured, case by case, kept as JSON so that some cases can be run again and merged with the rest."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from paired import Ratio


@dataclass
class Record:
    """Of one case. `samples` has, for each contender and figure, a value for each round."""

    date: str
    machine: str
    limits: dict[str, float]  # Per second, as measured in the same run: "read", "int8" and "fp32".
    settings: dict[str, Any] = field(default_factory=dict)
    samples: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    text: str = ""  # Markdown, from a case that words its own results.
    peer: str = ""  # Which llama.cpp, if the case ran it.
    round_limits: list[dict[str, float]] = field(default_factory=list)  # Where a case measures them in each round.

    def add(self, contender: str, figure: str, value: float) -> None:
        self.samples.setdefault(contender, {}).setdefault(figure, []).append(value)

    def median(self, contender: str, figure: str) -> float | None:
        values = self.samples.get(contender, {}).get(figure)
        return statistics.median(values) if values else None

    def ratio(self, figure: str, first: str, second: str) -> Ratio | None:
        above, below = (self.samples.get(contender, {}).get(figure) for contender in [first, second])
        return Ratio([a / b for a, b in zip(above, below, strict=True)]) if above and below else None


Results = dict[str, Record]  # By case.
Machines = dict[str, Results]  # By processor, kernel level and thread count.


def load(path: Path) -> Machines:
    stored = json.loads(path.read_text()) if path.exists() else {}
    return {machine: {name: Record(**record) for name, record in cases.items()} for machine, cases in stored.items()}


def write_text(path: Path, text: str) -> None:
    partial = path.with_name(path.name + ".partial")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


def save(path: Path, machines: Machines) -> None:
    stored = {machine: {name: asdict(cases[name]) for name in sorted(cases)} for machine, cases in machines.items()}
    write_text(path, json.dumps(stored, indent=1) + "\n")
