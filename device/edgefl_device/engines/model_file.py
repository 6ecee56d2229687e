"""A model.onnx: running it, and telling whether it is whole."""

import json
from collections.abc import Iterator
from math import prod

import numpy as np
import onnxruntime

from edgefl_broker.errors import EdgeflError, TellableError
from edgefl_device.data import Samples
from edgefl_device.data.names import name_key
from edgefl_device.engines.onnx.session import CPU, runtime_errors, sealed_options
from edgefl_device.engines.predictor import Predictor
from edgefl_device.program import ANOMALY
from edgefl_device.program.onnx_bytes import initializer_spans
from edgefl_device.support.payloads import Floats

_BATCH_VALUES = 1 << 16  # a layer's activations are many times its input


class ModelFile(Predictor):
    """With 0 threads it takes one a core."""

    def __init__(self, model: bytes, *, threads: int = 1) -> None:
        options = sealed_options()
        options.log_severity_level, options.intra_op_num_threads = 4, threads
        with runtime_errors():
            self._session = onnxruntime.InferenceSession(model, options, providers=[CPU])
            self._input = self._session.get_inputs()[0]
        self.shape: tuple[int, ...] = tuple(self._input.shape[1:])
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        self._outputs: list[str] = [output.name for output in self._session.get_outputs()]

    def forward(self, x: Floats) -> tuple[Floats, Floats]:
        return self._run(self._outputs[0], x), np.empty((len(x), 0), np.float32)

    def scores(self, samples: Samples) -> Floats:
        """Class scores, targets or anomaly scores."""
        return np.concatenate([self.forward(x)[0] for x in _batches(samples)])

    @property
    def keeps_apart(self) -> bool:
        """Whether it is a detector that holds what it is told is normal beside what it learns."""
        return "untaught" in self._outputs

    def untaught_scores(self, samples: Samples) -> Floats | None:
        """A detector's, without what it was told is normal. None if it learns that like all else."""
        if not self.keeps_apart:
            return None
        return np.concatenate([self._run("untaught", x) for x in _batches(samples)])

    def detects(self, samples: Samples) -> bool:
        """Whether it is an anomaly detector for samples of this shape, with these channels in this order."""
        objective, columns = (json.loads(self.metadata.get(key, "[]")) for key in ("objective", "columns"))
        same = list(map(name_key, columns)) == list(map(name_key, samples.columns)) or not (columns and samples.columns)
        return objective == ANOMALY and self.shape == samples.shape and same

    def causes(self, samples: Samples) -> Floats | None:
        """[samples, channels]: each channel's share of the anomaly score, if the model tells."""
        if "cause" not in self._outputs or not len(samples):
            return None
        return np.concatenate([self._run("cause", x) for x in _batches(samples)])

    def _run(self, output: str, x: Floats) -> Floats:
        with runtime_errors():
            return np.asarray(self._session.run([output], {self._input.name: x})[0])


def _batches(samples: Samples) -> Iterator[Floats]:
    size = min(1024, max(1, _BATCH_VALUES // prod(samples.shape)))
    return (samples.batch(slice(start, start + size)) for start in range(0, len(samples), size))


def holds_trained_weights(model: bytes) -> bool:
    """Whether a file that awaits a device's own weights is of use without them."""
    return ModelFile(model).metadata.get("trained") == "true"


def check_model(model: bytes) -> None:
    """Refuse a file that is cut short, is not edgefl's, or gives no numbers."""
    try:
        file = ModelFile(model)
        if "reader" not in file.metadata:  # the file's last bytes
            raise ValueError("it does not say how to read data")
        for name, span in initializer_spans(model).items():
            if name.startswith("weight") and not np.isfinite(np.frombuffer(memoryview(model)[span], "<f4")).all():
                raise ValueError("its weights are not finite")
        if np.isnan(file.forward(np.zeros((1, *file.shape), np.float32))[0]).any():
            raise ValueError("its output is not a number")
    except (EdgeflError, ValueError, TypeError) as error:
        raise TellableError(f"the model that it was sent is damaged, so it keeps the one it has: {error}") from error
