"""A model.onnx: running it, and telling whether it is whole."""

import numpy as np
import onnxruntime

from edgefl_broker.errors import EdgeflError
from edgefl_device.engines.onnx.session import CPU, runtime_errors
from edgefl_device.engines.predictor import Predictor
from edgefl_device.program.onnx_bytes import initializer_spans
from edgefl_device.support.payloads import Floats


class ModelFile(Predictor):
    """With 0 threads it takes one a core."""

    def __init__(self, model: bytes, *, threads: int = 1) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, threads
        with runtime_errors():
            self._session = onnxruntime.InferenceSession(model, options, providers=[CPU])
            self._input = self._session.get_inputs()[0]
        self.shape: tuple[int, ...] = tuple(self._input.shape[1:])
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    def forward(self, x: Floats) -> tuple[Floats, Floats]:
        with runtime_errors():
            return self._session.run(None, {self._input.name: x})[0], np.empty((len(x), 0), np.float32)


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
        raise EdgeflError(f"the model that it was sent is damaged, so it keeps the one it has: {error}") from error
