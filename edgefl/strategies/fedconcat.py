"""Diao et al., 2024: "Exploiting Label Skews in Federated Learning with Model Concatenation"."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from typing_extensions import Self

from edgefl.fleet.round import TooFewRepliesError
from edgefl.strategies import Change, Fleet, Model, Outcome, Strategy, Train, Update, clustering
from edgefl.strategies.base import Widen
from edgefl.strategies.closed_form import check_width, head_slots
from edgefl.support.tags import stored
from edgefl_broker.protocol.capabilities import Capability
from edgefl_device.engines import choose_engine

_PROBES, _PROBES_AT_ONCE = 10_000, 500


@stored("strategy.Clusters")
@dataclass(frozen=True)
class Clusters:
    start: Model
    models: tuple[Model, ...] = ()
    centres: NDArray[np.float64] | None = None
    member_of: dict[str, int] | None = None
    encoder_rounds: int = 0
    joined: Model | None = None  # the frozen encoders under one head
    head_rounds: int = 0


@dataclass(frozen=True)
class FedConcat(Strategy):
    """FedAvg within clusters of like devices; then one head, trained by all on the encoders' joined features."""

    needs, needs_labels = frozenset({Capability.CACHED_FEATURES}), True

    clusters: PositiveInt | Literal["elbow"] = 5
    balance: bool = True
    infer_labels: bool = False  # FedConcat-ID
    head_rounds: NonNegativeInt = 100
    head_steps: PositiveInt = 3
    head_start: Literal["clusters", "random"] = "clusters"
    head_learning_rate: PositiveFloat | None = None

    def start(self, fleet: Fleet) -> Clusters:
        model = fleet.new_model()
        head_slots(model, "FedConcat")
        if fleet.job.strategy.head == "closed-form":
            most = clustering.MOST_CLUSTERS if self.clusters == "elbow" else self.clusters
            check_width(min(most, fleet.size) * model.program.feature_width, "the clusters' encoders together give")
        return Clusters(model)

    def step(self, state: Clusters, fleet: Fleet) -> Clusters:
        if state.joined and state.encoder_rounds >= fleet.job.rounds:
            return replace(state, joined=self._train_head(state.joined, fleet), head_rounds=state.head_rounds + 1)
        if state.models:
            state = self._train_encoders(self._place_newcomers(state, fleet), fleet)
        elif self.infer_labels:
            state = self._cluster_by_models(state, fleet)
        else:
            state = self._train_encoders(self._cluster(state, _label_shares(fleet, fleet.devices), fleet), fleet)
        done = state.encoder_rounds + 1
        joined = self._join(state, fleet) if done >= fleet.job.rounds else None
        return replace(state, encoder_rounds=done, joined=joined, head_rounds=0)

    def rounds_left(self, state: Clusters, fleet: Fleet) -> int:
        head_rounds = 0 if fleet.job.strategy.head == "closed-form" else self.head_rounds
        if state.joined and state.encoder_rounds >= fleet.job.rounds:
            return head_rounds - state.head_rounds
        return max(fleet.job.rounds - state.encoder_rounds, 1) + head_rounds

    def widened(self, state: Clusters, fleet: Fleet, widen: Widen) -> Clusters:
        """The encoders go on, and are joined again under a new head."""
        if (centres := state.centres) is not None:
            centres = np.pad(centres, ((0, 0), (0, len(fleet.classes) - centres.shape[1])))
        models = tuple(map(widen, state.models))
        return replace(state, start=widen(state.start), models=models, centres=centres, joined=None, head_rounds=0)

    def hurried(self, rounds: int) -> Self:
        return replace(self, head_rounds=rounds if self.head_rounds else 0)

    def outcome(self, state: Clusters, fleet: Fleet) -> Outcome:
        details = {"clusters": state.member_of}
        if state.joined is None or (not state.head_rounds and self.rounds_left(state, fleet)):
            return Outcome(state.models or (state.start,), phase="encoders", details=details)
        phase = "head" if state.head_rounds else "encoders"
        return Outcome((state.joined,), module=lambda: _module(state, fleet), phase=phase, details=details)

    def _cluster(self, state: Clusters, shares: dict[str, NDArray[np.float64]], fleet: Fleet) -> Clusters:
        if not shares:
            raise TooFewRepliesError("no device reported its labels")
        rows = np.array(list(shares.values()))
        labels, centres = clustering.cluster(rows, self.clusters, balance=self.balance, seed=fleet.job.seed)
        models = tuple(replace(state.start, name=f"cluster-{k}") for k in range(len(centres)))
        return replace(state, models=models, centres=centres, member_of=dict(zip(shares, labels.tolist(), strict=True)))

    def _cluster_by_models(self, state: Clusters, fleet: Fleet) -> Clusters:
        """FedConcat-ID's first round. It must hold every update until it knows their clusters."""
        updates = sorted(fleet.run(dict.fromkeys(fleet.devices, Train(state.start))), key=lambda update: update.device)
        return self._fold(self._cluster(state, _inferred_shares(state.start, updates, fleet), fleet), updates)

    def _place_newcomers(self, state: Clusters, fleet: Fleet) -> Clusters:
        assert state.member_of is not None
        assert state.centres is not None
        if not (new := [device for device in fleet.devices if device not in state.member_of]):
            return state
        if self.infer_labels:
            shares = _inferred_shares(state.start, list(fleet.ask(dict.fromkeys(new, Train(state.start)))), fleet)
        else:
            shares = _label_shares(fleet, new)
        placed = {device: clustering.nearest(own, state.centres) for device, own in shares.items()}
        return replace(state, member_of=state.member_of | placed)

    def _train_encoders(self, state: Clusters, fleet: Fleet) -> Clusters:
        member_of, tasks = state.member_of or {}, [Train(model) for model in state.models]
        return self._fold(state, fleet.run({d: tasks[member_of[d]] for d in fleet.sample() if d in member_of}))

    def _fold(self, state: Clusters, updates: Iterable[Update]) -> Clusters:
        member_of = state.member_of or {}
        changes = self.aggregate.by(lambda update: member_of[update.device], updates)
        models = (model.moved_by(changes[k]) if k in changes else model for k, model in enumerate(state.models))
        return replace(state, models=tuple(models))

    def _join(self, state: Clusters, fleet: Fleet) -> Model:
        joined = fleet.models.head_model("joined", _module(state, fleet))
        if self.head_start == "clusters":
            return joined
        bound = joined.program.feature_width**-0.5
        return joined.with_weights(fleet.random("head").uniform(-bound, bound, joined.weights.size))

    def _train_head(self, joined: Model, fleet: Fleet) -> Model:
        rate = self.head_learning_rate or fleet.job.training.learning_rate  # undecayed: the head starts afresh
        task = Train(joined, steps=self.head_steps, learning_rate=rate)
        updates = fleet.run(dict.fromkeys(fleet.sample(), task))
        return joined.moved_by(self.aggregate(replace(update, samples=1) for update in updates))


