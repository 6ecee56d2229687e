"""A model.onnx that a run wrote, ready to run. Needs only the base install."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

from typing_extensions import Self

from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings, Samples
from edgefl_device.engines.model_file import ModelFile
from edgefl_device.engines.predictor import Predictor
from edgefl_device.support.payloads import Floats
from edgefl_device.support.traits import TRAITS

_BATCH_VALUES = 1 << 16  # a layer's activations are many times its input


@dataclass(frozen=True)
class StoredModel:
    predictor: Predictor
    classes: tuple[str, ...]  # a name for each output
    reader: ReaderSettings  # reads data into the model's own columns, window and shape
    own_scaling: bool = False  # it is meant to be normalised by the data of the device that uses it

    @classmethod
    def load(cls, path: Path, data: bytes | None = None, *, threads: int = 0) -> Self:
        """`data` stands in for the file's contents. With 0 threads it takes one a core."""
        try:
            file = ModelFile(path.read_bytes() if data is None else data, threads=threads)
        except (OSError, EdgeflError) as error:
            raise EdgeflError(f"{path} is no ONNX model that can be run here: {error.__cause__ or error}") from error
        metadata = file.metadata
        try:
            objective = str(json.loads(metadata.get("objective", '"classification"')))
            classes = tuple(map(str, json.loads(metadata["classes" if TRAITS[objective].has_classes else "outputs"])))
            columns = tuple(json.loads(metadata.get("columns", "[]")))
            window = int(metadata.get("window", "0"))
            shape = tuple(map(int, file.shape))
        except (KeyError, TypeError, ValueError) as error:
            raise EdgeflError(f"{path} was not written by edgefl: it lacks class names or a sample shape.") from error
        reader = ReaderSettings.from_json(metadata.get("reader", "{}"))
        reader = replace(reader, objective=objective, features=columns, window=window or reader.window, shape=shape)
        return cls(file, classes, reader, metadata.get("own_scaling") == "true")

    def outputs(self, samples: Samples) -> Iterator[Floats]:
        """Class scores, targets or anomaly scores, a batch at a time."""
        size = min(1024, max(1, _BATCH_VALUES // prod(samples.shape)))
        for start in range(0, len(samples), size):
            yield self.predictor.forward(samples.batch(slice(start, start + size)))[0]
