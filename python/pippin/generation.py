"""Generating text, a piece at a time or all at once."""

import ctypes
import json
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from ctypes import byref
from dataclasses import dataclass, field
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from . import _structs
from ._interrupt import interruptible
from ._library import Handle, call, count, encode_all, library, options, to_json
from .errors import ArgumentError, CancelledError, FormatError

_MODEL_DEFAULT = -1
_FROM_MODEL = ("temperature", "top_p", "min_p", "repetition_penalty")
_MAX_IDLE_SESSIONS = 2


class Sampling(TypedDict, total=False):
    """The options of a request. What is left out, or None, is as generation_config.json says, or else off."""

    max_new_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    seed: int | None
    stop: str | Sequence[str] | None
    logit_bias: Mapping[int, float] | None
    ignore_eos: bool
    split_reasoning: bool
    logprobs: bool
    top_logprobs: int | None
    json_schema: Mapping[str, Any] | str | type | None
    regex: str | None
    choices: Sequence[str] | None


@dataclass(frozen=True)
class Completion:
    """`finish_reason` is "stop", "length" or "cancelled". `tokens` leaves out the id that stopped them."""

    text: str
    reasoning: str
    tokens: list[int]
    prompt_tokens: list[int]
    finish_reason: str
    logprobs: list[float]
    top_logprobs: list[dict[int, float]]
    seed: int
    cached_tokens: int
    drafted_tokens: int
    accepted_tokens: int
    prefill_seconds: float
    decode_seconds: float
    _schema: Any = field(default=None, repr=False, compare=False)

    @property
    def parsed(self) -> Any:
        """The text as JSON; an instance of the class, where `json_schema` was a Pydantic class."""
        if self.finish_reason != "stop":
            raise FormatError(f"the answer is not complete: its finish_reason is {self.finish_reason!r}")
        return getattr(self._schema, "model_validate_json", json.loads)(self.text)


def _grammar(sampling: Sampling) -> Handle | None:
    schema, regex, choices = sampling.get("json_schema"), sampling.get("regex"), sampling.get("choices")
    if sum(each is not None for each in (schema, regex, choices)) > 1:
        raise ArgumentError("give only one of json_schema, regex and choices")
    if choices is not None:
        texts = encode_all(choices)
        return Handle("grammar_from_choices", "grammar_destroy", texts, len(texts))
    if regex is not None:
        text = regex.encode(errors="surrogatepass")
        return Handle("grammar_from_regex", "grammar_destroy", text, len(text))
    if schema is None:
        return None
    if isinstance(schema, type):
        if not hasattr(schema, "model_json_schema"):
            raise ArgumentError(f"json_schema is the class {schema.__name__}, which is not a Pydantic model")
        schema = dict(schema.model_json_schema())
        for each in [schema, *schema.get("$defs", {}).values()]:
            if "properties" in each:  # Pydantic would drop any others, so they would only waste tokens.
                each.setdefault("additionalProperties", False)
    text = schema.encode(errors="surrogatepass") if isinstance(schema, str) else to_json("json_schema", schema)
    return Handle("grammar_from_schema", "grammar_destroy", text, len(text))


def _options(sampling: Sampling, no_text: bool) -> _structs.GenerateOptions:
    if unknown := sorted(sampling.keys() - Sampling.__optional_keys__):
        raise TypeError(f"unknown option '{unknown[0]}'; expected one of {', '.join(Sampling.__annotations__)}")
    given = {name: value for name, value in sampling.items() if value is not None}
    for name in _FROM_MODEL:
        if given.get(name) == _MODEL_DEFAULT:  # The library refuses every other negative number.
            raise ArgumentError(f"{name} is {given[name]}; it cannot be negative, and None is the model's default")
    stop = encode_all(sampling.get("stop") or ())
    bias = [
        _structs.TokenValue(count("a token id", token, least=0), value)
        for token, value in (sampling.get("logit_bias") or {}).items()
    ]
    return options(
        _structs.GenerateOptions,
        **{name: given.get(name, _MODEL_DEFAULT) for name in _FROM_MODEL},
        **{name: given.get(name, 0) for name in ("presence_penalty", "frequency_penalty")},
        **{name: bool(given.get(name)) for name in ("ignore_eos", "split_reasoning", "logprobs")},
        top_k=count("top_k", sampling["top_k"], least=0) if "top_k" in given else _MODEL_DEFAULT,
        seeded="seed" in given,
        seed=count("seed", sampling.get("seed"), least=0, bits=64),
        max_tokens=count("max_new_tokens", sampling.get("max_new_tokens")),
        top_logprobs=count("top_logprobs", sampling.get("top_logprobs"), least=0),
        stop=stop,
        stop_count=len(stop),
        logit_bias=(_structs.TokenValue * len(bias))(*bias),
        logit_bias_count=len(bias),
        no_text=no_text,
    )


