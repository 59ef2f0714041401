"""An open model."""

import contextlib
from collections.abc import Mapping
from ctypes import byref
from typing import Any

from numpy.typing import ArrayLike, NDArray

from . import _structs, arrays
from ._interrupt import interruptible
from ._library import MATHS, Handle, Math, PathLike, call, choose, count, encode, options
from .errors import ArgumentError
from .state import State


class Model:
    def __init__(
        self, path: PathLike, *, function: str | None = None, threads: int | None = None, math: Math = "fast"
    ) -> None:
        settings = options(
            _structs.ModelOptions,
            threads=count("threads", threads),
            math=choose("math", math, MATHS),
            function=encode(function),
        )
        self._handle = Handle("model_open", "model_close", encode(path), byref(settings))
        self.inputs = arrays.features(self._handle, None, "input")
        self.outputs = arrays.features(self._handle, None, "output")

    def prepare(self) -> None:
        interruptible(lambda: call("model_prepare", self._handle))

    def make_state(self) -> State:
        return State(self._handle)

    def predict(
        self, inputs: Mapping[str, ArrayLike], state: State | None = None, *, function: str | None = None
    ) -> dict[str, NDArray[Any]]:
        model, given = self._handle, arrays.Inputs(inputs)
        if state and state._model is not model:
            raise ArgumentError("the state was made by another model")

        def work() -> Handle:
            with state._lock if state else contextlib.nullcontext():
                memory = state._handle if state else None
                return Handle("predict", "ndarrays_free", model, encode(function), memory, given.items, given.count)

        owner = interruptible(work)
        outputs = owner.view(_structs.Arrays)
        return {item.name.decode(): arrays.wrap(item, owner) for item in outputs.items[: outputs.count]}
