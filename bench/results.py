"""What was measured, case by case, kept as JSON so that some cases can be run again and merged with the rest."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class Record:
    """Of one case. `samples` has a list of values for each contender and figure."""

    date: str
    machine: str
    limits: dict[str, float]  # Per second, as measured in the same run: "read", "int8" and "fp32".
    settings: dict[str, Any] = field(default_factory=dict)
    samples: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    text: str = ""  # Markdown, from a case that words its own results.

    def add(self, contender: str, figure: str, value: float) -> None:
        self.samples.setdefault(contender, {}).setdefault(figure, []).append(value)

    def median(self, contender: str, figure: str) -> float | None:
        values = self.samples.get(contender, {}).get(figure)
        return statistics.median(values) if values else None


Results = dict[str, Record]


def load(path: Path) -> Results:
    if not path.exists():
        return {}
    return {name: Record(**record) for name, record in json.loads(path.read_text()).items()}


def write_text(path: Path, text: str) -> None:
    partial = path.with_name(path.name + ".partial")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


def save(path: Path, results: Results) -> None:
    write_text(path, json.dumps({name: asdict(results[name]) for name in sorted(results)}, indent=1) + "\n")
