"""Trains and runs a program on stock ONNX Runtime."""

from edgefl_device.trainer.batches import Data
from edgefl_device.trainer.trainer import Trained, Trainer

__all__ = ["Data", "Trained", "Trainer"]
