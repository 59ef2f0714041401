"""What pippin sets out to reach, and whether the results do."""

from collections.abc import Iterator
from dataclasses import dataclass

import roofline
from convention_case import LAYOUTS
from paired import Ratio, median_interval
from paired_cases import CROWDING
from results import Results
from shapes import SHAPES
from speed_cases import SPEED_CASES
from tokenizer_case import VOCABULARIES

MANY_THREADS = 16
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

    def contenders(self) -> tuple[str, str]:
        return SPEED_CASES[self.case].ours[0], SPEED_CASES[self.case].theirs


RACES = [
    Race("Dolphin 3B, prefill", "dolphin", "prefill", 2.5),
    Race("Dolphin 3B, 8 rows", "dolphin", "block", 1.8),
    Race("Dolphin 3B, decoding", "dolphin", "decode", 1),
    Race("Kai 0.6B, decoding at depth 1,900", "kai-depth", "decode", 1.5),
    Race("A seventh of Kai 0.6B, decoding at depth 16,000", "kai-16k", "decode", 2.5),
    Race("Kai 0.6B in int8, prefill", "kai-int8", "prefill", 1.3),
    Race("Kai 0.6B in int8, decoding", "kai-int8", "decode", 1),
    Race("Kai 0.6B in fp16, prefill", "kai-fp16", "prefill", 1.3),
    Race("Kai 0.6B in fp16, decoding", "kai-fp16", "decode", 1),
    Race("SmolLM2-1.7B, prefill", "smol1700", "prefill", 1.5),
    Race("SmolLM2-1.7B, decoding", "smol1700", "decode", 1.3),
    Race("SmolLM2-360M, prefill", "smol360", "prefill", 1.5),
    Race("SmolLM2-360M, decoding", "smol360", "decode", 1.3),
    Race("SmolLM2-135M, prefill", "smol135", "prefill", 1.5),
    Race("SmolLM2-135M, decoding", "smol135", "decode", 1.3),
]
READ_SHARES = {"dolphin": 0.88, "smol1700": 0.88, "kai": 0.80, "smol360": 0.80}
PHASES = {"prefill": "prefill", "decode": "decoding"}


def median(results: Results, case: str, contender: str, figure: str) -> float | None:
    return results[case].median(contender, figure) if case in results else None


def ratio(results: Results, case: str, figure: str, first: str, second: str) -> Ratio | None:
    return results[case].ratio(figure, first, second) if case in results else None


def stored_ratio(results: Results, case: str, contender: str, figure: str) -> Ratio | None:
    rounds = results[case].samples.get(contender, {}).get(figure) if case in results else None
    return Ratio(rounds) if rounds else None


def at_least(subject: str, value: Ratio | None, least: float, of: str) -> Verdict:
    wanted = f"at least {least:g}× {of}"
    return Verdict(subject, wanted, str(value), value.median >= least) if value else Verdict(subject, wanted)


def at_most(subject: str, value: Ratio | None, most: float, of: str) -> Verdict:
    wanted = f"at most {most:g}× {of}"
    return Verdict(subject, wanted, str(value), value.median <= most) if value else Verdict(subject, wanted)


def of_limit(subject: str, share: Ratio | None, kind: str, least: float) -> Verdict:
    wanted = f"at least {least:.0%} of {LIMIT_NAMES[kind]}"
    if not share:
        return Verdict(subject, wanted)
    low, high = median_interval(share.rounds)
    spread = f" ({low:.0%} to {high:.0%} in {len(share.rounds)} rounds)" if len(share.rounds) > 1 else ""
    return Verdict(subject, wanted, f"{share.median:.1%}{spread}", share.median >= least)


def speed_verdicts(results: Results) -> Iterator[Verdict]:
    for race in RACES:
        yield at_least(race.title, ratio(results, race.case, race.phase, *race.contenders()), race.least, "llama.cpp")
    share = roofline.shares(results, "dolphin", "int4", "prefill").get("int8")
    yield of_limit("Dolphin 3B, prefill", share, "int8", 0.65)
    for case, least in READ_SHARES.items():
        share = roofline.shares(results, case, "int4", "decode").get("read")
        yield of_limit(f"{SHAPES[case].title}, decoding", share, "read", least)
    for case, subject, most, of in [
        ("long-context", "Kai 0.6B, a step with a context of 32,768", 1.03, "the time with 2,048"),
        ("crowded", f"SmolLM2-360M, a step with {CROWDING} times the threads", 2, "the usual time"),
        ("mapped", "SmolLM2-360M, a step from the weight cache", 1.03, "the time without it"),
    ]:
        yield at_most(subject, ratio(results, case, "decode", "usual", "changed"), most, of)
    for phase, name in PHASES.items():
        yield at_least(f"Kai 0.6B in palettes, {name}", ratio(results, "kai", phase, "lut4", "int4"), 0.8, "INT4")
    for phase, name in PHASES.items():
        value = ratio(results, "smol135", phase, "int4 coremltools", "int4 checkpoint")
        yield at_least(f"SmolLM2-135M from coremltools, {name}", value, 0.9, "its checkpoint in INT4")
    for layout, title in LAYOUTS.items():
        for phase, name in PHASES.items():
            value = ratio(results, "conventions", phase, layout, "own")
            yield at_least(f"{title}, {name}", value, 0.75, "pippin's package")


