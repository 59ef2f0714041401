"""The coremltools plug-in: after `install()`, `MLModel.predict` and its relatives run on pippin."""

import importlib
import os
import sys
from typing import cast

from ._library import MATHS, Math, choose, count, library
from ._proxy import ModelProxy
from .errors import ArgumentError

_MACOS_VERSION = (26, 0)  # The first that reads specification 10.
_TEST_MODULES = ("converters.mil.testing_utils", "converters.mil.frontend.torch.test.testing_utils")

_originals: dict[tuple[str, str], object] = {}


def _replace(module_name: str, name: str, value: object) -> None:
    module = importlib.import_module(f"coremltools.{module_name}")
    _originals.setdefault((module.__name__, name), getattr(module, name))
    setattr(module, name, value)


def _threads_from_environment() -> int | None:
    text = os.environ.get("PIPPIN_THREADS", "")
    if text and not text.isdecimal():
        raise ArgumentError(f"PIPPIN_THREADS is {text!r}; expected a number")
    return int(text) if text else None


def _lift_test_guards() -> None:
    """coremltools' tests skip below a macOS version, and off a Mac they pass without predicting."""
    _replace("models.utils", "_macos_version", lambda: _MACOS_VERSION)
    _replace("_deps", "_IS_MACOS", True)  # For the test modules that are yet to be imported.
    for name in _TEST_MODULES:
        if f"coremltools.{name}" in sys.modules:
            _replace(name, "_IS_MACOS", True)


def install(*, threads: int | None = None, math: Math | None = None, force: bool = False, tests: bool = False) -> bool:
    """Makes pippin the runtime of the models that coremltools loads from now on, and returns True.

    On a Mac it changes nothing and returns False, unless `force` is set. `threads` defaults to PIPPIN_THREADS, or else
    one for each core; `math` to PIPPIN_MATH, or else "exact". `tests` also makes coremltools' own tests predict.
    """
    if sys.platform == "darwin" and not force:
        return False
    threads = _threads_from_environment() if threads is None else threads
    math = math or cast(Math, os.environ.get("PIPPIN_MATH") or "exact")
    count("threads", threads)
    choose("math", math, MATHS)
    library()  # Fails here, not as a warning at each model.
    ModelProxy.threads, ModelProxy.math = threads, math
    for module in ("models.model", "models._compiled_model"):
        _replace(module, "_MLModelProxy", ModelProxy)
        _replace(module, "_macos_version", lambda: _MACOS_VERSION)
    _replace("models.model", "_is_macos", lambda: True)
    if tests:
        _lift_test_guards()
    return True


def uninstall() -> None:
    """Puts back what `install` replaced. Models that are already loaded stay on pippin."""
    while _originals:
        (module, name), value = _originals.popitem()
        setattr(sys.modules[module], name, value)


def prediction_count() -> int:
    """How many predictions the plug-in has completed in this process."""
    return ModelProxy.predictions
