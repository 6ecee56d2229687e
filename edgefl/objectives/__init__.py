"""What a model is to learn. docs/architecture.md says how to add an objective."""

from edgefl.job import Job
from edgefl.objectives.anomaly import Anomaly
from edgefl.objectives.base import Batch, Known, Objective
from edgefl.objectives.classification import Classification
from edgefl.objectives.forecast import Forecast
from edgefl.objectives.measure import Coverage, Measure, higher_is_better, shown
from edgefl.objectives.ranking import ValidationScores, clearly_worse, improves
from edgefl.objectives.regression import Regression

OBJECTIVES: dict[str, type[Objective]] = {kind.kind: kind for kind in (Classification, Regression, Forecast, Anomaly)}


def objective_of(job: Job) -> Objective:
    return OBJECTIVES[job.objective.kind].of(job)
