"""Converts, runs and checks Core ML models on any CPU. `pippin.coreml` is the coremltools plug-in."""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import (
    ArgumentError,
    CancelledError,
    Error,
    FileError,
    FormatError,
    LimitError,
    NumericError,
    OutOfMemoryError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from . import coreml
    from ._library import devices, version
    from .arrays import Feature
    from .generation import Completion, Generation, Sampling
    from .hub import pull
    from .model import Model
    from .release import convert, validate
    from .state import State

__all__ = [
    "ArgumentError",
    "CancelledError",
    "Completion",
    "Error",
    "Feature",
    "FileError",
    "FormatError",
    "Generation",
    "LimitError",
    "Model",
    "NumericError",
    "OutOfMemoryError",
    "Sampling",
    "State",
    "UnsupportedError",
    "convert",
    "coreml",
    "devices",
    "pull",
    "validate",
    "version",
]

# Imported on first use: the wheel's command and every run of pytest pass through here, and should not wait for NumPy.
_MODULES = {
    "Completion": "generation",
    "Feature": "arrays",
    "Generation": "generation",
    "Model": "model",
    "Sampling": "generation",
    "State": "state",
    "convert": "release",
    "devices": "_library",
    "pull": "hub",
    "validate": "release",
    "version": "_library",
}


def _load(name: str) -> Any:
    if name == "coreml":
        return importlib.import_module(".coreml", __name__)
    if name not in _MODULES:
        raise AttributeError(f"module 'pippin' has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)


if not TYPE_CHECKING:  # A type checker would accept any name from a module that has this.
    __getattr__ = _load


def __dir__() -> list[str]:
    return __all__
