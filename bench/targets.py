"""What pippin sets out to reach, and whether the results do."""

from collections.abc import Iterator
from dataclasses import dataclass

import roofline
from paired_cases import CROWDING
from results import Results
from speed_cases import SPEED_CASES
from tokenizer_case import VOCABULARIES

# So close to a limit there is no room left for a ratio, which then counts as met.
ENOUGH_OF_LIMIT = {"int8": 0.70, "read": 0.90}
LIMIT_NAMES = {"int8": "the arithmetic limit", "read": "the bandwidth"}


@dataclass(frozen=True)
class Verdict:
    subject: str
    wanted: str
    measured: str = ""
    met: bool | None = None  # None: not measured.


@dataclass(frozen=True)
class Race:
    """The speed of the case's first contender against llama.cpp's."""

    title: str
    case: str
    phase: str
    least: float
    limit_counts: bool = True

    def contenders(self) -> tuple[str, str]:
        return SPEED_CASES[self.case].ours[0], SPEED_CASES[self.case].theirs


RACES = [
    Race("Dolphin 3B, prefill", "dolphin", "prefill", 1.8),
    Race("Dolphin 3B, 8 rows", "dolphin", "block", 1.8),
    Race("Dolphin 3B, decoding", "dolphin", "decode", 1, limit_counts=False),
    Race("Kai 0.6B, decoding at depth 1,900", "kai-depth", "decode", 1.5),
    Race("Kai 0.6B in int8, prefill", "kai-int8", "prefill", 1.3),
    Race("Kai 0.6B in int8, decoding", "kai-int8", "decode", 1),
    Race("Kai 0.6B in fp16, prefill", "kai-fp16", "prefill", 1.3),
    Race("Kai 0.6B in fp16, decoding", "kai-fp16", "decode", 1),
    Race("SmolLM2-360M, prefill", "smol360", "prefill", 1.5),
    Race("SmolLM2-360M, decoding", "smol360", "decode", 1.3),
    Race("SmolLM2-135M, prefill", "smol135", "prefill", 1.5),
    Race("SmolLM2-135M, decoding", "smol135", "decode", 1.3),
]
PHASES = {"prefill": "prefill", "decode": "decoding"}


def median(results: Results, case: str, contender: str, figure: str) -> float | None:
    return results[case].median(contender, figure) if case in results else None


def ratio(results: Results, case: str, figure: str, first: str, second: str) -> float | None:
    above, below = median(results, case, first, figure), median(results, case, second, figure)
    return above / below if above and below else None


def at_least(subject: str, value: float | None, least: float, of: str, shares: dict[str, float]) -> Verdict:
    wanted = f"at least {least:g}× {of}"
    if value is None:
        return Verdict(subject, wanted)
    enough = [kind for kind, share in shares.items() if share >= ENOUGH_OF_LIMIT[kind]]
    if value < least and enough:
        return Verdict(subject, wanted, f"{value:.2f}×, at {shares[enough[0]]:.0%} of {LIMIT_NAMES[enough[0]]}", True)
    return Verdict(subject, wanted, f"{value:.2f}×", value >= least)


def at_most(subject: str, value: float | None, most: float, of: str) -> Verdict:
    wanted = f"at most {most:g}× {of}"
    return Verdict(subject, wanted) if value is None else Verdict(subject, wanted, f"{value:.2f}×", value <= most)


def of_limit(subject: str, shares: dict[str, float], kind: str, least: float) -> Verdict:
    wanted = f"at least {least:.0%} of {LIMIT_NAMES[kind]}"
    return (
        Verdict(subject, wanted, f"{shares[kind]:.1%}", shares[kind] >= least) if shares else Verdict(subject, wanted)
    )


def speed_verdicts(results: Results) -> Iterator[Verdict]:
    for race in RACES:
        ours, theirs = race.contenders()
        shares = roofline.shares(results, race.case, ours, race.phase) if race.limit_counts else {}
        value = ratio(results, race.case, race.phase, ours, theirs)
        yield at_least(race.title, value, race.least, "llama.cpp", shares)
    yield of_limit("Dolphin 3B, prefill (an aim)", roofline.shares(results, "dolphin", "int4", "prefill"), "int8", 0.65)
    yield of_limit("Dolphin 3B, decoding", roofline.shares(results, "dolphin", "int4", "decode"), "read", 0.85)
    value = median(results, "long-context", "changed", "slowdown")
    yield at_most("Kai 0.6B, a step with a context of 32,768", value, 1.03, "the time with 2,048")
    value = median(results, "crowded", "changed", "slowdown")
    yield at_most(f"SmolLM2-360M, a step with {CROWDING} times the threads", value, 2, "the usual time")
    for phase, name in PHASES.items():
        value, shares = ratio(results, "kai", phase, "lut4", "int4"), roofline.shares(results, "kai", "lut4", phase)
        yield at_least(f"Kai 0.6B in palettes, {name}", value, 0.8, "INT4", shares)
    for phase, name in PHASES.items():
        value = ratio(results, "smol135", phase, "int4 coremltools", "int4 checkpoint")
        yield at_least(f"SmolLM2-135M from coremltools, {name}", value, 0.9, "its checkpoint in INT4", {})


def memory_verdict(subject: str, wanted: str, peak: float | None, most: float) -> Verdict:
    if peak is None:
        return Verdict(subject, wanted)
    return Verdict(subject, wanted, f"{peak / 1e6:,.0f} MB of {most / 1e6:,.0f}", peak < most)


def cost_verdicts(results: Results) -> Iterator[Verdict]:
    peak = median(results, "memory", "dolphin", "peak_bytes")
    yield memory_verdict("Dolphin 3B, peak memory", "under 2.3 GB", peak, 2.3e9)
    peak, weights, state = (
        median(results, "memory", "smol360", f"{part}_bytes") for part in ["peak", "weight", "state"]
    )
    most = 1.15 * (weights or 0) + (state or 0) + 100e6
    yield memory_verdict("SmolLM2-360M, peak memory", "under 1.15× the weights + the state + 100 MB", peak, most)
    value = ratio(results, "first-token", "seconds", "pippin", "peer")
    yield at_most("Dolphin 3B, time to the first token", value, 1, "llama.cpp")
    value = ratio(results, "convert", "seconds", "pippin", "peer")
    yield at_most("Dolphin 3B, time to convert", value, 2, "`llama-quantize`")
    value = ratio(results, "export", "seconds", "peer", "pippin")
    yield at_least("SmolLM2-135M, converting", value, 20, "coremltools", {})
    for name in VOCABULARIES:
        yield at_least(f"Tokenizer, {name}", ratio(results, "tokenizer", name, "pippin", "peer"), 1, "`tokenizers`", {})


def verdicts(results: Results) -> list[Verdict]:
    return [*speed_verdicts(results), *cost_verdicts(results)]