def _module(state: Clusters, fleet: Fleet) -> Any:
    from edgefl.strategies.concatenation import concatenated

    return concatenated(state.models, head_slots(state.start, "FedConcat")[0].name.rpartition(".")[0], fleet)


def _label_shares(fleet: Fleet, devices: list[str]) -> dict[str, NDArray[np.float64]]:
    return {device: counts / counts.sum() for device, counts in fleet.label_counts(devices).items()}


def _inferred_shares(start: Model, updates: list[Update], fleet: Fleet) -> dict[str, NDArray[np.float64]]:
    """Each device's model's mean softmax over uniform noise, which leans toward the classes it was trained on."""
    schema, engine = fleet.schema, choose_engine(start.program).engine
    mean, reach = (
        part.reshape(-1, *[1] * (len(schema.shape) - 1)) for part in (schema.mean, 3**0.5 * schema.deviation)
    )
    low, high = (0.0, 255.0) if schema.pixels else (mean - reach, mean + reach)
    shares = {update.device: np.zeros(len(fleet.classes)) for update in updates}
    random = fleet.random("probes")
    for _ in range(_PROBES // _PROBES_AT_ONCE):
        noise = random.uniform(low, high, (_PROBES_AT_ONCE, *schema.shape)).astype(np.float32)
        for update in updates:
            scores, _ = engine.forward(start.moved_by(Change(update.weights, update.buffers)).values, noise)
            odds = np.exp(scores - scores.max(axis=1, keepdims=True), dtype=np.float64)
            shares[update.device] += (odds / odds.sum(axis=1, keepdims=True)).sum(axis=0) / _PROBES
    return shares
