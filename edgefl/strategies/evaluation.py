"""Asking devices how good their models are, in as much detail as the job shares."""

from edgefl.strategies import Evaluate, Evaluation, Fleet, Outcome

MOST_DRAWN = 24  # devices whose predictions are kept for the report


def withheld(fleet: Fleet) -> dict[str, str]:
    """What stays on the devices, and the key that would share it."""
    what, key = ("classes", "share_histograms") if fleet.objective.labelled else ("predictions", "share_predictions")
    return {} if getattr(fleet.job.fleet, key) or fleet.simulated else {what: f"fleet.{key}"}


def evaluations(outcome: Outcome, fleet: Fleet, devices: list[str], *, last: bool) -> list[Evaluation]:
    labelled, shared, users = fleet.objective.labelled, not withheld(fleet), outcome.users(devices)
    drawn = set(users if labelled else list(users)[:: -(-len(users) // MOST_DRAWN) or 1] if last else ())
    tasks = {
        (index, predictions): Evaluate(
            model,
            personal=outcome.own_weights,
            prototypes=outcome.prototypes,
            by_class=shared and labelled,
            predictions=shared and predictions,
        )
        for index, model in enumerate(outcome.models)
        for predictions in (False, True)
    }
    asked = {device: tasks[index, device in drawn] for device, index in users.items()}
    return sorted(fleet.ask(asked), key=lambda one: one.device)
