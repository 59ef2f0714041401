"""The results of a run: a folder of JSON Lines files, a line a case. A later line replaces an earlier one."""

from __future__ import annotations

import json
import os
import time
from collections import Counter
from pathlib import Path
from typing import Any

import known

Result = dict[str, Any]
SIZES = "sizes.json"  # The number of cases of each test function.


def write_sizes(folder: Path, sizes: dict[str, int]) -> None:
    draft = folder / f"{SIZES}.{os.getpid()}"
    draft.write_text(json.dumps(sizes))
    draft.replace(folder / SIZES)


def read_sizes(folder: Path) -> dict[str, int]:
    return dict(json.loads((folder / SIZES).read_text()))


def read(folder: Path) -> dict[str, Result]:
    lines = [line for path in folder.glob("*.jsonl") for line in path.read_text().splitlines()]
    results = [json.loads(line) for line in lines if line.endswith("}")]  # A killed run may leave half a line.
    return {result["case"]: result for result in sorted(results, key=lambda result: result["time"])}


def append(path: Path, result: Result) -> None:
    with path.open("a") as file:
        file.write("\n" + json.dumps({**result, "time": time.time()}))


def failures(results: dict[str, Result]) -> list[Result]:
    return [result for result in results.values() if result["outcome"] == "failed"]


def summary(results: dict[str, Result], sizes: dict[str, int]) -> str:
    """Every failure counts against the share, even one that came before any prediction."""
    failed = failures(results)
    passed = sum(result["outcome"] == "passed" and result["predictions"] > 0 for result in results.values())
    predictions = sum(result["predictions"] for result in results.values())
    others = Counter(result["outcome"] for result in results.values())
    lines = [
        f"{len(results)} of {sum(sizes.values())} cases have run, with {predictions} predictions",
        f"  {passed} predicted and passed, {len(failed)} failed: {passed / max(passed + len(failed), 1):.2%}",
        f"  not counted: {others['passed'] - passed} passed without predicting; the suite itself skips "
        f"{others['skipped']} and expects {others['xfailed']} to fail",
    ]
    for cause, count in Counter(map(known.cause, failed)).most_common():
        functions = Counter(result["case"].partition("#")[0] for result in failed if known.cause(result) == cause)
        lines.append(f"{cause or 'unexplained'}: {count}")
        lines += [f"  {cases:4} {function}" for function, cases in sorted(functions.items())]
    lines += [f"{result['case']}: {result['reason']}" for result in failed if not known.cause(result)]
    return "\n".join(lines)
