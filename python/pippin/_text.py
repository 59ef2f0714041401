"""Text and messages to token ids, and back."""

import ctypes
from collections.abc import Mapping, Sequence
from ctypes import byref, c_int32, c_size_t, c_void_p
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _structs
from ._interrupt import interruptible
from ._library import Handle, call, library, options, to_json
from .errors import ArgumentError

Messages = Sequence[Mapping[str, Any]]
_PARSE_SPECIAL, _ADD_SPECIAL, _SKIP_SPECIAL = 1, 2, 1


def token_ids(ids: ArrayLike) -> NDArray[np.int32]:
    given = np.asarray(ids)
    if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
        raise ArgumentError(f"expected a flat list of token ids, not {given.dtype} of the shape {list(given.shape)}")
    narrow = np.ascontiguousarray(given, np.int32)
    if (narrow != given).any():
        raise ArgumentError("a token id does not fit in 32 bits")
    return narrow


def _chat(model: Handle) -> c_void_p:
    chat = c_void_p()
    call("model_chat", model, byref(chat))
    return chat


def encode(model: Handle, text: str, parse_special: bool, add_special: bool) -> list[int]:
    data = text.encode()
    flags = _PARSE_SPECIAL * parse_special | _ADD_SPECIAL * add_special

    def work() -> list[int]:
        ids, count = ctypes.POINTER(c_int32)(), c_size_t()
        tokenizer = library().pippin_chat_tokenizer(_chat(model))
        call("tokenizer_encode", tokenizer, data, len(data), flags, byref(ids), byref(count))
        try:
            return ids[: count.value]
        finally:
            library().pippin_free(ids)

    return interruptible(work)


def decode(model: Handle, ids: ArrayLike, skip_special: bool) -> str:
    array = token_ids(ids)

    def work() -> str:
        text, size = c_void_p(), c_size_t()
        tokenizer = library().pippin_chat_tokenizer(_chat(model))
        flags = _SKIP_SPECIAL * skip_special
        call("tokenizer_decode", tokenizer, array.ctypes, array.size, flags, byref(text), byref(size))
        try:
            return ctypes.string_at(text, size.value).decode()
        finally:
            library().pippin_free(text)

    return interruptible(work)


def encode_chat(
    model: Handle,
    messages: Messages,
    variables: Mapping[str, Any] | None,
    limit: int,
    truncate: bool,
    parse_special: bool,
) -> list[int]:
    """A prompt of more than `limit` tokens raises, unless `truncate` can drop enough of the oldest turns."""
    data = to_json("the messages", messages)
    given = to_json("the variables", variables) if variables else None
    settings = options(
        _structs.ChatOptions, variables=given, truncate=truncate, parse_special=parse_special, max_tokens=limit
    )

    def work() -> list[int]:
        owner = Handle("chat_encode", "prompt_free", _chat(model), data, len(data), byref(settings))
        prompt = owner.view(_structs.Prompt)
        ids: list[int] = prompt.ids[: prompt.count]
        return ids

    return interruptible(work)
