"""How good a round's outcome is: on the coordinator's test set, or on the devices' validation parts."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from edgefl.coordinator.plan import Plan
from edgefl.objectives import Measure
from edgefl.strategies import Evaluate, Fleet, Outcome
from edgefl_device.inference import Runtime
from edgefl_device.objectives import metrics_of


class Evaluator:
    def __init__(self, plan: Plan, fleet: Fleet) -> None:
        self._plan, self._fleet = plan, fleet
        self._test = None if plan.test is None else fleet.schema.fitted(plan.test, "The test set")
        self._runtime = Runtime(threads=min(os.cpu_count() or 1, 4))

    def measure(self, outcome: Outcome, census: dict[str, Any], *, last: bool) -> Measure:
        """With a test set, the devices are asked only after the last round, since asking sends them the model."""
        can_ask = self._plan.validation > 0 and (outcome.single is not None or outcome.assigned is not None)
        if self._test is None or outcome.assigned is not None:
            return self._on_devices(outcome) if can_ask else unmeasured(outcome)
        measure = self._on_test_set(outcome)
        if last and can_ask:
            asked = self._on_devices(outcome)
            return replace(measure, by_device=asked.by_device, by_device_source=asked.by_device_source)
        return self._fleet.objective.estimate_by_device(measure, census) if last else measure

    def _on_test_set(self, outcome: Outcome) -> Measure:
        assert self._test is not None
        each = [self._runtime.outputs(model.program, model.values, self._test, "test") for model in outcome.models]
        summed = (
            (parts[0][0], np.sum([part[1] for part in parts], axis=0), parts[0][2]) for parts in zip(*each, strict=True)
        )
        program = outcome.models[0].program
        return Measure(metrics_of(program).sums(summed, program, None)[0], "test set")

    def _on_devices(self, outcome: Outcome) -> Measure:
        fleet = self._fleet
        detailed = fleet.job.fleet.share_histograms or self._plan.layout is not None
        tasks = [
            Evaluate(model, personal=outcome.own_weights, prototypes=outcome.prototypes, by_class=detailed)
            for model in outcome.models
        ]
        answers = fleet.ask({device: tasks[k] for device, k in outcome.users(fleet.devices).items()})
        found = sorted((one for one in answers if one.samples), key=lambda one: one.device)
        if not found:
            return unmeasured(outcome)
        sums = {name: np.sum([one.sums[name] for one in found], axis=0) for name in found[0].sums}
        by_device = {one.device: fleet.objective.score(one.sums) for one in found}
        return Measure(sums, "validation parts", outcome.assigned is not None, by_device, "validation parts")


def unmeasured(outcome: Outcome) -> Measure:
    return Measure(personal=outcome.assigned is not None)
