"""How good a round's outcome is: on the coordinator's test set, or on the devices' validation parts."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from edgefl.coordinator.plan import Plan
from edgefl.objectives import Anomaly, Coverage, Measure
from edgefl.objectives.coverage import with_class_coverage
from edgefl.strategies import Evaluate, Fleet, Outcome
from edgefl_device.engines.runtime import Runtime
from edgefl_device.objectives import Sums, metrics_of
from edgefl_device.tasks.thresholds import with_own_scaling, with_threshold

_MOST_DRAWN = 24  # devices whose predictions are kept for the report
_NOT_SUMS = {"rows", "threshold"}


class Evaluator:
    def __init__(self, plan: Plan, fleet: Fleet) -> None:
        self._plan, self._fleet = plan, fleet
        self._test = None if plan.test is None else fleet.schema.fitted(plan.test, "The test set")
        self._runtime = Runtime(threads=min(os.cpu_count() or 1, 4))

    def measure(self, outcome: Outcome, census: dict[str, Any], *, last: bool, rank: bool = False) -> Measure:
        """With a test set, the devices are asked only after the last round or to rank, since asking sends the model."""
        fleet, job = self._fleet, self._fleet.job
        tested, alarms = self._test is not None and outcome.assigned is None, isinstance(fleet.objective, Anomaly)
        for_scores = self._plan.validation > 0 and (last or rank or not tested)
        for_thresholds = alarms and (last or tested) and job.privacy.epsilon is None
        measure = unmeasured(outcome)
        if job.privacy.withholds("validation"):
            measure = replace(measure, withheld={"validation": "privacy.public"})
        elif (for_scores or for_thresholds) and (outcome.single is not None or outcome.assigned is not None):
            measure = self._on_devices(outcome, last=last)
        if alarms and job.privacy.epsilon is not None:
            measure = replace(measure, withheld=measure.withheld | {"thresholds": "privacy.epsilon"})
        if tested and (measure.threshold or not alarms):
            measure = self._on_test_set(outcome, measure, last=last)
            if last and not measure.by_device:
                measure = fleet.objective.estimate_by_device(measure, census)
        measure = replace(measure, outputs=fleet.classes)
        lost = () if self._plan.test is None else self._plan.test.lost_classes
        return with_class_coverage(measure, census, lost) if last and fleet.objective.labelled else measure

    def _on_test_set(self, outcome: Outcome, asked: Measure, *, last: bool) -> Measure:
        """A test set is scaled as a device of its own would be, and judged by the fleet's median threshold."""
        test, program = self._test, outcome.models[0].program
        assert test is not None
        values = [
            with_threshold(model.program, with_own_scaling(model.program, model.values, test), asked.threshold)
            for model in outcome.models
        ]
        each = [
            self._runtime.outputs(model.program, own, test, "test")
            for model, own in zip(outcome.models, values, strict=True)
        ]
        summed = (
            (parts[0][0], np.sum([part[1] for part in parts], axis=0), parts[0][2]) for parts in zip(*each, strict=True)
        )
        sums = metrics_of(program).sums(summed, program, None, values[0], test, self._runtime.metrics)[0]
        return replace(
            asked,
            sums=sums,
            source="test set",
            coverage=Coverage(len(test)),
            predictions=self._predictions({"test set": sums}, "test set") if last else None,
            withheld={key: why for key, why in asked.withheld.items() if key not in ("classes", "predictions")},
        )

    def _on_devices(self, outcome: Outcome, *, last: bool) -> Measure:
        fleet, objective = self._fleet, self._fleet.objective
        what, key = ("classes", "share_histograms") if objective.labelled else ("predictions", "share_predictions")
        shared = getattr(fleet.job.fleet, key) or self._plan.layout is not None
        users = outcome.users(fleet.devices)
        drawn = set(users if objective.labelled else list(users)[:: -(-len(users) // _MOST_DRAWN) or 1] if last else ())
        tasks = {
            (index, predictions): Evaluate(
                model,
                personal=outcome.own_weights,
                prototypes=outcome.prototypes,
                by_class=shared and objective.labelled,
                predictions=shared and predictions,
            )
            for index, model in enumerate(outcome.models)
            for predictions in (False, True)
        }
        asked = {device: tasks[index, device in drawn] for device, index in users.items()}
        answers = sorted(fleet.ask(asked), key=lambda one: one.device)
        thresholds = {one.device: own for one in answers if (own := float(np.sum(one.sums.get("threshold", 0))))}
        median = float(np.median(list(thresholds.values()))) if thresholds else None
        measure = replace(unmeasured(outcome), thresholds=thresholds, threshold=median)
        if not (found := [one for one in answers if one.samples and objective.metrics(one.sums)]):
            return measure
        by_device = {one.device: one.sums for one in found}
        common = set.intersection(*map(set, by_device.values())) - _NOT_SUMS
        return replace(
            measure,
            sums={name: sum((one.sums[name] for one in found[1:]), found[0].sums[name]) for name in sorted(common)},
            source="validation parts",
            by_device={device: objective.score(sums) for device, sums in by_device.items()},
            by_device_source="validation parts",
            coverage=Coverage(
                sum(one.samples for one in found), len(found), tuple(sorted(fleet.members.keys() - by_device.keys()))
            ),
            device_sums=by_device if last else {},
            validation_scores={one.device: [one.samples, objective.error_rate(one.sums), one.loss] for one in found},
            predictions=self._predictions(by_device, "validation parts"),
            withheld={} if shared else {what: f"fleet.{key}"},
        )

    def _predictions(self, sums: Mapping[str, Sums], source: str) -> dict[str, Any] | None:
        width = len(self._fleet.classes)
        series = {}
        for name, own in sums.items():
            if len(rows := own.get("rows", ())):
                numbers = [[float(f"{x:.6g}") if np.isfinite(x) else None for x in row] for row in rows]
                series[name] = {
                    "position": [row[0] for row in numbers],
                    "true": [row[1 : 1 + width] for row in numbers],
                    "predicted": [row[1 + width :] for row in numbers],
                }
        return {"source": source, "outputs": self._fleet.classes, "series": series} if series else None


def unmeasured(outcome: Outcome) -> Measure:
    return Measure(personal=outcome.assigned is not None)