class Sessions:
    """A model's idle sessions. What they computed is in the model's cache."""

    def __init__(self, model: Handle, cache: Handle) -> None:
        self._model, self.cache = model, cache
        self._idle: list[Handle] = []
        self._lock = threading.Lock()

    def take(self) -> Handle:
        with self._lock:
            if self._idle:
                return self._idle.pop()
        session = interruptible(lambda: Handle("session_create", "session_destroy", self._model, parent=self.cache))
        if notice := library().pippin_session_notice(session):
            warnings.warn(notice.decode(errors="replace"), stacklevel=2)
        return session

    def give_back(self, session: Handle) -> None:
        with self._lock:
            self._idle = [*self._idle, session][-_MAX_IDLE_SESSIONS:]


def _read(text: _structs.Text, start: int = 0) -> str:
    return ctypes.string_at(text.data + start, text.size - start).decode() if text.size > start else ""


class Generation(Iterator[str]):
    """A request in progress. Iterating computes it and yields the new text; `result()` computes what is left."""

    def __init__(self, sessions: Sessions, prompt: NDArray[np.int32], sampling: Sampling, no_text: bool) -> None:
        settings = _options(sampling, no_text)
        settings.cache = sessions.cache.pointer
        if grammar := _grammar(sampling):
            settings.grammar = grammar.pointer
        session = sessions.take()
        try:
            call("session_start", session, prompt.ctypes, prompt.size, byref(settings))
        except Exception:
            sessions.give_back(session)
            raise
        self._running: tuple[Sessions, Handle] | None = (sessions, session)
        self._progress: _structs.Progress = library().pippin_session_progress(session).contents
        self._prompt: list[int] = prompt.tolist()
        self._schema = sampling.get("json_schema")
        self._completion: Completion | None = None
        self._yielded = 0
        self._lock = threading.RLock()

    def __next__(self) -> str:
        with self._lock:
            while self._running:
                self._step(self._running[1])
                piece = _read(self._progress.content, self._yielded)
                self._yielded = self._progress.content.size
                if self._progress.finish:
                    self.close()
                if piece:
                    return piece
        raise StopIteration

    def _step(self, session: Handle) -> None:
        def step() -> None:
            call("sessions_step", byref(session.pointer), 1, 0)

        session.check_process()
        if not self._progress.pending_tokens:  # One token takes no time that a person would notice.
            try:
                return step()
            except Exception:
                self._running = None
                raise
        try:
            interruptible(step)
        except BaseException:
            self._running = None  # The step may still be running, so nothing else may touch this session.
            raise

    def close(self) -> None:
        """Stops early. `result()` then gives what was generated so far."""
        with self._lock:
            if not self._running:
                return
            sessions, session = self._running
            library().pippin_session_cancel(session)
            self._completion = self._complete()
            self._running = None
            sessions.give_back(session)

    def _complete(self) -> Completion:
        progress = self._progress
        tokens, top = progress.token_count, progress.top_count
        rows = [progress.top_logprobs[i * top : (i + 1) * top] for i in range(tokens if top else 0)]
        counts = ("seed", "cached_tokens", "drafted_tokens", "accepted_tokens", "prefill_seconds", "decode_seconds")
        return Completion(
            text=_read(progress.content),
            reasoning=_read(progress.reasoning),
            tokens=progress.tokens[:tokens],
            prompt_tokens=self._prompt,
            finish_reason=library().pippin_finish_name(progress.finish).decode(),
            logprobs=progress.logprobs[:tokens] if progress.logprobs else [],
            top_logprobs=[{each.id: each.value for each in row} for row in rows],
            _schema=self._schema,
            **{name: getattr(progress, name) for name in counts},
        )

    def result(self) -> Completion:
        for _ in self:
            pass
        if not self._completion:
            raise CancelledError("this generation failed, or was interrupted in its prompt")
        return self._completion

    def __enter__(self) -> "Generation":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
