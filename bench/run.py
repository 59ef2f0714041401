"""Measures this machine, pippin and its peers side by side, and writes docs/reference/performance.md."""

import argparse
import datetime
import os
import platform
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

import convention_case
import cost_cases
import fresh_text
import gpu
import grammar_cases
import paired_cases
import report
import results
import script_cases
from auto_draft import auto_draft
from llama_cpp import LlamaCpp
from model_files import DEFAULT_CACHE, ModelFiles
from processes import BenchError, note, run
from results import Record
from scaling_case import scaling
from setting import Setting
from speed_cases import SPEED_CASES
from support import ROOT
from support.cache import TEST_CACHE
from tokenizer_case import tokenizer

CASES: dict[str, Callable[[Setting, Record], None]] = {
    **SPEED_CASES,
    "long-context": paired_cases.long_context,
    "crowded": paired_cases.crowded,
    "mapped": paired_cases.mapped,
    "scaling": scaling,
    "conventions": convention_case.conventions,
    "memory": cost_cases.memory,
    "first-token": cost_cases.first_token,
    "tokenizer": tokenizer,
    "masks": grammar_cases.masks,
    "constrained": grammar_cases.constrained,
    "decisions": script_cases.decisions,
    "embeddings": script_cases.embeddings,
    "fit": script_cases.fit,
    "networks": script_cases.networks,
    "speculation": script_cases.speculation,
    "fresh-text": fresh_text.fresh_text,
    "auto-draft": auto_draft,
    "speculation-9b": script_cases.speculation_at_full_size,
    "server": script_cases.server,
    "tools": script_cases.tools,
    "export": cost_cases.export,
    "convert": cost_cases.convert,  # Last, because the system goes on writing its files for a while.
}
SLOW_CASES = (
    "kai-16k",
    "scaling",
    "conventions",
    "masks",
    "constrained",
    "decisions",
    "embeddings",
    "fit",
    "networks",
    "speculation",
    "fresh-text",
    "auto-draft",
    "speculation-9b",
    "server",
    "tools",
    "export",
    "convert",
)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", nargs="*", choices=CASES, metavar="CASE", help=f"of {', '.join(CASES)}; none only rewrites the page")
    add("--all", action="store_true", help=f"also the cases that take minutes: {', '.join(SLOW_CASES)}")
    add("--threads", type=positive, default=2)
    add("--rounds", type=positive, help="turns of each contender (default: 1 to 20, by case)")
    add("--pippin", type=Path, default=ROOT / "build/pippin")
    add("--cache", type=Path, default=DEFAULT_CACHE, help="keeps the model files (or PIPPIN_BENCH_CACHE)")
    venv = os.environ.get("PIPPIN_LLAMA_VENV")
    add("--llama-venv", type=Path, default=venv, help="one that has llama-cpp-bin already (or PIPPIN_LLAMA_VENV)")
    add("--llama-bin", type=Path, nargs="+", default=[], metavar="DIR", help="llama.cpp's programs and libraries")
    add("--coremltools-package", type=Path, help="its INT4 export of SmolLM2-135M (default: the tests', if made)")
    add("--requests", type=Path, help="decision requests, one per line")
    add("--output", type=Path, help="the folder of performance.md, .svg and .json (default: docs/reference)")
    add("--device", default="cpu", help="vulkan or vulkan:N: print that card's figures, and write no page")
    add("--card", type=float, nargs=2, metavar=("GB/S", "TOP/S"), help="its data sheet's bandwidth and int8 rate")
    add("--trial", action="store_true", help="check the harness on the smallest model and a few tokens")
    arguments = parser.parse_args()
    if (arguments.device != "cpu") != bool(arguments.card) or (arguments.card and arguments.only is not None):
        parser.error("--device and --card go together, and have their own cases")
    if arguments.trial and not arguments.output and not arguments.card:
        parser.error("--trial needs --output, since its figures mean nothing")
    return arguments


def make_setting(arguments: argparse.Namespace) -> Setting:
    cache, pippin, threads = arguments.cache.resolve(), arguments.pippin.resolve(), arguments.threads
    cache.mkdir(parents=True, exist_ok=True)
    peer = LlamaCpp(
        arguments.llama_venv or cache / "llama-venv",
        not arguments.llama_venv,
        arguments.llama_bin,
        bool(arguments.card),
    )
    exported = arguments.coremltools_package or max(
        TEST_CACHE.glob("smollm-135m-int4-*/int4/model.mlpackage"), default=None
    )
    files = ModelFiles(cache, pippin, peer, threads)
    card = arguments.card and {"read": arguments.card[0] * 1e9, "int8": arguments.card[1] * 1e12}
    return Setting(
        pippin,
        peer,
        files,
        threads,
        arguments.trial,
        arguments.rounds,
        exported,
        arguments.requests,
        arguments.device,
        card,
    )


def processor() -> str:
    if sys.platform == "darwin":
        return run("sysctl", "-n", "machdep.cpu.brand_string").output.strip()
    fields = dict(re.findall(r"^(.+?)\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    name = str(fields.get("model name", platform.machine())).strip()
    # A virtual machine's name often hides the generation.
    return f"{name} (family {fields['cpu family']}, model {fields['model']})" if "cpu family" in fields else name


def measure_machine(setting: Setting) -> tuple[str, dict[str, float]]:
    kernels, limits = setting.limits()
    return f"{processor()}, {kernels} kernels, {setting.threads} threads", limits


def run_cases(setting: Setting, names: list[str], kept: results.Machines, path: Path) -> list[str]:
    """Saves after each case, and returns those that failed. Their earlier results stay."""
    machine, limits = measure_machine(setting)
    failed = []
    for name in names:
        started = time.monotonic()
        record = Record(datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"), machine, limits)
        try:
            CASES[name](setting, record)
        except BenchError as error:
            note(f"{name}: {error}")
            failed.append(name)
            continue
        # A shared host's bandwidth moves by a factor of two within minutes, so each case has its own limits.
        before, limits = limits, measure_machine(setting)[1]
        record.limits = {kind: (before[kind] + limits[kind]) / 2 for kind in limits}
        kept.setdefault(machine, {})[name] = record
        results.save(path, kept)
        note(f"{name}: {time.monotonic() - started:.0f} s")
    return failed


def main() -> None:
    arguments = parse_arguments()
    os.environ["PIPPIN_CACHE_BYTES"] = "0"  # Or a first start would write its file while it is timed.
    if arguments.card:
        for line in gpu.lines(make_setting(arguments)):
            print(line, flush=True)
        return
    folder = arguments.output or ROOT / "docs/reference"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "performance.json"
    kept = results.load(path)
    usual = [name for name in CASES if arguments.all or name not in SLOW_CASES]
    names = usual if arguments.only is None else [name for name in CASES if name in arguments.only]
    failed = run_cases(make_setting(arguments), names, kept, path) if names else []
    if kept:
        report.write(folder / "performance.md", kept)
    for machine, cases in kept.items():
        print(f"{machine}\n\n{report.target_table(cases)}\n")
    if failed:
        raise BenchError(f"these cases failed: {', '.join(failed)}")


if __name__ == "__main__":
    try:
        main()
    except BenchError as failure:
        sys.exit(f"bench: {failure}")