def many_core_verdicts(results: Results) -> Iterator[Verdict]:
    threads = str(MANY_THREADS)
    subject = f"Dolphin 3B on {threads} threads"
    read = median(results, "scaling", threads, "decode_share")
    yield of_limit(f"{subject}, decoding", Ratio([read]) if read else None, "read", 0.75)
    yield at_least(f"{subject}, prefill", ratio(results, "scaling", "prefill", threads, "1"), 10, "one thread")
    for phase, name in PHASES.items():
        value = stored_ratio(results, "scaling", threads, f"{phase}_over_peer")
        yield at_least(f"{subject}, {name}", value, 1, "llama.cpp")


def service_verdicts(results: Results) -> Iterator[Verdict]:
    for workload, least in [("5 questions", 5.5), ("64 questions", 18)]:
        yield at_least(
            f"Kai 0.6B, {workload}", ratio(results, "decisions", workload, "peer", "pippin"), least, "PyTorch"
        )
    subject, wanted = "Kai 0.6B, probabilities", "within 0.0082 of PyTorch"
    error = median(results, "decisions", "pippin", "error")
    yield Verdict(subject, wanted) if error is None else Verdict(subject, wanted, f"{error:.2g}", error <= 0.0082)
    value = stored_ratio(results, "server", "pippin", "eight_over_block")
    yield at_least("SmolLM2-360M, eight clients decoding", value, 0.85, "a pass of 8 rows")
    value = ratio(results, "constrained", "decode", "schema", "plain")
    yield at_least("SmolLM2-360M, decoding under a schema", value, 0.95, "plain decoding")
    yield at_most("MaskBench, a mask", ratio(results, "masks", "mask", "pippin", "peer"), 1.5, "`llguidance`")
    yield at_least(
        "MaskBench, schemas passed", ratio(results, "masks", "passed", "pippin", "peer"), 0.95, "`llguidance`"
    )


def drafting_verdicts(results: Results) -> Iterator[Verdict]:
    for weights, least in [("int8", 2), ("int4", 1.5)]:
        subject, figure = f"SmolLM2-1.7B in {weights}, fresh text", f"{weights} at 0"
        for title, drafter, other, bound, of in [
            ("the 135M drafting", "135M", "none", least, "plain decoding"),
            ("the 135M drafting", "135M", "135M, llama.cpp", 1, "llama.cpp"),
        ]:
            yield at_least(f"{subject}, {title}", ratio(results, "fresh-text", figure, drafter, other), bound, of)
        value = ratio(results, "auto-draft", weights, "auto", "none")
        yield at_least(f"{subject}, `--draft auto`", value, 0.98, "plain decoding")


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
    yield at_most("Dolphin 3B, time to the first token", value, 0.5, "llama.cpp")
    value = ratio(results, "first-token", "token_seconds", "cold", "uncached")
    yield at_most("Dolphin 3B, the first token of a first start", value, 1, "the time without a weight cache")
    subject, wanted = "Dolphin 3B, private memory of a second process", "under 15% of the weights"
    share = median(results, "first-token", "pippin", "private_share")
    yield Verdict(subject, wanted, f"{share:.1%}", share < 0.15) if share else Verdict(subject, wanted)
    value = ratio(results, "convert", "seconds", "pippin", "peer")
    yield at_most("Dolphin 3B, time to convert", value, 2, "`llama-quantize`")
    value = ratio(results, "export", "seconds", "peer", "pippin")
    yield at_least("SmolLM2-135M, converting", value, 20, "coremltools")
    for name in VOCABULARIES:
        yield at_least(f"Tokenizer, {name}", ratio(results, "tokenizer", name, "pippin", "peer"), 1, "`tokenizers`")


def verdicts(results: Results) -> list[Verdict]:
    kinds = speed_verdicts, many_core_verdicts, service_verdicts, drafting_verdicts, cost_verdicts
    return [verdict for kind in kinds for verdict in kind(results)]
