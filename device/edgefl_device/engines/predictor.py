"""A model.onnx on a device: opening it, and telling whether it is whole."""

import numpy as np
import onnxruntime

from edgefl_broker.errors import EdgeflError
from edgefl_device.program.onnx_bytes import initializer_spans


def open_model(model: bytes, *, threads: int = 1) -> onnxruntime.InferenceSession:
    """Raises ValueError for what ONNX Runtime cannot run. With 0 threads it takes one a core."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, threads
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise ValueError(str(error)) from error


def holds_trained_weights(model: bytes) -> bool:
    """Whether a file that awaits a device's own weights is of use without them."""
    try:
        return bool(open_model(model).get_modelmeta().custom_metadata_map.get("trained") == "true")
    except ValueError:
        return False


def check_model(model: bytes) -> None:
    """Refuse a file that is cut short, is not edgefl's, or gives no numbers."""
    try:
        session = open_model(model)
        if "reader" not in session.get_modelmeta().custom_metadata_map:  # the file's last bytes
            raise ValueError("it does not say how to read data")
        for name, span in initializer_spans(model).items():
            if name.startswith("weight") and not np.isfinite(np.frombuffer(memoryview(model)[span], "<f4")).all():
                raise ValueError("its weights are not finite")
        sample = session.get_inputs()[0]
        if np.isnan(session.run(None, {sample.name: np.zeros((1, *sample.shape[1:]), np.float32)})[0]).any():
            raise ValueError("its output is not a number")
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise EdgeflError(f"the model that it was sent is damaged, so it keeps the one it has: {error}") from error
