"""Other publishers' layouts beside pippin's own package of the same random weights, all in fp16."""

import shutil
from dataclasses import replace
from pathlib import Path

from paired import in_turn
from results import Record
from setting import Setting
from shapes import SHAPES
from support.cache import cached
from support.published_models import Exporter
from support.random_checkpoints import write_checkpoint

LAYOUTS = {
    "whole": "CoreML-LLM, whole",
    "chunks": "CoreML-LLM in chunks",
    "monolith": "ANEMLL in one package",
    "blocks": "Dolphin's blocks",
    "fluid": "FluidInference's decoder",
}
SHAPE = replace(SHAPES["smol360"], layers=2, vocabulary=8192)
CONTEXT, PROMPT_TOKENS, NEW_TOKENS, ROUNDS = 512, 256, 32, 9


def export(setting: Setting, source: Path, layout: str) -> Path:
    def make(folder: Path) -> None:
        if layout == "own":
            setting.files.convert(source, folder / "model.mlpackage", "fp16", CONTEXT)
        else:
            # The tests' chunks count their calls, as no published ones do, and that keeps a prompt to a token a pass.
            getattr(Exporter(source, CONTEXT), layout)(folder, **{"counted": False} if layout == "chunks" else {})
            shutil.copy(source / "config.json", folder)

    return cached(f"layout-{layout}", make, setting.files.cache)


def conventions(setting: Setting, record: Record) -> None:
    source = cached("layout-source", lambda folder: write_checkpoint(folder, SHAPE.config()), setting.files.cache)
    folders = {layout: export(setting, source, layout) for layout in ["own", *LAYOUTS]}
    work = ["--phases", "prefill,decode", "--prompt-tokens", setting.tokens(PROMPT_TOKENS)]
    work += ["--new-tokens", setting.tokens(NEW_TOKENS)]
    for turn in setting.rounds(ROUNDS):
        for layout in in_turn(list(folders), turn):
            report, _ = setting.bench(folders[layout], *work, *["--source", source] * (layout == "fluid"))
            for phase in "prefill", "decode":
                record.add(layout, phase, report[f"{phase}_tokens_per_second"])
