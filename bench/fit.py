"""`pippin fit` beside sentence-transformers with scikit-learn, from BANKING77's CSV to a saved model.

    python bench/fit.py [--pippin PATH] [--threads N] [--rounds N] [--count N] [--draws N] [--data DIR] [--json]

pippin's whole process is timed, with its cross-validation and its release. The peer's imports are not, and it fits
once, with C = 30 and no search. `--draws` also fits to so many samples of 10 rows a label.
"""

import argparse
import csv
import importlib
import json
import pickle
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from embeddings import checkpoint
from paired import Ratio, in_turn
from support import ROOT, SHARED

Row = dict[str, str]


def read(path: Path) -> list[Row]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write(path: Path, rows: list[Row]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, ["text", "category"])
        writer.writeheader()
        writer.writerows(rows)
    return path


def draw(rows: list[Row], labels: list[str], count: int, source: random.Random) -> list[Row]:
    return [row for label in labels for row in source.sample([r for r in rows if r["category"] == label], count)]


def pippin(args: argparse.Namespace, *words: object) -> Any:
    command = [args.pippin, *words, "--threads", args.threads, "--json"]
    return json.loads(subprocess.run(list(map(str, command)), check=True, capture_output=True).stdout)


def fit_ours(args: argparse.Namespace, table: Path, folder: Path) -> None:
    columns = ["--state-column", "text", "--label-column", "category"]
    pippin(args, "fit", checkpoint(), table, *columns, "--output", folder / "ours", "--force")


def fit_peer(args: argparse.Namespace, table: Path, folder: Path) -> None:
    rows = read(table)
    encoder = importlib.import_module("sentence_transformers").SentenceTransformer(str(checkpoint()), device="cpu")
    head = importlib.import_module("sklearn.linear_model").LogisticRegression(C=30, max_iter=1000)
    with importlib.import_module("threadpoolctl").threadpool_limits(args.threads):
        head.fit(encoder.encode([row["text"] for row in rows]), [row["category"] for row in rows])
    encoder.save(str(folder / "peer"), create_model_card=False)
    (folder / "peer" / "head.pickle").write_bytes(pickle.dumps(head))


def judge(args: argparse.Namespace, test: Path, folder: Path) -> dict[str, float]:
    found = pippin(args, "eval", folder / "ours", test)["all"]
    return {key: round(found[key], 4) for key in ["accuracy", "calibration_error"]}


def measure(args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    rows, held_out = read(args.data / "train.csv"), read(args.data / "test.csv")
    step = max(len(rows) // args.count, 1) if args.count else 1
    table, labels = write(folder / "train.csv", rows[::step]), sorted({row["category"] for row in rows[::step]})
    test = write(folder / "test.csv", [row for row in held_out[::step] if row["category"] in labels])
    contenders = {"pippin": fit_ours, "sentence-transformers with scikit-learn": fit_peer}
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    report: dict[str, Any] = {"rows": len(rows[::step]), "threads": args.threads}
    if args.rounds:
        for module in ["sentence_transformers", "sklearn.linear_model"]:
            importlib.import_module(module)
        importlib.import_module("torch").set_num_threads(args.threads)
        checkpoint()
        for turn in range(args.rounds):
            for name in in_turn(list(contenders), turn):
                start = time.perf_counter()
                contenders[name](args, table, folder)
                seconds[name].append(time.perf_counter() - start)
        report["against_the_peer"] = str(Ratio([peer / own for own, peer in zip(*seconds.values(), strict=True)]))
        report["seconds"] = {name: round(statistics.median(taken), 2) for name, taken in seconds.items()}
        report["on_the_test_rows"] = judge(args, test, folder)
    for seed in range(args.draws):
        fit_ours(args, write(folder / "few.csv", draw(rows, labels, 10, random.Random(seed))), folder)
        report.setdefault("with_10_rows_a_label", []).append(judge(args, test, folder))
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pippin", type=Path, default=ROOT / "build" / "pippin")
    parser.add_argument("--data", type=Path, default=SHARED / "data" / "banking77")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--count", type=int, help="about so many training rows, spread evenly (default: all)")
    parser.add_argument("--draws", type=int, default=0)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(measure(args, Path(folder)), indent=None if args.json else 2, ensure_ascii=False))


if __name__ == "__main__":
    main()
