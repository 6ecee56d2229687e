"""A model.onnx that a run wrote, ready to run. Needs only the base install."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from typing_extensions import Self

from edgefl.runs.records import read_record
from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings
from edgefl_device.engines.model_file import ModelFile
from edgefl_device.support.traits import TRAITS

MODEL_FORMAT = 2  # of its metadata


@dataclass(frozen=True)
class StoredModel:
    file: ModelFile
    classes: tuple[str, ...]  # a name for each output
    reader: ReaderSettings  # reads data into the model's own columns, window and shape
    lacks: str = ""  # "scaling" or "threshold", where each device adds its own and this is no device's file

    @classmethod
    def load(cls, path: Path, *, threads: int = 0, compiles: bool = True) -> Self:
        """With 0 threads it takes one a core."""
        try:
            file = ModelFile(path.read_bytes(), threads=threads, compiles=compiles)
        except (OSError, EdgeflError) as error:
            raise EdgeflError(f"{path} is no ONNX model that can be run here: {error.__cause__ or error}") from error
        metadata = file.metadata
        try:
            if (version := int(metadata.get("format", "1"))) > MODEL_FORMAT:
                raise EdgeflError(f"{path} has format {version}, and this edgefl reads {MODEL_FORMAT}. Upgrade edgefl.")
            objective = str(json.loads(metadata.get("objective", '"classification"')))
            classes = tuple(map(str, json.loads(metadata["classes" if TRAITS[objective].has_classes else "outputs"])))
            columns = tuple(json.loads(metadata.get("columns", "[]")))
            window = int(metadata.get("window", "0"))
            shape = tuple(map(int, file.shape))
        except (KeyError, TypeError, ValueError) as error:
            raise EdgeflError(f"{path} was not written by edgefl: it lacks class names or a sample shape.") from error
        reader = ReaderSettings.from_json(metadata.get("reader", "{}"))
        reader = replace(reader, objective=objective, features=columns, window=window or reader.window, shape=shape)
        return cls(file, classes, reader, metadata.get("lacks", _lacks_in_format_1(path, metadata, reader)))


def _lacks_in_format_1(path: Path, metadata: Mapping[str, str], reader: ReaderSettings) -> str:
    """Such a file does not say. It is the fleet's where its weights, or its run's records, lie beside it."""
    beside = ("job.json", "weights.safetensors") if path.name == "model.onnx" else (f"{path.stem}.safetensors",)
    if "format" in metadata or not any(path.with_name(name).is_file() for name in beside):
        return ""
    if metadata.get("own_scaling") == "true":
        return "scaling"
    summary = read_record(path.with_name("summary.json")) if reader.traits.needs_threshold else {}
    return "threshold" if summary and summary.get("threshold") is None else ""
