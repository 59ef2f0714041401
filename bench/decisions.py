"""Typed decisions beside PyTorch: time, memory and error of a random Kai's checkpoint, its package and int8.

    python bench/decisions.py --cache DIR --requests FILE [--pippin PATH] [--threads N] [--json] [--tiny]

The model and its package are kept in DIR/decision-kai. FILE holds requests, one per line. Loading is not timed.
PyTorch runs in fp32, one row per question, so its time is a sum over rows: it is given every n-th question only, and
its time is scaled by the number of tokens. Errors are those on the same questions. Needs a build with the tests.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support import ROOT, SHARED, vocabularies
from support import decision_models as dm
from support.cache import cached

Request = dict[str, Any]
Probabilities = dict[str, dict[str, float]]
FAST, AS_STORED, INT8 = 0, 0, 2  # pippin_math and pippin_quantize.
STRIDES = {
    "samples": 7,
    "64 questions": 22,
}  # Seven is prime to the five questions of a sample, so it visits each kind.
WARM_UP: Request = {"state": "Hello.", "questions": {"q": {"type": "noul", "instructions": "Is it a greeting?"}}}


@dataclass
class Result:
    seconds: float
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
            seconds = sum(each["seconds"] for each in replies)
            results[name] = Result(seconds, [dm.probabilities(each["reply"]) for each in replies])
        return results, peak_bytes(child.pid)


def run_pytorch(oracle: Any, requests: list[Request], stride: int) -> Result:
    rows = [(index, name) for index, request in enumerate(requests) for name in request["questions"]]
    result = Result(0, [{} for _ in requests])
    all_tokens = timed_tokens = 0
    for number, (index, name) in enumerate(rows):
        state, question = requests[index]["state"], requests[index]["questions"][name]
        tokens = len(dm.encode(oracle.tokenizer, state, question)[0])
        all_tokens += tokens
        if number % stride == 0:
            start = time.perf_counter()
            result.answers[index][name] = oracle.question(state, question)
            result.seconds += time.perf_counter() - start
            timed_tokens += tokens
    result.seconds *= all_tokens / timed_tokens
    return result


def largest_error(reference: Result, result: Result) -> float:
    pairs = zip(reference.answers, result.answers, strict=True)
    return max(abs(p - got[name][key]) for wanted, got in pairs for name in wanted for key, p in wanted[name].items())


def measure(args: argparse.Namespace) -> dict[str, Any]:
    samples = [json.loads(line) for line in args.requests.read_text().splitlines() if line.strip()]
    workloads = {"samples": samples, "64 questions": [dm.many_questions()]}
    name = "decision-tiny" if args.tiny else "decision-kai"
    folder = cached(name, lambda folder: make_model(folder, args.tiny), args.cache)
    checkpoint, package = folder / "checkpoint", folder / "release" / "Decision2KaiPacked.mlpackage"
    convert = [args.pippin, "convert", checkpoint, "--output", package, "--force"]
    subprocess.run(convert, check=True, stdout=subprocess.DEVNULL)
    os.sync()  # Or writing it out would slow the first run.

    probe = args.pippin.parent / "tests" / "probe_decide"
    forms = {"checkpoint": (checkpoint, AS_STORED), "package": (package, AS_STORED), "int8": (checkpoint, INT8)}
    ours = {
        form: run_pippin([probe, "ask", model, FAST, args.threads, quantize], workloads)
        for form, (model, quantize) in forms.items()
    }
    importlib.import_module("torch").set_num_threads(args.threads)
    oracle = dm.Oracle(checkpoint)
    oracle(WARM_UP)

    size = sum(file.stat().st_size for file in package.rglob("*") if file.is_file())
    report: dict[str, Any] = {"weights": "random", "threads": args.threads, "package_bytes": size, "workloads": {}}
    report["peak_rss_bytes"] = {form: peak for form, (_, peak) in ours.items()}
    for name, requests in workloads.items():
        reference = run_pytorch(oracle, requests, 1 if args.all_rows else STRIDES[name])
        report["workloads"][name] = {
            "pytorch_seconds_per_request": reference.seconds / len(requests),
            "pytorch_questions_timed": sum(map(len, reference.answers)),
            "pippin": {
                form: {
                    "seconds_per_request": results[name].seconds / len(requests),
                    "speedup": reference.seconds / results[name].seconds,
                    "max_probability_difference": largest_error(reference, results[name]),
                }
                for form, (results, _) in ours.items()
            },
        }
    return report


def show(report: dict[str, Any]) -> None:
    print(f"Random weights, {report['threads']} threads. The package has {report['package_bytes'] / 1e9:.2f} GB.\n")
    print("| Requests | Runtime | Seconds a request | Times PyTorch's speed | Largest error | Peak GB, whole run |")
    print("|---|---|---:|---:|---:|---:|")
    for name, workload in report["workloads"].items():
        timed, seconds = workload["pytorch_questions_timed"], workload["pytorch_seconds_per_request"]
        print(f"| {name} | PyTorch fp32, scaled from {timed} questions | {seconds:.3f} | 1 | | |")
        for form, row in workload["pippin"].items():
            peak = report["peak_rss_bytes"][form]
            memory = f"{peak / 1e9:.2f}" if peak else "not measured"
            figures = "{seconds_per_request:.3f} | {speedup:.1f} | {max_probability_difference:.2g}".format(**row)
            print(f"| {name} | {form} | {figures} | {memory} |")


def main() -> None:
    samples = SHARED / "data/decisions/typed_decisions_sample.jsonl"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--requests", type=Path, default=samples, required=not samples.exists())
    parser.add_argument("--pippin", type=Path, default=ROOT / "build" / "pippin")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--tiny", action="store_true", help="a two-layer model, to check this script")
    parser.add_argument("--all-rows", action="store_true", help="give PyTorch every question")
    args = parser.parse_args()
    report = measure(args)
    if args.json:
        print(json.dumps(report))
    else:
        show(report)


if __name__ == "__main__":
    main()
