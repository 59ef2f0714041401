"""What a model costs besides its speed: memory, the wait for the first token, and the time to convert it."""

import os
import sys
import tempfile
from pathlib import Path

from model_files import CONTEXT
from paired import in_turn
from processes import run
from results import Record
from setting import Setting
from shapes import SHAPES
from support import ROOT

FIRST_PROMPT = 16


def files_in(path: Path) -> list[Path]:
    return [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]


def warm_disk_cache(*paths: Path) -> None:
    chunk = bytearray(1 << 24)
    for name in (file for path in paths for file in files_in(path)):
        with name.open("rb", buffering=0) as file:
            while file.readinto(chunk):
                pass


def one_prompt(tokens: int) -> list[object]:
    return ["--phases", "prefill", "--prompt-tokens", tokens, "--warmups", 0, "--repeats", 1]


def weight_bytes(package: Path) -> int:
    return sum(file.stat().st_size for file in package.rglob("*.bin"))


def memory(setting: Setting, record: Record) -> None:
    """With the whole context filled, since slots that were never written cost nothing."""
    for name in ["dolphin", "smol360"]:
        model = setting.model(name)
        package = setting.files.package(model, "int4")
        report, _ = setting.bench(package, *one_prompt(setting.tokens(CONTEXT)))
        record.add(name, "peak_bytes", report["peak_rss_bytes"])
        record.add(name, "weight_bytes", weight_bytes(package))
        record.add(name, "state_bytes", SHAPES[model].bytes_read(0, CONTEXT))


def first_token(setting: Setting, record: Record) -> None:
    """A whole process that loads the model and computes the logits after a short prompt.

    The contender `pippin` finds its weights in the weight cache, `cold` has to put them there, and `uncached` has none.
    """
    model, tokens = setting.model("dolphin"), setting.tokens(FIRST_PROMPT)
    package, gguf = setting.files.package(model, "int4"), setting.files.gguf(model, "q4_0")
    record.peer = setting.peer.name

    def start(contender: str) -> None:
        if contender == "peer":
            _, seconds = setting.peer.bench(gguf, setting.threads, "auto", "-p", tokens, "-n", 0, "-r", 1)
            record.add(contender, "seconds", seconds)
            return
        if contender == "cold":
            run(setting.pippin, "cache", "clear", variables=setting.weight_cache())
        report, seconds = setting.bench(package, *one_prompt(tokens), cached=contender != "uncached")
        record.add(contender, "seconds", seconds)
        record.add(contender, "load_seconds", report["load_seconds"])
        record.add(contender, "token_seconds", report["load_seconds"] + tokens / report["prefill_tokens_per_second"])
        if "private_bytes" in report:
            record.add(contender, "private_share", report["private_bytes"] / weight_bytes(package))

    for contenders, rounds in [(["uncached", "cold"], 3), (["pippin", "peer"], 7)]:
        os.sync()
        warm_disk_cache(package, gguf)
        for turn in setting.rounds(rounds):
            for contender in in_turn(contenders, turn):
                start(contender)


def convert(setting: Setting, record: Record) -> None:
    """From 16 bits to 4. Each source is read beforehand, since both together may not fit the disk cache."""
    model = setting.model("dolphin")
    checkpoint, gguf = setting.files.checkpoint(model), setting.files.gguf(model, "f16")
    for _ in setting.rounds(1):
        with tempfile.TemporaryDirectory(dir=setting.files.cache) as folder:
            warm_disk_cache(checkpoint)
            record.add(
                "pippin", "seconds", setting.files.convert(checkpoint, Path(folder, "m.mlpackage"), "int4").seconds
            )
        with tempfile.TemporaryDirectory(dir=setting.files.cache) as folder:
            warm_disk_cache(gguf)
            record.add(
                "peer", "seconds", setting.peer.quantize(gguf, Path(folder, "m.gguf"), "q4_0", setting.threads).seconds
            )


def export(setting: Setting, record: Record) -> None:
    """The publishers' route, which traces the model in PyTorch. Each time is that of a whole process."""
    checkpoint, exporter = setting.files.checkpoint("smol135"), ROOT / "tests/support/coremltools_export.py"
    for _ in setting.rounds(1):
        warm_disk_cache(checkpoint)
        with tempfile.TemporaryDirectory(dir=setting.files.cache) as folder:
            ours = setting.files.convert(checkpoint, Path(folder, "ours/m.mlpackage"), "int4")
            record.add("pippin", "seconds", ours.seconds)
            theirs = run(sys.executable, exporter, checkpoint, Path(folder, "m.mlpackage"))
            record.add("peer", "seconds", theirs.seconds)
