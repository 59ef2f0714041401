"""Turns tokens per second into shares of the machine's limits."""

from results import Record, Results
from shapes import BITS_PER_WEIGHT, SHAPES
from speed_cases import SPEED_CASES


def reached(record: Record, contender: str, phase: str, tokens_per_second: float) -> dict[str, float]:
    """Bytes and int8 operations per second. A 16-bit product takes the room of two 8-bit ones."""
    shape, depth = SHAPES[record.settings["model"]], record.settings["depth"]
    bits, tokens = BITS_PER_WEIGHT[contender.split()[0]], record.settings["tokens"][phase]
    if phase == "decode":
        rows, cached = 1, depth + (tokens + 1) / 2
    else:
        rows, cached = tokens, depth + tokens
    # llama-bench computes the logits of a prompt's last row only, even for a prompt of 8.
    all_logits = phase == "block" and contender not in {case.theirs for case in SPEED_CASES.values()}
    operations = shape.operations(rows, rows if all_logits else 1) * (2 if bits == 16 else 1)
    passes = tokens_per_second / rows
    return {"read": passes * shape.bytes_read(bits, cached), "int8": passes * operations}


def limits(results: Results, record: Record) -> dict[str, float]:
    """Those measured in the record's run, but never lower than what an engine reached in any case."""
    raised = dict(record.limits)
    for other in (results[name] for name in SPEED_CASES if name in results):
        for contender, phases in other.samples.items():
            for phase in phases:
                for kind, rate in reached(other, contender, phase, other.median(contender, phase) or 0).items():
                    raised[kind] = max(raised[kind], rate)
    return raised


def shares(results: Results, case: str, contender: str, phase: str) -> dict[str, float]:
    """Of the "read" and the "int8" limit; empty when the figure was not measured."""
    record = results.get(case)
    if not record or not (rate := record.median(contender, phase)):
        return {}
    return {
        kind: each / limits(results, record)[kind] for kind, each in reached(record, contender, phase, rate).items()
    }
