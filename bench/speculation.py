"""Times speculative decoding beside plain decoding, and checks that the tokens are equal.

By default: lookup and a random drafter on SmolLM2-360M and on a model that thinks, if that can be downloaded; and the
drafter of tests/tools/train_drafter.py on SmolLM2-135M, if it has been trained.
With --full-size: random weights at the shapes of Qwen3.5-9B and its drafters, made up in memory.
"""

import argparse
import json
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from llama_cpp import LlamaCpp
from model_files import ModelFiles
from paired import Ratio, median_interval
from processes import BenchError, note, run
from speculation_models import BLOCK, DRAFTER_9B, QWEN_9B, SMALL_DRAFTER, TAPS_9B, TINY, drafter_config, random_drafter
from support import ROOT
from support.cache import TEST_CACHE

Json = dict[str, Any]
Ways = dict[str, list[object]]  # The options of each way to decode, by name.
CLOSE_RACE_FACTOR = 6
TRAINED_PROMPTS = 4  # Those of test_trained_drafter.py.
PLAIN: Ways = {"plain": ["--draft", "none"]}
LOOKUP: Ways = {"lookup": ["--draft", "lookup"]}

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
FRESH_GERMAN = "Es war einmal ein Mädchen, das auf dem Dachboden seiner Großmutter eine alte Karte fand. Am Morgen"
RIDDLE = "Three lamps flash every 6, 10 and 14 seconds. They flash together at noon. How often do they again by one?"


@dataclass(frozen=True)
class Bench:
    files: ModelFiles
    repeats: int

    def json(self, *arguments: object) -> Json:
        result: Json = json.loads(run(self.files.pippin, *arguments, "--threads", self.files.threads, "--json").output)
        return result

    def compare(self, text: str, command: list[object], drafts: Ways, close: bool = False) -> list[Json]:
        """Each round runs plain decoding and every drafter, so that a slow spell of the machine hits them all, and
        starts with another of them. A `close` race gets more rounds: one ratio can be off by a fifth."""
        note(f"Timing {text}")
        ways = [*(PLAIN | drafts).items()]
        rounds = []
        for index in range(self.repeats * (CLOSE_RACE_FACTOR if close and self.repeats > 1 else 1)):
            turns = ways[index % len(ways) :] + ways[: index % len(ways)]
            rounds.append({name: self.json("run", *command, *options) for name, options in turns})
        tokens = rounds[0]["plain"]["tokens"]
        if any(result["tokens"] != tokens for results in rounds for result in results.values()):
            raise BenchError(f"{text}: drafting changed the tokens")
        decoded = len(tokens) - (rounds[0]["plain"]["finish_reason"] == "length")  # The first came with the prompt.
        median = statistics.median
        gains = {name: [r["plain"]["decode_seconds"] / r[name]["decode_seconds"] for r in rounds] for name in drafts}
        return [
            {
                "text": text,
                "drafter": name,
                "tokens": len(tokens),
                "plain tokens/s": median(decoded / r["plain"]["decode_seconds"] for r in rounds),
                "tokens/s": median(decoded / r[name]["decode_seconds"] for r in rounds),
                "ratio": median(gains[name]),
                "95% interval": "{:.2f} to {:.2f}".format(*median_interval(gains[name])),
                "tokens a pass": median(decoded / r[name]["target_passes"] for r in rounds),
            }
            for name in drafts
        ]


