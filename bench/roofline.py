"""Turns tokens per second into shares of the machine's limits."""

from paired import Ratio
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


def shares(results: Results, case: str, contender: str, phase: str) -> dict[str, Ratio]:
    """Of the "read" and the "int8" limit, round by round; empty when the figure was not measured."""
    record = results.get(case)
    if not record or not (rates := record.samples.get(contender, {}).get(phase)):
        return {}
    work = [reached(record, contender, phase, rate) for rate in rates]
    limits = record.round_limits or [record.limits] * len(rates)
    return {
        kind: Ratio([done[kind] / limit[kind] for done, limit in zip(work, limits, strict=True)]) for kind in work[0]
    }
