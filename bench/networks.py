"""Four pretrained networks beside PyTorch in fp32: the time of one call, and the error.

    python bench/networks.py --cache DIR [--pippin PATH] [--threads N] [--json] [--only NAME...]

coremltools converts each once, into DIR, unless the tests have done so. Each side makes a call to warm up and then
several, whose median counts; loading is not timed. Needs a build with the tests.
"""

import argparse
import importlib
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from support import ROOT
from support import network_models as networks
from support.cache import TEST_CACHE, cached

CALLS = {"minilm": 30, "distilgpt2": 10, "resnet18": 30, "whisper": 7}


def converted(cache: Path, network: str) -> Path:
    def in_either_cache(name: str, make: Callable[[Path], None]) -> Path:
        return cached(name, make, TEST_CACHE if (TEST_CACHE / name).exists() else cache)

    return Path(networks.converted(in_either_cache, network))


def run_pippin(args: argparse.Namespace, name: str, folder: Path) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as scratch:
        probe, result = args.pippin.parent / "tests" / "probe_predict", Path(scratch, "result.safetensors")
        command = [
            probe,
            folder / "model.mlpackage",
            args.threads,
            1 + CALLS[name],
            folder / "input.safetensors",
            result,
        ]
        seconds = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout.split()
        return statistics.median(map(float, seconds[1:])), networks.relative_error(folder, result)


def run_pytorch(args: argparse.Namespace, name: str, folder: Path) -> float:
    torch = importlib.import_module("torch")
    torch.set_num_threads(args.threads)
    network, inputs = networks.load(name), networks.arguments(name, folder)
    seconds = []
    with torch.inference_mode():
        for _ in range(1 + CALLS[name]):
            start = time.perf_counter()
            network(*inputs)
            seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:])


def measure(args: argparse.Namespace) -> dict[str, Any]:
    folders = {name: converted(args.cache, name) for name in args.only}
    ours = {name: run_pippin(args, name, folder) for name, folder in folders.items()}  # Before PyTorch's threads spin.
    rows = []
    for name, (seconds, error) in ours.items():
        reference = run_pytorch(args, name, folders[name])
        rows.append(
            {
                "network": networks.REPOSITORIES[name],
                "pippin_seconds": seconds,
                "pytorch_seconds": reference,
                "time_ratio": seconds / reference,
                "relative_error": error,
            }
        )
    return {"threads": args.threads, "networks": rows}


def show(report: dict[str, Any]) -> None:
    print(f"Pretrained weights in fp16 packages, {report['threads']} threads. Text is {networks.TOKENS} tokens, an")
    print("image 224 by 224, and sound 30 seconds, of which only the encoder runs.\n")
    print("| Network | pippin, ms | PyTorch fp32, ms | Times PyTorch's time | Relative L2 error |")
    print("|---|---:|---:|---:|---:|")
    for row in report["networks"]:
        times = f"{row['pippin_seconds'] * 1e3:.1f} | {row['pytorch_seconds'] * 1e3:.1f} | {row['time_ratio']:.2f}"
        print(f"| {row['network']} | {times} | {row['relative_error']:.2%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--pippin", type=Path, default=ROOT / "build" / "pippin")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--only", nargs="+", choices=CALLS, default=list(CALLS))
    args = parser.parse_args()
    report = measure(args)
    if args.json:
        print(json.dumps(report))
    else:
        show(report)


if __name__ == "__main__":
    main()
