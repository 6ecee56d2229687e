"""The device's side of each objective."""

from edgefl_device.objectives.base import Metrics, Outputs, Sums
from edgefl_device.objectives.classification import Accuracy
from edgefl_device.objectives.graph import GraphMetrics
from edgefl_device.program import CLASSIFIER, Program


def metrics_of(program: Program) -> Metrics:
    return Accuracy() if program.loss == CLASSIFIER else GraphMetrics()
