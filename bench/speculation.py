"""Times speculative decoding beside plain decoding, and checks that the tokens are equal.

By default: lookup and a random drafter on SmolLM2-360M, and the drafter of tests/tools/train_drafter.py on
SmolLM2-135M, if it has been trained. With --full-size: random weights at the shapes of Qwen3.5-9B and its drafter.
"""

import argparse
import json
import os
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from processes import BenchError, note, run
from random_models import tensor_shapes, write_checkpoint
from shapes import SHAPES

Json = dict[str, Any]
ROOT = Path(__file__).resolve().parents[1]
TEST_CACHE = Path(os.environ.get("PIPPIN_TEST_CACHE", Path.home() / ".cache" / "pippin-tests"))
BLOCK = 8

PASSAGE = (
    "The lighthouse at Karvik was built in 1874, after two grain ships had run onto the reef in a single winter. Its "
    "first keeper, a retired pilot, rowed out every Monday with oil, bread and letters. The tower is thirty metres "
    "tall, and its lamp can be seen from the far side of the bay on a clear night. In 1931 a storm tore away the "
    "landing stage, and for nine days nobody could reach the island. The light has been automatic since 1968. Today "
    "the keeper's cottage holds a small museum, which is open from May to September and sells very good coffee."
)
COPY = f"Repeat the following text exactly.\n\n{PASSAGE}"
EDIT = f"Repeat the following text, but replace Karvik with Sandholm.\n\n{PASSAGE}"
FRESH = "Write a long story about a girl who finds a map in her grandmother's attic."
FRESH_GERMAN = "Schreibe eine lange Geschichte über ein Mädchen, das auf dem Dachboden eine alte Karte findet."

QWEN_9B: Json = {
    "architectures": ["Qwen3_5ForCausalLM"],
    "model_type": "qwen3_5_text",
    "vocab_size": 248320,
    "num_hidden_layers": 32,
    "layer_types": (["linear_attention"] * 3 + ["full_attention"]) * 8,
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_conv_kernel_dim": 4,
    "max_position_embeddings": 262144,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25},
    "tie_word_embeddings": False,
}
DRAFTER_9B: Json = {
    "intermediate_size": 12288,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "layer_types": ["sliding_attention"] * 5 + ["full_attention"],
}
TAPS_9B = [1, 5, 9, 13, 17, 21, 25, 29]
SMALL_DRAFTER: Json = {
    "intermediate_size": 1024,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "layer_types": ["sliding_attention", "full_attention"],
}
TINY: Json = {"vocab_size": 512, "hidden_size": 64, "intermediate_size": 64, "head_dim": 32}
TINY |= {"linear_key_head_dim": 16, "linear_value_head_dim": 16}


def hybrid_shapes(config: Json) -> dict[str, list[int]]:
    hidden, heads, size = config["hidden_size"], config["linear_num_value_heads"], config["linear_value_head_dim"]
    channels = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + heads * size
    delta = {
        "in_proj_qkv.weight": [channels, hidden],
        "in_proj_z.weight": [heads * size, hidden],
        "in_proj_a.weight": [heads, hidden],
        "in_proj_b.weight": [heads, hidden],
        "conv1d.weight": [channels, 1, config["linear_conv_kernel_dim"]],
        "A_log": [heads],
        "dt_bias": [heads],
        "norm.weight": [size],
        "out_proj.weight": [hidden, heads * size],
    }
    shapes = tensor_shapes({**config, "model_type": "qwen3"}) | {"lm_head.weight": [config["vocab_size"], hidden]}
    for index, kind in enumerate(config["layer_types"]):
        layer = f"model.layers.{index}."
        if kind == "full_attention":
            gated_queries = 2 * config["num_attention_heads"] * config["head_dim"]
            shapes[layer + "self_attn.q_proj.weight"] = [gated_queries, hidden]
        else:
            shapes = {name: shape for name, shape in shapes.items() if not name.startswith(layer + "self_attn.")}
            shapes |= {f"{layer}linear_attn.{name}": shape for name, shape in delta.items()}
    return shapes


