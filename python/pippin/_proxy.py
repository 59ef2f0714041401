"""A stand-in for coremltools' binding to Core ML, `_MLModelProxy`. Its method names and value types are Apple's."""

import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._library import Math
from .arrays import Feature
from .errors import FormatError, UnsupportedError
from .model import Model
from .state import State

_NEWEST_SPECIFICATION = 10


def _to_array(feature: Feature, value: Any) -> Any:
    """A PIL image becomes [1, channels, height, width]."""
    if feature.form == "array" or not hasattr(value, "getbands"):
        return value
    if feature.form in ("rgb", "bgr"):
        planes = np.asarray(value.convert("RGB")).transpose(2, 0, 1)
        return (planes[::-1] if feature.form == "bgr" else planes)[None]
    return np.asarray(value)[None, None]


def _to_image(form: str, array: NDArray[Any]) -> Any:
    from PIL import Image

    planes = array.reshape(-1, *array.shape[-2:])
    if form == "grayscale_float16":
        return Image.fromarray(planes[0])
    planes = np.rint(planes).clip(0, 255).astype(np.uint8)
    if form == "grayscale":
        return Image.fromarray(planes[0])
    return Image.fromarray((planes[::-1] if form == "bgr" else planes).transpose(1, 2, 0)).convert("RGBA")


def _from_array(feature: Feature, array: NDArray[Any]) -> Any:
    if feature.form == "array":
        return np.atleast_1d(array)
    if feature.form == "class":
        return feature.labels[array.item()]
    if feature.form == "class_probabilities":
        return dict(zip(feature.labels, array.ravel().tolist(), strict=True))
    return _to_image(feature.form, array)


class StateProxy:
    def __init__(self, state: State) -> None:
        self.state = state

    def read_state(self, name: str) -> NDArray[Any]:
        array = self.state.read(name)
        return array.astype(np.float32) if array.dtype == np.float16 else array

    def write_state(self, name: str, value: ArrayLike) -> None:
        self.state.write(name, value)


class ModelProxy:
    threads: ClassVar[int | None] = None
    math: ClassVar[Math] = "exact"
    predictions: ClassVar[int] = 0
    _counting = threading.Lock()

    def __init__(self, path: str, units: str, function: str | None, hints: object = None, asset: object = None) -> None:
        started = time.perf_counter_ns()
        self._model = Model(path, function=function or None, threads=self.threads, math=self.math)
        self._model.prepare()  # As on a Mac, a model that cannot run says so when it is loaded.
        self._inputs, self._outputs = self._model.inputs, self._model.outputs
        self._path = path
        self._load_time = time.perf_counter_ns() - started
        self._predict_time: int | None = None

    def predict(self, data: Mapping[str, Any], state: StateProxy | None = None) -> dict[str, Any]:
        started = time.perf_counter_ns()
        # MLModel refuses further inputs itself. Hosts pass them to compiled models, and Core ML ignores them.
        inputs = {name: _to_array(port, data[name]) for name, port in self._inputs.items() if name in data}
        try:
            outputs = self._model._predict(inputs, state.state if state else None)
        except FormatError as error:  # An op refused its data. Scripts know that by Core ML's opening words.
            raise FormatError(f"Unable to compute the prediction using ML Program: {error}") from None
        self._predict_time = time.perf_counter_ns() - started
        with self._counting:
            ModelProxy.predictions += 1
        return {name: _from_array(self._outputs[name], array) for name, array in outputs.items()}

    def batchPredict(self, batch: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        return [self.predict(data) for data in batch]

    def newState(self) -> StateProxy:
        return StateProxy(self._model.make_state())

    def get_compiled_model_path(self) -> str:
        """Nothing is compiled to disk; CompiledMLModel accepts this path all the same."""
        return self._path

    def get_load_duration_in_nano_seconds(self) -> int:
        return self._load_time

    def get_last_predict_duration_in_nano_seconds(self) -> int | None:
        return self._predict_time

    @staticmethod
    def maximum_supported_specification_version() -> int:
        return _NEWEST_SPECIFICATION

    @staticmethod
    def get_available_compute_devices() -> NoReturn:
        raise UnsupportedError("pippin runs on the CPU, and has no Core ML compute devices to list")

    @staticmethod
    def create_model_asset_from_path(*arguments: object) -> NoReturn:
        raise UnsupportedError("pippin has no MLModelAsset; give MLModel or CompiledMLModel a path")

    create_model_asset_from_memory = create_model_asset_from_path
