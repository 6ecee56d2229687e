"""The device's side of each objective."""

from edgefl_device.objectives.base import Metrics, Outputs, Sums
from edgefl_device.objectives.classification import Accuracy
from edgefl_device.program import Program

__all__ = ["Metrics", "Outputs", "Sums", "metrics_of"]

_BY_LOSS: dict[str, Metrics] = {"cross_entropy": Accuracy()}


def metrics_of(program: Program) -> Metrics:
    return _BY_LOSS[program.loss]