def lookup_and_wrong(bench: Bench, name: str, checkpoint: Path) -> Ways:
    target = json.loads((checkpoint / "config.json").read_text())
    target = target.get("text_config", target)
    layers = target["num_hidden_layers"]
    wrong = random_drafter(
        bench.files.cache / f"drafter-{name}", target, SMALL_DRAFTER, [1, layers // 2 - 1, layers - 3]
    )
    return LOOKUP | {"random": ["--draft", wrong]}


def thinking(bench: Bench, model: str, tokens: int) -> list[Json]:
    """Gives no rows if the model cannot be had."""
    try:
        checkpoint = Path(model) if Path(model).is_dir() else bench.files.pull(model)
    except BenchError as error:
        note(str(error))
        return []
    name = Path(model).name
    command = [checkpoint, RIDDLE, "--quantize", "int4", "--template-kwargs", '{"enable_thinking": true}']
    drafts = lookup_and_wrong(bench, name, checkpoint)
    return bench.compare(f"{name}, thinking", [*command, *sampled(tokens)], drafts, close=True)


def greedy(tokens: int) -> list[object]:
    return ["--max-new-tokens", tokens, "--temperature", 0]


def sampled(tokens: int) -> list[object]:
    return ["--max-new-tokens", tokens, "--temperature", 1, "--seed", 1]


def ratios(bench: Bench, trained: Path, thinking_model: str, tokens: int) -> Json:
    model = bench.files.package("smol360", "int4")
    both = lookup_and_wrong(bench, "smol360", bench.files.checkpoint("smol360"))
    rows = bench.compare("360M, copying", [model, COPY, *greedy(tokens // 2)], LOOKUP)
    rows += bench.compare("360M, editing", [model, EDIT, *greedy(tokens // 2)], LOOKUP)
    rows += bench.compare("360M, fresh", [model, FRESH, *greedy(tokens)], both, close=True)
    # Greedy, or asked in a chat, this model only repeats the German that it was given.
    rows += bench.compare("360M, fresh, German", [model, FRESH_GERMAN, "--raw", *sampled(tokens)], both, close=True)
    report: Json = {"target weights": "BF16 for the 135M, otherwise INT4", "cases": rows}
    if thoughts := thinking(bench, thinking_model, tokens):
        rows += thoughts
    else:
        report["thinking"] = f"skipped: {thinking_model} could not be downloaded"
    if not trained.is_dir():
        return report | {"trained drafter": f"skipped: {trained.name} is missing"}
    drafts: Ways = {"trained": ["--draft", trained]}
    drafts[f"trained, block {BLOCK}"] = ["--draft", trained, "--draft-block", BLOCK]
    small = bench.files.checkpoint("smol135")
    for index, prompt in enumerate(json.loads((trained / "prompts.json").read_text())[:TRAINED_PROMPTS]):
        command = [small, prompt, *greedy(min(tokens, 64))]
        rows += bench.compare(f"135M, unseen prompt {index + 1}", command, drafts, close=True)
    return report


def acceptance_for(gain: float) -> float | None:
    """The chance of each draft, given that those before it were right, at which a pass yields `gain` tokens."""
    chances = (step / 1000 for step in range(1001))
    return next((p for p in chances if sum(p**k for k in range(BLOCK)) >= gain), None)


def full_size(bench: Bench, tiny: bool, depth: int, vocabulary: int | None) -> Json:
    changes = TINY if tiny else {}
    config, rows = QWEN_9B | changes, []
    options: list[object] = ["--random-weights", "--quantize", "int4", "--context", 2048, "--depth", depth]
    options += [
        "--prompt-tokens",
        0,
        "--new-tokens",
        8,
        "--repeats",
        5,
        *["--draft-vocabulary", vocabulary] * bool(vocabulary),
    ]
    with tempfile.TemporaryDirectory() as name:
        target, drafter = Path(name) / "target.json", Path(name) / "config.json"
        target.write_text(json.dumps(config))
        drafter.write_text(json.dumps(drafter_config(config, DRAFTER_9B | changes, TAPS_9B)))
        for title, draft in {"DFlash": name, "MTP": "mtp"}.items():
            note(f"Timing {title}")
            runs = [bench.json("bench", target, "--draft", draft, *options) for _ in range(1 if tiny else 3)]
            steps = [1 / times["decode_tokens_per_second"] for times in runs]
            drafts, blocks = ([times[f"{part}_seconds"] for times in runs] for part in ("draft", "block"))
            gain = Ratio([(block + own) / step for block, own, step in zip(blocks, drafts, steps, strict=True)])
            rows.append(
                {
                    "drafter": title,
                    "peak megabytes": round(runs[0]["peak_rss_bytes"] / 1e6),
                    "one row, ms": 1e3 * statistics.median(steps),
                    "eight rows, ms": 1e3 * statistics.median(blocks),
                    "seven drafts, ms": 1e3 * statistics.median(drafts),
                    "drafts over one row": str(Ratio([own / step for own, step in zip(drafts, steps, strict=True)])),
                    "break-even tokens a pass": str(gain),
                    "break-even acceptance": acceptance_for(gain.median),
                }
            )
    shapes = "tiny shapes" if tiny else "the shapes of Qwen3.5-9B"
    return {"weights": f"random, in INT4, at {shapes}", "tokens in the cache": depth, "drafters": rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pippin", type=Path, default=ROOT / "build" / "pippin")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache" / "pippin-bench")
    parser.add_argument("--threads", type=int, default=0, help="default: one per usable core")
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--trained", type=Path, default=TEST_CACHE / "smollm-135m-drafter-1")
    parser.add_argument("--thinking-model", default="Qwen/Qwen3-0.6B", help="a checkpoint's folder or hub name")
    parser.add_argument("--full-size", action="store_true", help="needs 8 GB of memory")
    parser.add_argument("--depth", type=int, default=64, help="tokens in the cache, for --full-size")
    parser.add_argument("--draft-vocabulary", type=int, help="for --full-size")
    parser.add_argument("--tiny", action="store_true", help="tries the script out; the figures mean nothing")
    parser.add_argument("--json", action="store_true", help="prints one line")
    args = parser.parse_args()
    unused_peer = LlamaCpp(args.cache / "llama-venv", may_install=False)
    bench = Bench(ModelFiles(args.cache, args.pippin, unused_peer, args.threads), 1 if args.tiny else args.repeats)
    try:
        if args.full_size:
            report = full_size(bench, args.tiny, args.depth, args.draft_vocabulary)
        else:
            report = ratios(bench, args.trained, args.thinking_model, 8 if args.tiny else 256)
    except BenchError as error:
        raise SystemExit(str(error)) from error
    print(json.dumps(report, indent=None if args.json else 2))


if __name__ == "__main__":
    main()
