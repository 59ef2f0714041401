"""What a stateful model remembers between predictions."""

import threading
from ctypes import byref
from typing import Any, NoReturn

from numpy.typing import ArrayLike, NDArray

from . import _structs, arrays
from ._library import Handle, call, encode
from .errors import ArgumentError


class State:
    """Made by `Model.make_state`, and zero at first. Threads that share one take turns."""

    def __init__(self, model: Handle) -> None:
        self._model = model
        self._handle = Handle("state_create", "state_destroy", model, parent=model)
        self._lock = threading.Lock()

    def _view(self, name: str) -> NDArray[Any]:
        view = _structs.Array()
        encoded = encode(name)
        call("state_view", self._handle, encoded, byref(view))
        return arrays.wrap(view, self._handle)

    def read(self, name: str) -> NDArray[Any]:
        """A copy, in the stored type."""
        with self._lock:
            return self._view(name).copy()

    def write(self, name: str, value: ArrayLike) -> None:
        array = arrays.numeric(name, value)
        with self._lock:
            view = self._view(name)
            if array.shape != view.shape:
                raise ArgumentError(f"state '{name}' has the shape {list(view.shape)}, not {list(array.shape)}")
            view[...] = array

    def __reduce__(self) -> NoReturn:
        raise TypeError("a State cannot be pickled or copied; use read() and write()")
