"""From the fleet's sums to a model, for each objective."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edgefl.fleet.model import Model
from edgefl.fleet.results import Evaluation
from edgefl.job import Job
from edgefl.strategies.ridge.pool import Pool
from edgefl.strategies.ridge.solver import choose
from edgefl_device.objectives.distance import Covariance, Detector
from edgefl_device.objectives.fit import Fit
from edgefl_device.support.payloads import to_floats

_SHRINKAGE = 0.02
_SUITED = 0.9  # of the devices, whose normal running the fleet's own detector must find normal


def fitted(model: Model, pool: Pool, job: Job) -> tuple[Model, dict[str, Any]]:
    """The model, and for the summary what was chosen."""
    traits, total = job.objective.traits, pool.total
    if traits.needs_threshold:
        return _detector(model, pool), {"blocks": list(model.program.spans)}
    # The end of a run to failure is unlike the rest of it, so there other devices judge better than later rows.
    by_device = pool.apart is not None and 0 < pool.apart.count < total.count * 0.6
    rest = total - pool.apart if pool.apart and by_device else pool.trained
    spans = model.program.spans
    banks = list(spans)[len(spans) - len(model.program.banks) :]
    choice = choose(total, spans, rest=rest, independent=not job.data.window, classes=traits.has_classes, banks=banks)
    solve = choice.classifier if traits.has_classes else choice.solve
    final, validated = (solve(sums if sums.count else total) for sums in (total, pool.trained))
    weights = [np.concatenate([weight.ravel(), bias], dtype=np.float32) for weight, bias in (final, validated)]
    temperature = choice.temperature if traits.has_classes else 1
    fit = Fit(weights[1], to_floats(choice.penalties(total)), to_floats([temperature]), to_floats([]))
    chosen = {"blocks": list(choice.blocks), "penalty": float(f"{choice.penalty:.6g}")}
    return replace(model.with_weights(weights[0]), fit=fit.to_bytes()), chosen


def with_thresholds(model: Model, evaluations: Sequence[Evaluation]) -> Model:
    """The fleet's own detector is for data of no known device. Its thresholds are those that most devices need."""
    needed = [one.block_thresholds for one in evaluations if one.block_thresholds is not None]
    if not needed:
        return model
    detector = Detector.within(model.program, model.weights)
    return model.with_weights(detector.over(np.quantile(needed, _SUITED, axis=0)).weights)


def _detector(model: Model, pool: Pool) -> Model:
    spans, count = list(model.program.spans.values()), pool.total.count
    overall, within = pool.total.square() / count, pool.trained.square() / count
    whitenings = [Covariance(overall[span, span]).whitening(_SHRINKAGE) for span in spans]
    means = [pool.total.mean[span] for span in spans]
    detector = replace(Detector.within(model.program, model.weights), means=means, whitenings=whitenings)
    fit = Fit.of_detector(np.concatenate([within[span, span].ravel() for span in spans], dtype=np.float32))
    return replace(model.with_weights(detector.weights), fit=fit.to_bytes())