def random_drafter(folder: Path, target: Json, sizes: Json, taps: list[int]) -> Path:
    hidden = target["hidden_size"]
    config = sizes | {
        "architectures": ["DFlashDraftModel"],
        "model_type": "qwen3",
        "vocab_size": target["vocab_size"],
        "hidden_size": hidden,
        "num_hidden_layers": len(sizes["layer_types"]),
        "num_target_layers": target["num_hidden_layers"],
        "sliding_window": 4096,
        "rope_theta": 1e7,
        "dflash_config": {"block_size": BLOCK, "mask_token_id": target["vocab_size"] - 1, "target_layer_ids": taps},
    }
    shapes = {name.removeprefix("model."): shape for name, shape in tensor_shapes(config).items()}
    del shapes["embed_tokens.weight"]
    shapes |= {"fc.weight": [hidden, len(taps) * hidden], "hidden_norm.weight": [hidden]}
    if not (folder / "config.json").exists():
        note(f"Making {folder}")
        write_checkpoint(folder, config, shapes)
    return folder


@dataclass(frozen=True)
class Bench:
    pippin: Path
    cache: Path
    threads: int
    repeats: int

    def json(self, *arguments: object) -> Json:
        result: Json = json.loads(run(self.pippin, *arguments, "--threads", self.threads, "--json").output)
        return result

    def checkpoint(self, model: str) -> Path:
        return Path(run(self.pippin, "pull", SHAPES[model].repository).output.strip())

    def package(self, model: str) -> Path:
        """The same files as bench/run.py makes."""
        path = self.cache / "packages" / f"{model}-int4-2048" / "model.mlpackage"
        if not path.exists():
            self.json("convert", self.checkpoint(model), "--output", path, "--quantize", "int4")
        return path

    def compare(self, text: str, command: list[object], drafts: dict[str, list[object]]) -> list[Json]:
        """Each round runs plain decoding and then every drafter, so that a slow spell of the machine hits them all."""
        note(f"Timing {text}")
        ways: dict[str, list[object]] = {"plain": [], **drafts}
        rounds = [
            {name: self.json("run", *command, "--temperature", 0, *options) for name, options in ways.items()}
            for _ in range(self.repeats)
        ]
        tokens = rounds[0]["plain"]["tokens"]
        if any(result["tokens"] != tokens for results in rounds for result in results.values()):
            raise BenchError(f"{text}: drafting changed the tokens")
        decoded = len(tokens) - (rounds[0]["plain"]["finish_reason"] == "length")  # The first came with the prompt.
        median = statistics.median
        return [
            {
                "text": text,
                "drafter": name,
                "tokens": len(tokens),
                "plain tokens/s": median(decoded / r["plain"]["decode_seconds"] for r in rounds),
                "tokens/s": median(decoded / r[name]["decode_seconds"] for r in rounds),
                "ratio": median(r["plain"]["decode_seconds"] / r[name]["decode_seconds"] for r in rounds),
                "tokens a pass": median(decoded / r[name]["target_passes"] for r in rounds),
            }
            for name in drafts
        ]


