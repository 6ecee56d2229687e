"""Asking devices how good their models are, in as much detail as the job shares."""

import numpy as np

from edgefl.fleet.requests import CountByClass
from edgefl.strategies import Evaluate, Evaluation, Fleet, Outcome
from edgefl_device.objectives import Sums

MOST_DRAWN = 24  # devices whose predictions are kept for the report


def withheld(fleet: Fleet) -> dict[str, str]:
    """What stays on the devices, and the key that would share it, or that keeps it there."""
    what, key = ("classes", "share_histograms") if fleet.objective.labelled else ("predictions", "share_predictions")
    if getattr(fleet.job.fleet, key) or fleet.simulated:
        return {}
    return {what: f"fleet.{key}" if fleet.job.privacy.epsilon is None else "privacy.epsilon"}


def evaluations(
    outcome: Outcome, fleet: Fleet, devices: list[str], *, last: bool, on_training_part: bool = False
) -> list[Evaluation]:
    """Unmasked sums of features have told each device's counts by class already."""
    labelled, shared, users = fleet.objective.labelled, not withheld(fleet), outcome.users(devices)
    told = fleet.job.solves and fleet.job.privacy.epsilon is None and not fleet.tasks.masks(fleet.members)
    drawn = set(users if labelled else list(users)[:: -(-len(users) // MOST_DRAWN) or 1] if last else ())
    tasks = {
        (index, predictions): Evaluate(
            model,
            personal=outcome.own_weights,
            prototypes=outcome.prototypes,
            on_training_part=on_training_part,
            by_class=(shared or told) and labelled,
            predictions=shared and predictions,
        )
        for index, model in enumerate(outcome.models)
        for predictions in (False, True)
    }
    asked = {device: tasks[index, device in drawn] for device, index in users.items()}
    return sorted(fleet.ask(asked), key=lambda one: one.device)


def by_class(outcome: Outcome, fleet: Fleet, devices: list[str]) -> Sums:
    """The fleet's validation samples and right answers in each class, if masks can hide whose they are."""
    if not fleet.tasks.masks(devices) or fleet.job.privacy.epsilon is not None:
        return {}
    tasks = [
        CountByClass(model.validated, personal=outcome.own_weights, prototypes=outcome.prototypes)
        for model in outcome.models
    ]
    found = fleet.tasks.aside({device: tasks[index] for device, index in outcome.users(devices).items()})[0]
    return {key: np.sum([getattr(one, key) for one in found], axis=0) for key in ("seen", "correct")} if found else {}
