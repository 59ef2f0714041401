"""Dolphin's shape on 1, 2, 4 and more threads, beside llama.cpp and the limits at each count."""

import dataclasses

import roofline
from report import table
from results import Record
from setting import Setting
from speed_cases import SpeedCase

CASE = SpeedCase("dolphin", ("int4",), "q4_0", rounds=2)


def thread_counts(most: int) -> list[int]:
    return [1 << power for power in range((most - 1).bit_length())] + [most]


def scaling(setting: Setting, record: Record) -> None:
    """The samples of each count are kept under its number."""
    cores = dataclasses.replace(setting, threads=0).bench("--limits")[0]["threads"]
    rows = []
    for threads in thread_counts(max(cores, setting.threads)):
        scaled = dataclasses.replace(setting, threads=threads)
        run = Record(record.date, record.machine, scaled.limits()[1])
        CASE(scaled, run)
        rows.append([str(threads)])
        for phase, kind in [("prefill", "int8"), ("decode", "read")]:
            rate, over_peer = run.median("int4", phase), run.ratio(phase, "int4", "q4_0")
            assert rate and over_peer
            share = roofline.shares({"run": run}, "run", "int4", phase)[kind].median
            figures = {phase: [rate], f"{phase}_share": [share], f"{phase}_over_peer": list(over_peer.rounds)}
            record.samples.setdefault(str(threads), {}).update(figures)
            gain = rate / record.samples["1"][phase][0]
            rows[-1] += [f"{rate:,.1f} ({gain:.1f}× one thread, {share:.0%} {kind})", str(over_peer)]
    record.text = table(["Threads", "Prefill", "Over llama.cpp", "Decoding", "Over llama.cpp"], rows)
