"""A chat model's decisions among 10 of BANKING77's intents, beside those of another build of pippin.

    python bench/read_out.py [--baseline PATH] [--pippin PATH] [--model NAME] [--rows N] [--shuffled N] [--threads N]

Each build is timed on the same rows of test.csv, less its time for the first row alone, which holds the loading. The
first `--shuffled` rows are then asked again, each with its options in another order.
"""

import argparse
import json
import random
import subprocess
import time
from pathlib import Path
from typing import Any

from fit import draw, read
from support import ROOT, SHARED

INTENTS = 10


def ask(args: argparse.Namespace, program: Path, asked: list[tuple[str, list[str]]]) -> tuple[list[str], float]:
    question = {"type": "choice", "instructions": "What does the customer's message concern?"}
    text = "".join(
        json.dumps({"state": state, "questions": {"intent": question | {"criteria": dict.fromkeys(options)}}}) + "\n"
        for state, options in asked
    )
    command = [str(program), "decide", args.model, "--threads", str(args.threads), "--quantize", args.quantize]
    start = time.perf_counter()
    replies = subprocess.run(command, input=text, text=True, check=True, capture_output=True).stdout.splitlines()
    return [json.loads(reply)["answers"]["intent"]["choice"] for reply in replies], time.perf_counter() - start


def measure(args: argparse.Namespace, program: Path) -> dict[str, Any]:
    source, table = random.Random(args.seed), read(args.table)
    intents = source.sample(sorted({row["category"] for row in table}), INTENTS)
    rows = source.sample(draw(table, intents, -(-args.rows // INTENTS), source), args.rows)
    asked = [(row["text"], intents) for row in rows]
    others, _ = ask(args, program, [(state, source.sample(intents, INTENTS)) for state, _ in asked[: args.shuffled]])
    _, loading = ask(args, program, asked[:1])
    answers, seconds = ask(args, program, asked)
    return {
        "correct": sum(answer == row["category"] for answer, row in zip(answers, rows, strict=True)),
        "seconds_a_row": round((seconds - loading) / (len(rows) - 1), 3),
        "changed_by_order": sum(a != b for a, b in zip(others, answers, strict=False)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pippin", type=Path, default=ROOT / "build" / "pippin")
    parser.add_argument("--baseline", type=Path, help="the other build's command")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--quantize", default="int8")
    parser.add_argument("--table", type=Path, default=SHARED / "data" / "banking77" / "test.csv")
    parser.add_argument("--rows", type=int, default=30, help="2 to 400")
    parser.add_argument("--shuffled", type=int, default=10, help="at least 1")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    programs = {"pippin": args.pippin} | ({"baseline": args.baseline} if args.baseline else {})
    report = {name: measure(args, program) for name, program in programs.items()}
    print(json.dumps({"model": args.model, "rows": args.rows, "shuffled": min(args.shuffled, args.rows), **report}))


if __name__ == "__main__":
    main()
