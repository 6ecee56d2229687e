"""Ghosh et al., 2020: "An Efficient Framework for Clustered Federated Learning"."""

from collections import Counter
from dataclasses import dataclass, replace

from pydantic import PositiveInt

from edgefl.strategies import Evaluate, Fleet, Model, Outcome, Strategy, Train
from edgefl.strategies.base import Widen
from edgefl.support.tags import stored


@stored("strategy.Choices")
@dataclass(frozen=True)
class Choices:
    models: tuple[Model, ...]
    chosen: dict[str, int]


@dataclass(frozen=True)
class Ifca(Strategy):
    """Several models. Each device trains the one with the least loss on its own data."""

    personal = True

    clusters: PositiveInt = 3

    def start(self, fleet: Fleet) -> Choices:
        return Choices(tuple(replace(fleet.new_model(k), name=f"cluster-{k}") for k in range(self.clusters)), {})

    def step(self, state: Choices, fleet: Fleet) -> Choices:
        losses = _losses(state.models, fleet.sample(), fleet)
        chosen = _fill_unused(_best(losses), state.chosen, losses, len(state.models))
        updates = fleet.run({device: Train(state.models[k]) for device, k in chosen.items()})
        changes = self.aggregate.by(lambda update: chosen[update.device], updates)
        models = tuple(model.moved_by(changes[k]) if k in changes else model for k, model in enumerate(state.models))
        return Choices(models, state.chosen | chosen)

    def widened(self, state: Choices, fleet: Fleet, widen: Widen) -> Choices:
        return replace(state, models=tuple(map(widen, state.models)))

    def outcome(self, state: Choices, fleet: Fleet) -> Outcome:
        chosen = state.chosen
        if not self.rounds_left(state, fleet):  # those who sat the last round out have an old choice, or none
            chosen = chosen | _best(_losses(state.models, sorted({*fleet.devices} - {*fleet.sample()}), fleet))
        return Outcome(state.models, assigned=chosen, details={"clusters": chosen})


def _losses(models: tuple[Model, ...], devices: list[str], fleet: Fleet) -> dict[str, list[float]]:
    """Each model's loss, on the devices that answer for all of them."""
    losses: dict[str, list[float]] = {device: [] for device in devices}
    for model in models:
        answers = fleet.ask(dict.fromkeys(losses, Evaluate(model, on_training_part=True)))
        losses = dict(sorted((answer.device, [*losses[answer.device], answer.loss]) for answer in answers))
    return losses


def _best(losses: dict[str, list[float]]) -> dict[str, int]:
    return {device: own.index(min(own)) for device, own in losses.items()}


def _fill_unused(
    chosen: dict[str, int], earlier: dict[str, int], losses: dict[str, list[float]], clusters: int
) -> dict[str, int]:
    """Give each model that nobody uses to the worst-served device, as k-means does with an empty cluster.

    The paper restarts instead. Without either, a model that loses the first round is never trained.
    """
    chosen, users = dict(chosen), Counter((earlier | chosen).values())
    for unused in sorted(set(range(clusters)) - set(users)):
        if movable := [device for device, k in chosen.items() if users[k] > 1]:
            worst = max(movable, key=lambda device: min(losses[device]))
            users[chosen[worst]] -= 1
            chosen[worst] = unused
    return chosen
