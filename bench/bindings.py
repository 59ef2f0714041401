"""The checkout's Python package, over the library that was built beside a command."""

import importlib
import os
import sys
from pathlib import Path
from typing import Any

from support import ROOT


def library(command: Path) -> Path:
    return command.with_name("libpippin.dylib" if sys.platform == "darwin" else "libpippin.so")


def open_model(command: Path, model: Path, **options: object) -> Any:
    os.environ["PIPPIN_LIBRARY"] = str(library(command))
    sys.path.insert(0, str(ROOT / "python"))
    return importlib.import_module("pippin").Model(model, **options)
