"""What a model is to learn. To add an objective, write one file and list it here."""

from edgefl.job import Job
from edgefl.objectives.base import Measure, Objective
from edgefl.objectives.classification import Classification

__all__ = ["Classification", "Measure", "Objective", "objective_of"]


def objective_of(job: Job) -> Objective:
    return Classification(job.data.classes)
