"""Typed decisions beside PyTorch: time, memory and error of a random Kai's checkpoint, its package and int8.

    python bench/decisions.py --cache DIR --requests FILE [--pippin PATH] [--threads N] [--samples N] [--json] [--tiny]

The model and its package are kept in DIR/decision-kai. FILE holds requests, one per line. Loading is not timed.
PyTorch runs every question, in fp32, one row each. Needs a build with the tests.
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paired import Ratio
from support import ROOT, SHARED, vocabularies
from support import decision_models as dm
from support.cache import cached

Request = dict[str, Any]
Probabilities = dict[str, dict[str, float]]
FAST, AS_STORED, INT8 = 0, 0, 2  # pippin_math and pippin_quantize.
# With PIPPIN_CPU=avx2, PyTorch is held to the same instructions.
TORCH_AVX2 = {"ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
WARM_UP: Request = {"state": "Hello.", "questions": {"q": {"type": "noul", "instructions": "Is it a greeting?"}}}


@dataclass
class Result:
    seconds: list[float]  # Of each request.
    answers: list[Probabilities]


def make_model(folder: Path, tiny: bool) -> None:
    tokenizer = folder / "tokenizer.json"
    vocabularies.build("qwen3").save(str(tokenizer), pretty=False)
    dm.write_checkpoint(folder / "checkpoint", dm.TINY if tiny else dm.KAI, tokenizer, head_gain=2.0)
    tokenizer.unlink()


def peak_bytes(pid: int) -> int | None:
    """A child's rusage would include what this process held when it forked, so only Linux's own count will do."""
    status = Path(f"/proc/{pid}/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next((int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM")), None)


def run_pippin(command: list[object], workloads: dict[str, list[Request]]) -> tuple[dict[str, Result], int | None]:
    with subprocess.Popen(list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:

        def ask(request: Request) -> Any:
            assert child.stdin and child.stdout
            print(json.dumps(request), file=child.stdin, flush=True)
            result = json.loads(child.stdout.readline() or "{}")
            if result.get("problems") != []:
                sys.exit(f"{command}: a request was not answered: {result}")
            return result

        ask(WARM_UP)
        results = {}
        for name, requests in workloads.items():
            replies = [ask(request) for request in requests]
            seconds = [each["seconds"] for each in replies]
            results[name] = Result(seconds, [dm.probabilities(each["reply"]) for each in replies])
        return results, peak_bytes(child.pid)


def run_pytorch(oracle: Any, requests: list[Request]) -> Result:
    result = Result([], [])
    for request in requests:
        start, questions = time.perf_counter(), request["questions"]
        result.answers.append({name: oracle.question(request["state"], questions[name]) for name in questions})
        result.seconds.append(time.perf_counter() - start)
    return result


def largest_error(reference: Result, result: Result) -> float:
    pairs = zip(reference.answers, result.answers, strict=True)
    return max(abs(p - got[name][key]) for wanted, got in pairs for name in wanted for key, p in wanted[name].items())


def measure(args: argparse.Namespace) -> dict[str, Any]:
    rows = [json.loads(line) for line in args.requests.read_text().splitlines() if line.strip()]
    samples = [{"state": row["state"], "questions": row["questions"]} for row in rows]
    workloads = {
        "5 questions": [each for each in samples if len(each["questions"]) == 5][: args.samples],
        "64 questions": [dm.many_questions()],
    }
    if not workloads["5 questions"]:
        sys.exit(f"{args.requests} has no request of five questions")
    name = "decision-tiny" if args.tiny else "decision-kai"
    folder = cached(name, lambda folder: make_model(folder, args.tiny), args.cache)
    checkpoint, package = folder / "checkpoint", folder / "release" / "Decision2KaiPacked.mlpackage"
    convert = [args.pippin, "convert", checkpoint, "--output", package, "--force"]
    subprocess.run(convert, check=True, stdout=subprocess.DEVNULL)
    os.sync()  # Or writing it out would slow the first run.

    probe = args.pippin.parent / "tests" / "probe_decide"
    forms = {"checkpoint": (checkpoint, AS_STORED), "package": (package, AS_STORED), "int8": (checkpoint, INT8)}
    ours = {
        form: run_pippin([probe, "ask", model, FAST, args.threads, quantize, args.device], workloads)
        for form, (model, quantize) in forms.items()
    }
    if os.environ.get("PIPPIN_CPU") == "avx2":
        os.environ.update(TORCH_AVX2)
    importlib.import_module("torch").set_num_threads(args.threads)
    oracle = dm.Oracle(checkpoint)
    oracle(WARM_UP)

    size = sum(file.stat().st_size for file in package.rglob("*") if file.is_file())
    report: dict[str, Any] = {"weights": "random", "threads": args.threads, "package_bytes": size, "workloads": {}}
    report["peak_rss_bytes"] = {form: peak for form, (_, peak) in ours.items()}
    for name, requests in workloads.items():
        reference = run_pytorch(oracle, requests)
        report["workloads"][name] = {
            "pytorch_seconds": reference.seconds,
            "pippin": {
                form: {
                    "seconds": results[name].seconds,
                    "max_probability_difference": largest_error(reference, results[name]),
                }
                for form, (results, _) in ours.items()
            },
        }
    return report


def lines(report: dict[str, Any]) -> Iterator[str]:
    yield f"Random weights, {report['threads']} threads. The package has {report['package_bytes'] / 1e9:.2f} GB.\n"
    yield "| Requests | Runtime | Seconds a request | Over PyTorch's speed | Largest error | Peak GB, whole run |"
    yield "|---|---|---:|---:|---:|---:|"
    for name, workload in report["workloads"].items():
        theirs = workload["pytorch_seconds"]
        yield f"| {name} | PyTorch fp32 | {statistics.median(theirs):.3f} | | | |"
        for form, row in workload["pippin"].items():
            peak = report["peak_rss_bytes"][form]
            memory = f"{peak / 1e9:.2f}" if peak else "not measured"
            ratio = Ratio([a / b for a, b in zip(theirs, row["seconds"], strict=True)])
            figures = f"{statistics.median(row['seconds']):.3f} | {ratio} | {row['max_probability_difference']:.2g}"
            yield f"| {name} | {form} | {figures} | {memory} |"


def main() -> None:
    samples = SHARED / "data/decisions/typed_decisions_sample.jsonl"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--requests", type=Path, default=samples, required=not samples.exists())
    parser.add_argument("--pippin", type=Path, default=ROOT / "build" / "pippin")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--device", default="cpu", help="pippin's; PyTorch stays on the CPU")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--tiny", action="store_true", help="a two-layer model, to check this script")
    parser.add_argument("--samples", type=int, default=6, help="how many of the requests with five questions to run")
    args = parser.parse_args()
    report = measure(args)
    text = "\n".join(lines(report))
    print(json.dumps(report | {"text": text}) if args.json else text)


if __name__ == "__main__":
    main()
