"""Trains and runs a program on stock ONNX Runtime."""

from edgefl_device.engines.batches import Data
from edgefl_device.engines.onnx.engine import OnnxEngine, Trained

__all__ = ["Data", "OnnxEngine", "Trained"]
