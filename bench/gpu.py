"""`--device`: a GPU beside llama.cpp's Vulkan back end on the same card, and against that card's limits."""

import json
import os
import statistics
from collections.abc import Iterator

import roofline
from paired import Ratio
from processes import BenchError, run
from results import Record
from script_cases import run_script
from setting import Setting
from speed_cases import SPEED_CASES

PHASES = {"prefill": ("Prefill", "int8"), "block": ("8 rows", "read"), "decode": ("Decoding", "read")}


def card_name(setting: Setting) -> str:
    wanted = setting.device if ":" in setting.device else f"{setting.device}:0"
    report = json.loads(run(setting.pippin, "devices", "--json").output)
    for device in report["devices"]:
        if device["device"] == wanted:
            return str(device["name"])
    raise BenchError(f"`pippin devices` does not list {wanted}")


def show_only(setting: Setting, card: str) -> None:
    """llama.cpp numbers cards in the loader's order, and would spread a model over all of them."""
    for number in range(len(json.loads(run(setting.pippin, "devices", "--json").output)["devices"]) - 1):
        os.environ["GGML_VK_VISIBLE_DEVICES"] = str(number)
        if card in setting.peer.run("llama-bench", "--list-devices").output:
            return
    raise BenchError(f"this llama.cpp has no Vulkan device named {card}; give conda-forge's with --llama-bin")


def lines(setting: Setting) -> Iterator[str]:
    card = card_name(setting)
    show_only(setting, card)
    record = Record("", card, setting.limits()[1])
    SPEED_CASES["dolphin"](setting, record)
    yield f"{card}: {record.settings['model']} in INT4, beside llama.cpp's Q4_0\n"
    yield "| Phase | Tokens a second | llama.cpp's | Ratio | Share of the card's limit |"
    yield "|---|---:|---:|---|---|"
    for phase, (title, limit) in PHASES.items():
        rates = (statistics.median(record.samples[name][phase]) for name in ("int4", "q4_0"))
        share: Ratio = roofline.shares({"dolphin": record}, "dolphin", "int4", phase)[limit]
        figures = " | ".join(f"{rate:,.1f}" for rate in rates)
        yield f"| {title} | {figures} | {record.ratio(phase, 'int4', 'q4_0')} | {share.median:.0%} of {limit} |"
    options = ["--cache", setting.files.cache, "--device", setting.device]
    options += ["--requests", setting.requests] if setting.requests else []
    yield "\n" + run_script(setting, "decisions.py", *options, *(["--tiny", "--samples", 1] if setting.trial else []))
