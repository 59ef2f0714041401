"""The C functions, and the rules for calling them. ctypes releases the interpreter lock during each call."""

import ctypes
import functools
import json
import operator
import os
import weakref
from collections.abc import Mapping, Sequence
from ctypes import POINTER, byref, c_bool, c_char_p, c_int, c_size_t, c_uint, c_void_p
from typing import Any, Literal, TypeVar

from . import _structs
from ._installation import library_path
from .errors import BY_STATUS, ArgumentError, Error, FileError

PathLike = str | os.PathLike[str]
Math = Literal["fast", "exact", "fp16"]
DraftQuantize = Literal["auto", "int4", "int8", "none"]
KVCache = Literal["int8"]
Quantize = Literal["fp16", "int8", "int4", "lut4"]
Target = Literal["gpu", "neural-engine"]
MATHS = ("fast", "exact", "fp16")  # These two are in the order of their enums.
DRAFT_QUANTIZATIONS = ("auto", "int4", "int8", "none")
KV_CACHES = (None, "int8")
TARGETS = (None, "gpu", "neural-engine")
QUANTIZATIONS = (None, "fp16", "int8", "int4", "lut4", "lut6", "lut8", "nl4")

_Struct = TypeVar("_Struct", bound=ctypes.Structure)

# The parameters of the functions that return a status, without the last, which is the error.
FALLIBLE: dict[str, list[Any]] = {
    "model_open": [c_char_p, c_void_p, c_void_p],
    "model_prepare": [c_void_p],
    "devices": [c_void_p],
    "model_inspect": [c_void_p, c_void_p],
    "model_set_tokenizer": [c_void_p, c_char_p],
    "model_chat": [c_void_p, c_void_p],
    "state_create": [c_void_p, c_void_p],
    "state_view": [c_void_p, c_char_p, c_void_p],
    "predict": [c_void_p, c_char_p, c_void_p, c_void_p, c_size_t, c_void_p],
    "tokenizer_encode": [c_void_p, c_char_p, c_size_t, c_uint, c_void_p, c_void_p],
    "tokenizer_decode": [c_void_p, c_void_p, c_size_t, c_uint, c_void_p, c_void_p],
    "chat_encode": [c_void_p, c_char_p, c_size_t, c_void_p, c_void_p],
    "cache_create": [c_size_t, c_void_p],
    "grammar_from_schema": [c_char_p, c_size_t, c_void_p],
    "grammar_from_regex": [c_char_p, c_size_t, c_void_p],
    "grammar_from_choices": [c_void_p, c_size_t, c_void_p],
    "session_create": [c_void_p, c_void_p],
    "session_start": [c_void_p, c_void_p, c_size_t, c_void_p],
    "sessions_step": [c_void_p, c_size_t, c_size_t],
    "decider_create": [c_void_p, c_void_p],
    "decide": [c_void_p, c_char_p, c_size_t, c_void_p, c_void_p],
    "decide_columns": [c_char_p, c_size_t, c_void_p],
    "embedder_create": [c_void_p, c_void_p],
    "embed": [c_void_p, c_void_p, c_size_t, c_void_p, c_void_p],
    "convert": [c_char_p, c_char_p, c_void_p, c_void_p],
    "validate": [c_char_p, c_void_p, c_void_p, c_void_p],
}
# The result, then the parameters.
INFALLIBLE: dict[str, list[Any]] = {
    "version": [c_char_p],
    "free": [None, c_void_p],
    "model_close": [None, c_void_p],
    "model_describe": [POINTER(_structs.ModelInfo), c_void_p],
    "model_overflow": [c_char_p, c_void_p, c_void_p],
    "model_metadata": [c_char_p, c_void_p, c_char_p],
    "model_function": [c_char_p, c_void_p, c_size_t],
    "model_feature": [POINTER(_structs.FeatureInfo), c_void_p, c_char_p, c_int, c_size_t],
    "model_is_decision": [c_bool, c_void_p],
    "model_is_encoder": [c_bool, c_void_p],
    "embedder_destroy": [None, c_void_p],
    "embedder_describe": [POINTER(_structs.EmbedderInfo), c_void_p],
    "ndarrays_free": [None, c_void_p],
    "state_destroy": [None, c_void_p],
    "chat_tokenizer": [c_void_p, c_void_p],
    "prompt_free": [None, c_void_p],
    "finish_name": [c_char_p, c_int],
    "grammar_destroy": [None, c_void_p],
    "session_destroy": [None, c_void_p],
    "cache_destroy": [None, c_void_p],
    "session_notice": [c_char_p, c_void_p],
    "session_cancel": [None, c_void_p],
    "session_progress": [POINTER(_structs.Progress), c_void_p],
    "decider_destroy": [None, c_void_p],
    "decider_problem": [c_char_p, c_void_p, c_size_t],
}


