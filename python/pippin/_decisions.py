"""Typed decisions. A decider serves one thread at a time, so each request borrows one."""

import itertools
from collections.abc import Mapping
from ctypes import byref
from typing import Any

from . import _structs
from ._interrupt import Watcher, interruptible
from ._library import Handle, library, options, to_json
from .errors import ArgumentError


class Deciders:
    def __init__(self, model: Handle, cache: Handle) -> None:
        self._model, self._cache = model, cache
        self._idle: list[Handle] = []

    def _take(self) -> Handle:
        try:
            return self._idle.pop()
        except IndexError:
            return interruptible(lambda: Handle("decider_create", "decider_destroy", self._model, parent=self._cache))

    def decide(
        self, state: object, questions: Mapping[str, Any] | None, temperature: float | None, parse_special: bool
    ) -> tuple[dict[str, Any], list[str]]:
        """The reply, and the cause of each answer that is an error."""
        if temperature == 0:  # The library would take it for "the default".
            raise ArgumentError("temperature is 0; expected a positive number, or None for the model's calibration")
        request = to_json("the request", {"state": state, "questions": questions})
        watcher = Watcher()
        callback = _structs.DecideCallback(lambda _: watcher.report())
        settings = options(
            _structs.DecideOptions, temperature=temperature or 0, callback=callback, parse_special=parse_special
        )
        settings.cache = self._cache.pointer
        decider = self._take()

        def work() -> tuple[dict[str, Any], list[str]]:
            try:
                reply = Handle("decide", "free", decider, request, len(request), byref(settings))
                problems = (library().pippin_decider_problem(decider, i) for i in itertools.count())
                return reply.json(), [text.decode(errors="replace") for text in itertools.takewhile(bool, problems)]
            finally:
                self._idle.append(decider)

        return watcher.run(work)
