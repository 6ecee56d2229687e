"""What a strategy of your own is written with. docs/reference/strategies.md shows how."""

from edgefl.fleet.fleet import Fleet
from edgefl.fleet.model import Change, Model
from edgefl.fleet.requests import ClassStatistics, Evaluate, Train
from edgefl.fleet.results import Evaluation, Statistics, Update
from edgefl.strategies.aggregation import Aggregator, weighted_mean
from edgefl.strategies.base import Outcome, Strategy

__all__ = [
    "Aggregator",
    "Change",
    "ClassStatistics",
    "Evaluate",
    "Evaluation",
    "Fleet",
    "Model",
    "Outcome",
    "Statistics",
    "Strategy",
    "Train",
    "Update",
    "weighted_mean",
]
