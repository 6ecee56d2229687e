"""How good a round's outcome is: on the coordinator's test set, or on the devices' validation parts."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefl.coordinator.plan import Plan
from edgefl.strategies import Evaluate, Fleet, Outcome
from edgefl_device.inference import Runtime, score


@dataclass(frozen=True)
class Measure:
    accuracy: float | None = None
    source: str | None = None
    by_class: list[float | None] | None = None
    by_device: dict[str, float] = field(default_factory=dict)
    by_device_source: str | None = None


class Evaluator:
    def __init__(self, plan: Plan, fleet: Fleet) -> None:
        self._plan, self._fleet = plan, fleet
        self._test = None if plan.test is None else fleet.schema.fitted(plan.test, "The test set")
        self._runtime = Runtime(threads=min(os.cpu_count() or 1, 4))

    def measure(self, outcome: Outcome, label_counts: dict[str, Any], *, last: bool) -> Measure:
        """With a test set, the devices are asked only after the last round, since asking sends them the model."""
        can_ask = self._plan.validation > 0 and (outcome.single is not None or outcome.assigned is not None)
        if self._test is None or outcome.assigned is not None:
            return self._on_devices(outcome) if can_ask else Measure()
        measure = self._on_test_set(outcome)
        if last and can_ask:
            asked = self._on_devices(outcome)
            return replace(measure, by_device=asked.by_device, by_device_source=asked.by_device_source)
        if last and label_counts and measure.by_class:
            return _weighted_by_labels(measure, label_counts)
        return measure

    def _on_test_set(self, outcome: Outcome) -> Measure:
        assert self._test is not None
        each = [self._runtime.outputs(model.program, model.values, self._test, "test") for model in outcome.models]
        summed = (
            (parts[0][0], np.sum([part[1] for part in parts], axis=0), parts[0][2]) for parts in zip(*each, strict=True)
        )
        result = score(summed, len(self._fleet.classes))
        return Measure(
            float(result.correct.sum() / result.seen.sum()), "test set", _shares(result.correct, result.seen)
        )

    def _on_devices(self, outcome: Outcome) -> Measure:
        fleet = self._fleet
        by_class = fleet.job.fleet.share_histograms or self._plan.regions is not None
        tasks = [
            Evaluate(model, personal=outcome.own_weights, prototypes=outcome.prototypes, by_class=by_class)
            for model in outcome.models
        ]
        answers = fleet.ask({device: tasks[k] for device, k in outcome.users(fleet.devices).items()})
        found = sorted((one for one in answers if one.samples), key=lambda one: one.device)
        if not found:
            return Measure()
        classes = None
        if by_class:
            tallies = np.array([(one.correct_by_class, one.seen_by_class) for one in found]).sum(axis=0)
            classes = _shares(*tallies)
        accuracy = sum(one.correct for one in found) / sum(one.samples for one in found)
        by_device = {one.device: one.correct / one.samples for one in found}
        return Measure(accuracy, "validation parts", classes, by_device, "validation parts")


def _shares(correct: NDArray[Any], seen: NDArray[Any]) -> list[float | None]:
    return [float(right / count) if count else None for right, count in zip(correct, seen, strict=True)]


def _weighted_by_labels(measure: Measure, label_counts: dict[str, Any]) -> Measure:
    """What each device can expect, where devices differ only in their labels."""
    recall = np.array(measure.by_class, dtype=float)
    tested = ~np.isnan(recall)
    weights = {device: np.asarray(counts)[tested] for device, counts in label_counts.items()}
    by_device = {device: float(own @ recall[tested] / own.sum()) for device, own in weights.items() if own.sum()}
    return replace(measure, by_device=by_device, by_device_source="test set, weighted by the device's labels")