def ratios(bench: Bench, trained: Path, tokens: int) -> Json:
    model, limit = bench.package("smol360"), "--max-new-tokens"
    target = json.loads((bench.checkpoint("smol360") / "config.json").read_text())
    wrong = random_drafter(bench.cache / "drafter-smol360", target, SMALL_DRAFTER, [1, 15, 29])
    lookup: dict[str, list[object]] = {"lookup": ["--draft", "lookup"]}
    rows = bench.compare("360M, copying", [model, COPY, limit, tokens // 2], lookup)
    rows += bench.compare("360M, editing", [model, EDIT, limit, tokens // 2], lookup)
    rows += bench.compare("360M, fresh", [model, FRESH, limit, tokens], lookup | {"random": ["--draft", wrong]})
    rows += bench.compare("360M, fresh, German", [model, FRESH_GERMAN, limit, tokens // 2], lookup)
    if not trained.is_dir():
        return {"target weights": "INT4", "cases": rows, "trained drafter": f"skipped: {trained.name} is missing"}
    drafts: dict[str, list[object]] = {"trained": ["--draft", trained]}
    drafts[f"trained, block {BLOCK}"] = ["--draft", trained, "--draft-block", BLOCK]
    for index, prompt in enumerate(json.loads((trained / "prompts.json").read_text())[:2]):
        command = [bench.checkpoint("smol135"), prompt, limit, min(tokens, 64)]
        rows += bench.compare(f"135M, unseen prompt {index + 1}", command, drafts)
    return {"target weights": "INT4 for the 360M, BF16 for the 135M", "cases": rows}


def differences(ours: Any, theirs: Any, path: str = "") -> list[str]:
    """Where two JSON values differ. The items of a list share a name."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        found = [
            f"{path}{key} ({'added' if key in ours else 'missing'})" for key in sorted(ours.keys() ^ theirs.keys())
        ]
        return found + [
            d for key in ours if key in theirs for d in differences(ours[key], theirs[key], f"{path}{key}.")
        ]
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        return sorted({d for pair in zip(ours, theirs, strict=True) for d in differences(pair[0], pair[1], path)})
    return [] if (type(ours), ours) == (type(theirs), theirs) else [path.rstrip(".")]


def acceptance_for(gain: float) -> float | None:
    """The chance of each draft, given that those before it were right, at which a pass yields `gain` tokens."""
    chances = (step / 1000 for step in range(1001))
    return next((p for p in chances if sum(p**k for k in range(BLOCK)) >= gain), None)


def full_size(bench: Bench, tiny: bool, depth: int, published: Path) -> Json:
    name, changes = ("tiny", TINY) if tiny else ("9b", {})
    config, target = QWEN_9B | changes, bench.cache / f"qwen3.5-{name}"
    if not (target / "config.json").exists():
        note(f"Making {target}")
        write_checkpoint(target, config, hybrid_shapes(config))
    drafter = random_drafter(bench.cache / f"drafter-{name}", config, DRAFTER_9B | changes, TAPS_9B)
    bundle = bench.cache / "packages" / f"drafter-{name}" / "bundle"
    if not bundle.exists():
        bench.json("convert", drafter, "--output", bundle)
    note("Quantising and timing")
    options = ["--prompt-tokens", 0, "--new-tokens", 4, "--depth", depth, "--repeats", 1, "--context", 2048]
    times = bench.json("bench", target, "--quantize", "int4", "--draft", bundle, *options)
    one_row = 1 / times["decode_tokens_per_second"]
    gain = (times["block_seconds"] + times["draft_seconds"]) / one_row
    manifest = json.loads((bundle / "dflash_manifest.json").read_text())
    return {
        "weights": f"random, at {name} shapes; the target in INT4, the bundle in fp16",
        "tokens in the cache": depth,
        "peak memory, GB": times["peak_rss_bytes"] / 1e9,
        "one row, ms": 1e3 * one_row,
        "eight rows, ms": 1e3 * times["block_seconds"],
        "a draft, ms": 1e3 * times["draft_seconds"],
        "break-even tokens a pass": gain,
        "break-even acceptance": acceptance_for(gain),
        "manifest differs in": differences(manifest, json.loads(published.read_text()))
        if published.is_file()
        else f"skipped: {published.name} is missing",
    }


def main() -> None:
    shared = Path(os.environ.get("PIPPIN_SHARED", ROOT.parent / "shared"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pippin", type=Path, default=ROOT / "build" / "pippin")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache" / "pippin-bench")
    parser.add_argument("--threads", type=int, default=0, help="default: one per usable CPU")
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--trained", type=Path, default=TEST_CACHE / "smollm-135m-drafter-1")
    parser.add_argument("--full-size", action="store_true", help="needs 24 GB of disk and 10 GB of memory")
    parser.add_argument("--depth", type=int, default=64, help="tokens in the cache, for --full-size")
    parser.add_argument("--manifest", type=Path, default=shared / "releases" / "dflash-manifest.json")
    parser.add_argument("--tiny", action="store_true", help="tries the script out; the figures mean nothing")
    parser.add_argument("--json", action="store_true", help="prints one line")
    args = parser.parse_args()
    bench = Bench(args.pippin, args.cache, args.threads, 1 if args.tiny else args.repeats)
    try:
        if args.full_size:
            report = full_size(bench, args.tiny, args.depth, args.manifest)
        else:
            report = ratios(bench, args.trained, 8 if args.tiny else 256)
    except BenchError as error:
        raise SystemExit(str(error)) from error
    print(json.dumps(report, indent=None if args.json else 2))


if __name__ == "__main__":
    main()
