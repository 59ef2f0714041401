"""all-MiniLM-L6-v2 beside sentence-transformers and ONNX Runtime: from texts to embeddings, in floats and in int8.

    python bench/embeddings.py [--pippin PATH] [--threads N] [--rounds N] [--count N] [--table FILE] [--json]

The texts are the column `text` of BANKING77's test.csv. Tokenising is timed, and loading is not. The peers get batches
of 32 texts of like length. Their int8 is dynamic quantisation: PyTorch's own, and Xenova's file for ONNX Runtime.
"""

import argparse
import csv
import functools
import importlib
import json
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bindings import open_model
from paired import Ratio, in_turn
from support import ROOT, SHARED

Embed = Callable[[list[str]], NDArray[Any]]
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BATCH = 32
SETTLING_SECONDS = 0.3  # For the last contender's threads to stop spinning.
RACES = {
    "floats": ("pippin", ["sentence-transformers fp32", "ONNX Runtime fp32"]),
    "int8": ("pippin int8", ["sentence-transformers int8", "ONNX Runtime int8"]),
}


@functools.cache
def checkpoint() -> Path:
    hub = importlib.import_module("huggingface_hub")
    return Path(hub.snapshot_download(MINILM, allow_patterns=["*.json", "model.safetensors"]))


def ours(args: argparse.Namespace, **opening: str) -> Embed:
    model = open_model(args.pippin, checkpoint(), threads=args.threads, **opening)
    return lambda texts: model.embed(texts, truncate=True)


def sentence_transformers(args: argparse.Namespace, int8: bool) -> Embed:
    torch = importlib.import_module("torch")
    torch.set_num_threads(args.threads)
    model = importlib.import_module("sentence_transformers").SentenceTransformer(str(checkpoint()), device="cpu")
    if int8:
        torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}, inplace=True)
    return lambda texts: model.encode(texts, batch_size=BATCH)


def onnx_runtime(args: argparse.Namespace, file: str) -> Embed:
    runtime = importlib.import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = args.threads
    path = importlib.import_module("huggingface_hub").hf_hub_download("Xenova/all-MiniLM-L6-v2", file)
    session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    tokenizer = importlib.import_module("tokenizers").Tokenizer.from_file(str(checkpoint() / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)

    def embed(texts: list[str]) -> NDArray[Any]:
        tokens = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
        order, out = np.argsort([len(ids) for ids in tokens]), np.empty((len(texts), 384), np.float32)
        for rows in np.split(order, range(BATCH, len(order), BATCH)):
            ids = np.zeros((len(rows), len(tokens[rows[-1]])), np.int64)
            for place, row in enumerate(rows):
                ids[place, : len(tokens[row])] = tokens[row]
            mask = np.sign(ids)
            (hidden,) = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})
            out[rows] = (mask[:, None].astype(np.float32) @ hidden)[:, 0]
        return np.asarray(out / np.linalg.norm(out, axis=1, keepdims=True))

    return embed


def measure(args: argparse.Namespace) -> dict[str, Any]:
    os.environ["RAYON_NUM_THREADS"] = str(args.threads)
    with args.table.open(newline="", encoding="utf-8") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    texts = texts[:: max(len(texts) // args.count, 1)][: args.count]
    contenders = {
        "pippin": ours(args),
        "sentence-transformers fp32": sentence_transformers(args, int8=False),
        "ONNX Runtime fp32": onnx_runtime(args, "onnx/model.onnx"),
        "pippin --math exact": ours(args, math="exact"),
        "pippin int8": ours(args, quantize="int8"),
        "sentence-transformers int8": sentence_transformers(args, int8=True),
        "ONNX Runtime int8": onnx_runtime(args, "onnx/model_quantized.onnx"),
    }
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    found = {name: embed(texts[: 2 * BATCH]) for name, embed in contenders.items()}
    for turn in range(args.rounds):
        for name in in_turn(list(contenders), turn):
            time.sleep(SETTLING_SECONDS)
            start = time.perf_counter()
            found[name] = contenders[name](texts)
            seconds[name].append(time.perf_counter() - start)
    rows = [
        {
            "contender": name,
            "texts_a_second": len(texts) / statistics.median(seconds[name]),
            "least_cosine": f"{(found[name] * found['sentence-transformers fp32']).sum(1).min():.6f}",
        }
        for name in contenders
    ]
    ratios = {
        race: str(Ratio([min(seconds[peer][turn] for peer in peers) / own for turn, own in enumerate(seconds[name])]))
        for race, (name, peers) in RACES.items()
    }
    return {"texts": len(texts), "threads": args.threads, "against_the_faster_peer": ratios, "contenders": rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pippin", type=Path, default=ROOT / "build" / "pippin")
    parser.add_argument("--table", type=Path, default=SHARED / "data" / "banking77" / "test.csv")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--count", type=int, default=1540, help="texts, spread evenly over the table")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    print(json.dumps(measure(args), indent=None if args.json else 2, ensure_ascii=False))


if __name__ == "__main__":
    main()
