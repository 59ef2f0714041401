"""Tokens per second in prefill, in a pass of 8 rows and in decoding. The contenders take turns, round after round."""

import statistics
from dataclasses import dataclass
from pathlib import Path

from model_files import CONTEXT
from paired import in_turn
from results import Record
from setting import Setting
from shapes import SHAPES

PROMPT_TOKENS, BLOCK_ROWS, NEW_TOKENS = 512, 8, 32
BLOCK_REPEATS = 5  # As many as `pippin bench` makes for each of its repeats.
WARMUP_TOKENS = {"prefill": 32, "block": BLOCK_ROWS, "decode": 4}  # Those of `pippin bench`.
FLASH_SETTINGS = ("off", "on")
MAX_FLASH_TRIAL_DEPTH = 2000  # Past this, filling llama.cpp's cache for each setting takes minutes.


@dataclass(frozen=True)
class SpeedCase:
    """A contender is a weight format, and for pippin may have a variant after a space."""

    model: str
    ours: tuple[str, ...]
    theirs: str
    phases: tuple[str, ...] = ("prefill", "decode")
    depth: int = 0
    rounds: int = 3
    repeats: int = 1  # Within a process, of which the median counts.

    def __call__(self, setting: Setting, record: Record) -> None:
        model = setting.model(self.model)
        sizes = {"prefill": PROMPT_TOKENS, "block": BLOCK_ROWS, "decode": NEW_TOKENS}
        tokens = {phase: setting.tokens(sizes[phase]) for phase in self.phases}
        record.settings = {"model": model, "depth": setting.tokens(self.depth), "tokens": tokens, "flash": {}}
        ours = {contender: found for contender in self.ours if (found := opening(setting, model, contender))}
        theirs, record.peer = setting.files.gguf(model, self.theirs), setting.peer.name
        for turn in setting.rounds(self.rounds):
            for contender in in_turn([*ours, self.theirs], turn):
                if contender == self.ours[0]:
                    # A shared host's limits move within seconds, so they are measured on both sides of the run.
                    before = setting.limits()[1]
                    self.time_pippin(setting, record, contender, ours[contender])
                    after = setting.limits()[1]
                    record.round_limits.append({kind: (before[kind] + after[kind]) / 2 for kind in after})
                elif contender in ours:
                    self.time_pippin(setting, record, contender, ours[contender])
                else:
                    self.time_peer(setting, record, theirs)

    def time_pippin(self, setting: Setting, record: Record, contender: str, model: list[object]) -> None:
        tokens = record.settings["tokens"]
        counts = ["--prompt-tokens", tokens.get("prefill", 0), "--new-tokens", tokens.get("decode", 0)]
        options = ["--phases", ",".join(self.phases), "--depth", record.settings["depth"], "--repeats", self.repeats]
        if record.settings["depth"] + NEW_TOKENS > CONTEXT:
            options += ["--context", record.settings["depth"] + NEW_TOKENS]
        report, _ = setting.bench(*model, *counts, *options)
        for phase in self.phases:
            rate = BLOCK_ROWS / report["block_seconds"] if phase == "block" else report[f"{phase}_tokens_per_second"]
            record.add(contender, phase, rate)

    def peer_rates(
        self, setting: Setting, model: Path, phase: str, count: int, depth: int, choices: tuple[str, ...]
    ) -> dict[str, float]:
        """For each choice of flash attention, after the same short run that warms pippin."""
        sizes = f"{min(count, WARMUP_TOKENS[phase])},{count}"
        arguments = ["-p", 0, "-n", sizes] if phase == "decode" else ["-p", sizes, "-n", 0]
        arguments += ["-d", depth, "-r", BLOCK_REPEATS if phase == "block" else self.repeats]
        tests, _ = setting.peer.bench(model, setting.threads, ",".join(choices), *arguments)
        return {flash: statistics.median(test["samples_ts"]) for flash, test in zip(choices, tests[1::2], strict=True)}

    def time_peer(self, setting: Setting, record: Record, model: Path) -> None:
        """The first round tries flash attention off and on, and later ones keep to the faster."""
        depth, flash = record.settings["depth"], record.settings["flash"]
        for phase, count in record.settings["tokens"].items():
            rates = {}
            if phase not in flash:
                rates = self.peer_rates(setting, model, phase, count, min(depth, MAX_FLASH_TRIAL_DEPTH), FLASH_SETTINGS)
                flash[phase] = max(rates, key=rates.__getitem__)
            if not rates or depth > MAX_FLASH_TRIAL_DEPTH:
                rates = self.peer_rates(setting, model, phase, count, depth, (flash[phase],))
            record.add(self.theirs, phase, rates[flash[phase]])


def opening(setting: Setting, model: str, contender: str) -> list[object]:
    """The arguments that open a contender; none when it is not at hand."""
    weights, _, variant = contender.partition(" ")
    if variant == "checkpoint":
        return [setting.files.checkpoint(model), "--quantize", weights]
    if variant == "coremltools":
        return [setting.coremltools_package] if setting.coremltools_package else []
    if not SHAPES[model].repository:
        return [setting.files.config(model), "--random-weights", "--quantize", weights]
    return [setting.files.package(model, weights)]


SPEED_CASES = {
    "dolphin": SpeedCase("dolphin", ("int4",), "q4_0", ("prefill", "block", "decode")),
    "kai": SpeedCase("kai", ("int4", "lut4"), "q4_0", rounds=2),
    "kai-depth": SpeedCase("kai", ("int4",), "q4_0", ("decode",), depth=1900, rounds=4, repeats=3),
    "kai-16k": SpeedCase("kai-seventh", ("int4",), "q4_0", ("decode",), depth=16000, rounds=3, repeats=3),
    "kai-int8": SpeedCase("kai", ("int8",), "q8_0", rounds=2),
    "kai-fp16": SpeedCase("kai", ("fp16",), "f16", rounds=2),
    "smol135": SpeedCase("smol135", ("int4", "int4 checkpoint", "int4 coremltools"), "q4_0", repeats=3, rounds=5),
    "smol360": SpeedCase("smol360", ("int4",), "q4_0"),
    "smol1700": SpeedCase("smol1700", ("int4",), "q4_0"),
}
