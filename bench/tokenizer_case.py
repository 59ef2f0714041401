"""Bytes of text encoded per second on one thread, beside the `tokenizers` library."""

import os
import time
from pathlib import Path

from processes import BenchError, run
from results import Record
from setting import Setting
from support import ROOT

VOCABULARIES = ("smollm", "qwen3", "llama3", "mistral", "t5", "xlm-r", "bert")
TEXT_CHARACTERS, TRIAL_CHARACTERS = 1_000_000, 20_000


def vocabulary_folder(setting: Setting, name: str) -> Path:
    if name == "smollm":
        return setting.files.checkpoint("smol135")
    path = setting.files.cache / "tokenizers" / name / "tokenizer.json"
    if not path.exists():
        from support import vocabularies  # Only here, so that the report can be written without `tokenizers`.

        path.parent.mkdir(parents=True, exist_ok=True)
        vocabularies.write(name, path.with_suffix(".partial"))
        path.with_suffix(".partial").replace(path)
    return path.parent


def tokenizer(setting: Setting, record: Record) -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    from tokenizers import Tokenizer

    sources = [*sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("src/**/*.[ch]"))]
    text = "".join(path.read_text(encoding="utf-8") for path in sources)
    text = text[: TRIAL_CHARACTERS if setting.trial else TEXT_CHARACTERS]
    for name in VOCABULARIES[:1] if setting.trial else VOCABULARIES:
        folder = vocabulary_folder(setting, name)
        reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
        loading = min(run(setting.pippin, "tokenize", folder).seconds for _ in range(3))
        for _ in setting.rounds(3):
            ours = run(setting.pippin, "tokenize", folder, text=text)
            started = time.perf_counter()
            (theirs,) = reference.encode_batch_fast([text])  # Its quickest call, which finds no offsets.
            seconds = time.perf_counter() - started
            if list(map(int, ours.output.split())) != theirs.ids:
                raise BenchError(f"the two tokenizers disagree with the vocabulary of {name}")
            encoding = ours.seconds - loading if ours.seconds > loading else ours.seconds
            record.add("pippin", name, len(text.encode()) / encoding)
            record.add("peer", name, len(text.encode()) / seconds)