@functools.cache
def library() -> ctypes.CDLL:
    """Loaded on first use, so that importing the package costs nothing."""
    try:
        loaded = ctypes.CDLL(library_path())
    except OSError as error:
        raise FileError(f"{error}; build it with `make`, or set PIPPIN_LIBRARY to its path") from None
    prototypes = INFALLIBLE | {name: [c_int, *parameters, c_void_p] for name, parameters in FALLIBLE.items()}
    for name, (result, *parameters) in prototypes.items():
        function = getattr(loaded, f"pippin_{name}")
        function.restype, function.argtypes = result, parameters
    return loaded


def call(name: str, *arguments: object) -> None:
    """Calls one of FALLIBLE, and raises what its status stands for."""
    error = _structs.ErrorText()
    if status := getattr(library(), f"pippin_{name}")(*arguments, byref(error)):
        raise BY_STATUS.get(status, Error)(error.message.decode(errors="replace"))


class Handle:
    """Owns what the function `create` returns through its last argument.

    The C object goes with the last reference to its handle. A running call holds one, and so does a handle made from
    this one, so no thread can free what another is using.
    """

    def __init__(self, create: str, destroy: str, *arguments: object, parent: "Handle | None" = None) -> None:
        self.pointer = c_void_p()
        self._process = os.getpid()
        # The finalizer keeps the parent, so the order holds even when both handles are garbage in one cycle.
        weakref.finalize(self, _destroy, destroy, self.pointer, self._process, parent).atexit = False
        call(create, *arguments, byref(self.pointer))

    def check_process(self) -> None:
        if self._process != os.getpid():
            raise Error("a model's threads do not survive fork(); pickle the model, or open it in the child")

    @property
    def _as_parameter_(self) -> c_void_p:
        return self.pointer

    def view(self, kind: type[_Struct]) -> _Struct:
        """Valid for as long as the handle."""
        return ctypes.cast(self.pointer, POINTER(kind)).contents

    def json(self) -> dict[str, Any]:
        report: dict[str, Any] = json.loads(ctypes.string_at(self.pointer))
        return report


def _destroy(name: str, pointer: c_void_p, process: int, parent: Handle | None) -> None:
    if pointer and process == os.getpid():
        getattr(library(), f"pippin_{name}")(pointer)


def encode(text: PathLike | None) -> bytes | None:
    """A path or a name, as a C string."""
    encoded = None if text is None else os.fsencode(text)
    if encoded and b"\0" in encoded:
        raise ArgumentError(f"{text!r} holds a NUL character")
    return encoded


def decode(text: bytes | None) -> str | None:
    return None if text is None else os.fsdecode(text)


def encode_all(texts: str | Sequence[str]) -> "ctypes.Array[c_char_p]":
    items = [texts] if isinstance(texts, str) else texts
    return (c_char_p * len(items))(*map(encode, items))


def choose(name: str, value: str | None, choices: Sequence[str | None]) -> int:
    if value not in choices:
        raise ArgumentError(f"{name} is {value!r}; expected one of {', '.join(map(repr, choices))}")
    return choices.index(value)


def count(name: str, value: int | None, least: int = 1, bits: int = 31) -> int:
    """None is 0, the library's default. ctypes would wrap a number that does not fit."""
    if value is not None and not least <= operator.index(value) < 1 << bits:
        raise ArgumentError(f"{name} is {value}; expected {least} to {(1 << bits) - 1}")
    return value or 0


def options(kind: type[_Struct], **fields: object) -> _Struct:
    return kind(size=ctypes.sizeof(kind), **fields)


def to_json(what: str, value: object) -> bytes:
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False, default=_plain).encode()
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{what} cannot be written as JSON: {error}") from None


def _plain(value: Any) -> object:
    """What rows of a data frame tend to hold."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it holds a {type(value).__name__}")


def version() -> str:
    """Of the library in use."""
    return os.fsdecode(library().pippin_version())


def devices() -> dict[str, Any]:
    """The report of `pippin devices --json`."""
    return Handle("devices", "free").json()
