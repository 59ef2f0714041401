"""Embeddings. An embedder serves one thread at a time, so each call borrows one."""

from collections.abc import Iterable
from ctypes import byref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _structs
from ._interrupt import Watcher, interruptible
from ._library import Handle, call, library, options
from .errors import ArgumentError


def _utf8(what: str, text: object) -> bytes:
    if not isinstance(text, str):
        raise ArgumentError(f"{what} is of type {type(text).__name__}, not str")
    return text.encode(errors="surrogatepass")  # The library names a lone surrogate's place.


class Embedders:
    def __init__(self, model: Handle) -> None:
        self._model = model
        self._idle: list[Handle] = []

    def _take(self) -> Handle:
        try:
            return self._idle.pop()
        except IndexError:
            return interruptible(lambda: Handle("embedder_create", "embedder_destroy", self._model, parent=self._model))

    def embed(self, texts: Iterable[str], **chosen: Any) -> NDArray[np.float32]:
        encoded = [_utf8(f"text {number}", text) for number, text in enumerate(texts, 1)]
        items = (_structs.EmbedText * len(encoded))(*(_structs.EmbedText(text, len(text)) for text in encoded))
        watcher = Watcher()
        callback = _structs.EmbedCallback(lambda _context, _done: watcher.report())
        settings = options(_structs.EmbedOptions, callback=callback, **chosen)
        embedder = self._take()
        out = np.empty((len(encoded), library().pippin_embedder_describe(embedder).contents.dimensions), np.float32)

        def work() -> None:
            try:
                call("embed", embedder, items, len(encoded), byref(settings), out.ctypes.data)
            finally:
                self._idle.append(embedder)

        watcher.run(work)
        return out
