"""A model.onnx that a run wrote, ready to run. Needs only the base install."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from typing_extensions import Self

from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings, Samples

_BATCH_VALUES = 1 << 16  # a layer's activations are many times its input


@dataclass(frozen=True)
class StoredModel:
    session: onnxruntime.InferenceSession
    classes: tuple[str, ...]
    reader: ReaderSettings  # reads data into the model's own columns, window and shape

    @classmethod
    def load(cls, path: Path) -> Self:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        try:
            session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise EdgeflError(f"{path} is no ONNX model that can be run here: {error}") from error
        metadata = session.get_modelmeta().custom_metadata_map
        try:
            classes = tuple(map(str, json.loads(metadata["classes"])))
            columns = tuple(json.loads(metadata.get("columns", "[]")))
            window = int(metadata.get("window", "0"))
            shape = tuple(map(int, session.get_inputs()[0].shape[1:]))
        except (KeyError, TypeError, ValueError) as error:
            raise EdgeflError(f"{path} was not written by edgefl: it lacks class names or a sample shape.") from error
        reader = ReaderSettings.from_json(metadata.get("reader", "{}"))
        return cls(session, classes, replace(reader, features=columns, window=window or reader.window, shape=shape))

    def run(self, samples: Samples) -> Iterator[NDArray[np.intp]]:
        """The class with the highest score, a batch at a time."""
        size = min(1024, max(1, _BATCH_VALUES // prod(samples.shape)))
        name = self.session.get_inputs()[0].name
        for start in range(0, len(samples), size):
            yield self.session.run(None, {name: samples.batch(slice(start, start + size))})[0].argmax(axis=1)
