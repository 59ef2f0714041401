"""Runs coremltools' own op tests with pippin behind `predict`, and prints a summary.

    python tests/apple_suite/run.py RESULTS            all cases; run it again to resume

The cases are collected once. Workers are forked from that process, so a crash or a hang costs one case, which fails.
The exit status is 1 when there is a failure that known.py does not list.
"""

from __future__ import annotations

import argparse
import gc
import importlib.util
import os
import random
import re
import signal
import sys
import tempfile
import time
import traceback
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import known
import numpy as np
import outcomes
import pytest

ROOT = Path(__file__).resolve().parents[2]
ENVIRONMENT = {
    "PYMIL_TEST_TARGETS": "mlprogram",
    "INCLUDE_MIL_FP32_UNIT_TESTS": "1",
    "OMP_NUM_THREADS": "1",
    "TQDM_DISABLE": "1",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
}
CASES_PER_WORKER = 250  # coremltools keeps every model's temporary package until its process ends.
HANG_SECONDS = 600

Case = tuple[str, pytest.Item]


def op_types(block: Any) -> Iterator[str]:
    for operation in block.operations:
        yield operation.type
        for inner in operation.blocks:
            yield from op_types(inner)


def sample(cases: list[Case], count: int) -> Iterator[Case]:
    """The first few, and the first of each `mode`, by which one function tests many ops."""
    modes = set()
    for index, (name, item) in enumerate(cases):
        mode = repr(item.callspec.params.get("mode")) if hasattr(item, "callspec") else None
        if index < count or mode not in modes:
            yield name, item
        modes.add(mode)


class Suite:
    """A pytest plug-in that replaces the loop over the cases."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.log = options.results / f"shard-{options.shard[0]}.jsonl"
        self.reports: list[pytest.TestReport] = []
        self.ops: set[str] = set()

    def choose(self, items: Iterable[pytest.Item]) -> list[Case]:
        """A case is named by its place in its function, since pytest's own names hold addresses and random numbers."""
        options, functions, chosen = self.options, defaultdict(list), []
        for item in items:
            function = item.nodeid.partition("[")[0]
            functions[function].append((f"{function}#{len(functions[function])}", item))
        outcomes.write_sizes(options.results, {function: len(cases) for function, cases in functions.items()})
        for function, cases in functions.items():
            random.Random(f"{options.seed} {function}").shuffle(cases)
            chosen += sample(cases, options.sample) if options.sample else cases
        random.Random(options.seed).shuffle(chosen)
        done = outcomes.read(options.results)
        wanted = {result["case"] for result in outcomes.failures(done)} if options.failures else None
        return [
            (name, item)
            for name, item in chosen[options.shard[0] - 1 :: options.shard[1]]
            if (name not in done if wanted is None else name in wanted) and re.search(options.match, name)
        ]

    def watch_predictions(self) -> None:
        from coremltools.models import MLModel

        predict = MLModel.predict

        def noting_ops(model: Any, *args: Any, **keywords: Any) -> Any:
            outputs = predict(model, *args, **keywords)
            for function in model._spec.mlProgram.functions.values():
                self.ops.update(op_types(function.block_specializations[function.opset]))
            return outputs

        MLModel.predict = noting_ops

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.reports.append(report)

    def run_case(self, name: str, item: pytest.Item, following: pytest.Item | None) -> outcomes.Result:
        import torch

        from pippin import coreml

        for seed in (random.seed, np.random.seed, torch.default_generator.manual_seed):
            seed(zlib.crc32(f"{self.options.seed} {name}".encode()))
        self.reports, self.ops = [], set()
        predictions, started = coreml.prediction_count(), time.process_time()
        item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
        result = {"outcome": "passed", "predictions": coreml.prediction_count() - predictions, "ops": sorted(self.ops)}
        for report in self.reports:
            if not report.passed and result["outcome"] != "failed":
                crash = getattr(report.longrepr, "reprcrash", None)
                reason = getattr(report, "wasxfail", None) or (
                    crash.message if crash else report.longreprtext.rpartition("Skipped: ")[2]
                )
                result["outcome"] = "xfailed" if hasattr(report, "wasxfail") else report.outcome
                result["reason"] = " ".join(reason.split())[:500]
        return {**result, "seconds": round(time.process_time() - started, 3)}

    def record(self, name: str, item: pytest.Item, result: outcomes.Result) -> None:
        parameters = {"parameters": item.name.partition("[")[2][:2000]} if result["outcome"] == "failed" else {}
        outcomes.append(self.log, {"case": name, **result, **parameters})

    def run_worker(self, cases: list[Case]) -> int:
        """Returns how many cases were dealt with."""
        progress, report_progress = os.pipe()
        with tempfile.TemporaryDirectory() as scratch:
            if not (worker := os.fork()):
                try:
                    tempfile.tempdir = scratch
                    os.chdir(scratch)
                    for (name, item), following in zip(cases, [item for _, item in cases[1:]] + [None], strict=True):
                        signal.alarm(HANG_SECONDS)
                        self.record(name, item, self.run_case(name, item, following))
                        os.write(report_progress, b".")
                except Exception:
                    traceback.print_exc()
                finally:
                    os._exit(0)
            os.close(report_progress)
            try:
                with os.fdopen(progress, "rb") as dots:
                    finished = len(dots.read())
            finally:
                os.kill(worker, signal.SIGKILL)
                status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
        if finished == len(cases):
            return finished
        reason = f"the process ended with {signal.Signals(-status).name if status < 0 else f'status {status}'}"
        self.record(*cases[finished], {"outcome": "failed", "predictions": 0, "ops": [], "reason": reason})
        return finished + 1

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if session.testsfailed:
            raise session.Interrupted("some of the suite could not be collected")
        cases = self.choose(session.items)
        self.watch_predictions()
        gc.freeze()
        gc.enable()
        gc.collect = lambda generation=2: 0  # Each conversion calls it, which takes longer than the rest of a case.
        while cases:
            cases = cases[self.run_worker(cases[:CASES_PER_WORKER]) :]
        return True


