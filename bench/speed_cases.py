"""Tokens per second in prefill, in a pass of 8 rows and in decoding. The contenders take turns, round after round."""

import statistics
from dataclasses import dataclass
from pathlib import Path

from results import Record
from setting import Setting

PROMPT_TOKENS, BLOCK_ROWS, NEW_TOKENS = 512, 8, 32
BLOCK_REPEATS = 5  # As many as `pippin bench` makes for each of its repeats.
FLASH_SETTINGS = ("off", "on")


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
        theirs = setting.files.gguf(model, self.theirs)
        for _ in setting.rounds(self.rounds):
            for contender, arguments in ours.items():
                self.time_pippin(setting, record, contender, arguments)
            for phase in self.phases:
                self.time_peer(setting, record, theirs, phase)

    def time_pippin(self, setting: Setting, record: Record, contender: str, model: list[object]) -> None:
        tokens = record.settings["tokens"]
        counts = ["--prompt-tokens", tokens.get("prefill", 0), "--new-tokens", tokens.get("decode", 0)]
        options = ["--phases", ",".join(self.phases), "--depth", record.settings["depth"], "--repeats", self.repeats]
        report, _ = setting.bench(*model, *counts, *options)
        for phase in self.phases:
            rate = BLOCK_ROWS / report["block_seconds"] if phase == "block" else report[f"{phase}_tokens_per_second"]
            record.add(contender, phase, rate)

    def time_peer(self, setting: Setting, record: Record, model: Path, phase: str) -> None:
        """The first round tries flash attention off and on, and later ones keep to the faster."""
        count, flash = record.settings["tokens"][phase], record.settings["flash"]
        arguments = ["-p", 0, "-n", count] if phase == "decode" else ["-p", count, "-n", 0]
        arguments += ["-d", record.settings["depth"], "-r", BLOCK_REPEATS if phase == "block" else self.repeats]
        if phase == "prefill" and self.repeats == 1:
            arguments.append("--no-warmup")  # It would be the whole prompt once more.
        choices = [flash[phase]] if phase in flash else FLASH_SETTINGS
        tests, _ = setting.peer.bench(model, ",".join(choices), *arguments)
        rate, flash[phase] = max(zip((statistics.median(test["samples_ts"]) for test in tests), choices, strict=True))
        record.add(self.theirs, phase, rate)


def opening(setting: Setting, model: str, contender: str) -> list[object]:
    """The arguments that open a contender; none when it is not at hand."""
    weights, _, variant = contender.partition(" ")
    if variant == "checkpoint":
        return [setting.files.checkpoint(model), "--quantize", weights]
    if variant == "coremltools":
        return [setting.coremltools_package] if setting.coremltools_package else []
    return [setting.files.package(model, weights)]


SPEED_CASES = {
    "dolphin": SpeedCase("dolphin", ("int4",), "q4_0", ("prefill", "block", "decode")),
    "kai": SpeedCase("kai", ("int4", "lut4"), "q4_0", rounds=2),
    "kai-depth": SpeedCase("kai", ("int4",), "q4_0", ("decode",), depth=1900, rounds=4, repeats=3),
    "kai-int8": SpeedCase("kai", ("int8",), "q8_0", rounds=2),
    "kai-fp16": SpeedCase("kai", ("fp16",), "f16", rounds=2),
    "smol135": SpeedCase("smol135", ("int4", "int4 checkpoint", "int4 coremltools"), "q4_0", repeats=3, rounds=5),
    "smol360": SpeedCase("smol360", ("int4",), "q4_0"),
}
