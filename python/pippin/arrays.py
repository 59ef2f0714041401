"""A function's inputs, states and outputs, and NumPy arrays to and from the library's."""

import ctypes
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _structs
from ._library import Handle, encode, library
from .errors import ArgumentError

# In the order of pippin_element_type, pippin_feature_form and pippin_feature_kind.
ELEMENTS = (
    *("other", "float16", "bfloat16", "float32", "float64", "int8", "int16", "int32", "int64"),
    *("uint8", "uint16", "uint32", "uint64", "bool"),
)
FORMS = ("array", "grayscale", "grayscale_float16", "rgb", "bgr", "class", "class_probabilities")
KINDS = ("input", "state", "output")

_ELEMENT_OF = {np.dtype(name): code for code, name in enumerate(ELEMENTS) if name not in ("other", "bfloat16")}


@dataclass(frozen=True)
class Feature:
    """An input, a state or an output. In the three shapes, None means unknown or unbounded."""

    name: str
    dtype: str
    shape: tuple[int | None, ...]
    lower: tuple[int | None, ...]
    upper: tuple[int | None, ...]
    optional: bool
    form: str
    labels: tuple[str | int, ...]


def _feature(info: _structs.FeatureInfo) -> Feature:
    shape, lower, upper = (
        tuple(None if size < 0 else size for size in sizes[: info.rank])
        for sizes in (info.shape, info.lower, info.upper)
    )
    labels = tuple(
        int(label) if info.integer_labels else label.decode(errors="replace")
        for label in info.labels[: info.label_count]
    )
    return Feature(
        info.name.decode(), ELEMENTS[info.type], shape, lower, upper, info.optional, FORMS[info.form], labels
    )


def features(model: Handle, function: str | None, kind: str) -> dict[str, Feature]:
    found = (library().pippin_model_feature(model, encode(function), KINDS.index(kind), i) for i in itertools.count())
    return {each.name: each for each in (_feature(info.contents) for info in itertools.takewhile(bool, found))}


def numeric(name: str, value: ArrayLike) -> NDArray[Any]:
    """`value` as the library reads it: dense, row-major and in the machine's byte order."""
    array = np.asarray(value)
    dtype = array.dtype.newbyteorder("=")
    if dtype not in _ELEMENT_OF:
        raise ArgumentError(f"'{name}' has the type {array.dtype}; expected an array of floats, integers or booleans")
    return np.asarray(array, dtype, order="C")


class Inputs:
    """Named arrays as a C array, which is valid for as long as this object."""

    def __init__(self, values: Mapping[str, ArrayLike]) -> None:
        self._arrays = {name: numeric(name, value) for name, value in values.items()}
        self.count = len(self._arrays)
        self.items = (_structs.Array * self.count)()
        for item, (name, array) in zip(self.items, self._arrays.items(), strict=True):
            item.name, item.type, item.rank = encode(name), _ELEMENT_OF[array.dtype], array.ndim
            item.shape, item.data = (ctypes.c_int64 * array.ndim)(*array.shape), array.ctypes.data


class _Memory:
    def __init__(self, array: _structs.Array, owner: Handle) -> None:
        self._owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (array.data, False),
            "shape": tuple(array.shape[: array.rank]),
            "typestr": np.dtype(ELEMENTS[array.type]).str,
        }


def wrap(array: _structs.Array, owner: Handle) -> NDArray[Any]:
    """The same memory, without a copy. The result keeps `owner` alive."""
    if not array.data:
        return np.empty(array.shape[: array.rank], ELEMENTS[array.type])
    return np.asarray(_Memory(array, owner))
