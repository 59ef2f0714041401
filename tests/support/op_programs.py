"""The programs of op_cases.py, cached, so that running them needs no coremltools."""

import hashlib
import json
from pathlib import Path

PROGRAMS = ["elementwise", "layout", "indexing_ios16", "indexing", "lanes", "products", "weights_ios16", "weights"]


def program(cached, name):
    def make(folder):
        from support import op_cases

        assert list(op_cases.PROGRAMS) == PROGRAMS
        op_cases.write(name, folder)

    revision = hashlib.sha256(Path(__file__).with_name("op_cases.py").read_bytes()).hexdigest()[:12]
    return cached(f"ops-{name}-{revision}", make)


def notes(folder):
    return json.loads((folder / "notes.json").read_text())