def run(options: argparse.Namespace) -> None:
    os.environ.update(ENVIRONMENT)
    sys.path.append(str(ROOT / "python"))
    package = importlib.util.find_spec("coremltools")
    if not package or not package.origin:
        sys.exit("coremltools is not installed")
    mil = Path(package.origin).parent / "converters" / "mil"
    tests = mil / "mil" / "ops" / "tests"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.disable()
    np.random.seed(options.seed)  # Some parameters are drawn at import.
    arguments = [str(tests), f"--rootdir={tests}", f"--confcutdir={mil}", "-c", os.devnull, "-qq", "--tb=line"]
    arguments += ["--assert=plain", "-s", "-p", "no:cacheprovider", "-p", "no:logging", "-W", "ignore"]
    arguments += ["-p", "pippin.pytest_plugin", "--pippin", "--pippin-threads", "1"]
    if status := pytest.main(arguments, [Suite(options)]):
        sys.exit(f"pytest ended with status {int(status)}; the same command resumes")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=lambda path: Path(path).resolve(), help="a folder for the results")
    parser.add_argument("--shard", nargs=2, type=int, default=(1, 1), metavar=("K", "N"), help="the K-th part of N")
    parser.add_argument(
        "--sample", type=int, metavar="N", help="only N cases of each test function, and one of each mode"
    )
    parser.add_argument("--match", default="", metavar="REGEX", help="only the cases whose names match")
    parser.add_argument("--seed", type=int, default=0, help="of the sample, the order and the tests' random data")
    parser.add_argument("--failures", action="store_true", help="run the cases that failed again")
    parser.add_argument("--summary", action="store_true", help="run nothing")
    options = parser.parse_args()
    if not 1 <= options.shard[0] <= options.shard[1]:
        parser.error("--shard takes K and N with 1 <= K <= N")
    if not options.summary:
        options.results.mkdir(parents=True, exist_ok=True)
        run(options)
    if not (options.results / outcomes.SIZES).exists():
        parser.error(f"{options.results} holds no results")
    found = outcomes.read(options.results)
    print(outcomes.summary(found, outcomes.read_sizes(options.results)))
    return 0 if all(map(known.cause, outcomes.failures(found))) else 1


if __name__ == "__main__":
    sys.exit(main())
