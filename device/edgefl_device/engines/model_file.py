"""A model.onnx: running it, and telling whether it is whole."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import prod

import numpy as np

from edgefl_broker.errors import EdgeflError, TellableError
from edgefl_device.data import Samples
from edgefl_device.data.names import name_key
from edgefl_device.engines.choice import native_target
from edgefl_device.engines.native.layer_list import UncoveredError
from edgefl_device.engines.onnx.session import Session, open_model, runtime_errors
from edgefl_device.engines.predictor import Predictor
from edgefl_device.program import ANOMALY
from edgefl_device.program.native_note import NATIVE
from edgefl_device.program.onnx_bytes import initializer_spans, metadata_of
from edgefl_device.support.payloads import Floats

_BATCH_VALUES, _NATIVE_BATCH_VALUES = 1 << 16, 1 << 20  # ONNX Runtime holds the activations of a whole batch


class ModelFile(Predictor):
    """With 0 threads it takes one a core. Unless it `compiles`, it is native only where the code is in the cache."""

    def __init__(self, model: bytes, *, threads: int = 1, engine: str | None = None, compiles: bool = False) -> None:
        try:
            self.metadata = metadata_of(model)
        except ValueError as error:
            raise EdgeflError("it is not an ONNX model") from error
        self._outputs: dict[str, Callable[[Floats], Floats]] = {}
        if (note := self.metadata.get(NATIVE)) and (target := native_target(engine, None, None)):
            from edgefl_device.engines.native.model_file import native_outputs  # needs Linux

            with suppress(UncoveredError, OSError):
                cores = threads or os.cpu_count() or 1
                self.shape, self._outputs = native_outputs(model, note, target, cores, compiles=compiles)
        self.is_native = bool(self._outputs)
        if not self.is_native:
            session = open_model(model, threads)
            self.shape = tuple(size for each in session.get_inputs()[:1] for size in each.shape[1:])
            self._outputs = {each.name: partial(_on_onnx_runtime, session, each.name) for each in session.get_outputs()}
        self.scores_of = next(iter(self._outputs.values()))

    def forward(self, x: Floats) -> tuple[Floats, Floats]:
        return self.scores_of(x), np.empty((len(x), 0), np.float32)

    def scores(self, samples: Samples) -> Floats:
        """Class scores, targets or anomaly scores."""
        return self._over(samples, self.scores_of)

    @property
    def keeps_apart(self) -> bool:
        """Whether it is a detector that holds what it is told is normal beside what it learns."""
        return "untaught" in self._outputs

    def untaught_scores(self, samples: Samples) -> Floats | None:
        """A detector's, without what it was told is normal. None if it learns that like all else."""
        if not self.keeps_apart:
            return None
        return self._over(samples, self._outputs["untaught"])

    def detects(self, samples: Samples) -> bool:
        """Whether it is an anomaly detector for samples of this shape, with these channels in this order."""
        objective, columns = (json.loads(self.metadata.get(key, "[]")) for key in ("objective", "columns"))
        same = list(map(name_key, columns)) == list(map(name_key, samples.columns)) or not (columns and samples.columns)
        return objective == ANOMALY and self.shape == samples.shape and same

    def causes(self, samples: Samples) -> Floats | None:
        """[samples, channels]: each channel's share of the anomaly score, if the model tells."""
        if "cause" not in self._outputs or not len(samples):
            return None
        return self._over(samples, self._outputs["cause"])

    def _over(self, samples: Samples, output: Callable[[Floats], Floats]) -> Floats:
        most = _NATIVE_BATCH_VALUES if self.is_native else _BATCH_VALUES
        size = min(1024, max(1, most // prod(samples.shape)))
        return np.concatenate([output(samples.batch(slice(at, at + size))) for at in range(0, len(samples), size)])


def _on_onnx_runtime(session: Session, output: str, x: Floats) -> Floats:
    with runtime_errors():
        return np.asarray(session.run([output], {session.get_inputs()[0].name: x})[0])


def holds_trained_weights(model: bytes) -> bool:
    """Whether a file that awaits a device's own weights is of use without them."""
    return metadata_of(model).get("trained") == "true"


def check_model(model: bytes, engine: str | None = None) -> None:
    """Refuse a file that is cut short, is not edgefl's, or gives no numbers."""
    try:
        file = ModelFile(model, engine=engine)
        if "reader" not in file.metadata:  # the file's last bytes
            raise ValueError("it does not say how to read data")
        for name, span in initializer_spans(model).items():
            if name.startswith("weight") and not np.isfinite(np.frombuffer(memoryview(model)[span], "<f4")).all():
                raise ValueError("its weights are not finite")
        if np.isnan(file.forward(np.zeros((1, *file.shape), np.float32))[0]).any():
            raise ValueError("its output is not a number")
    except (EdgeflError, ValueError, TypeError) as error:
        raise TellableError(f"the model that it was sent is damaged, so it keeps the one it has: {error}") from error
