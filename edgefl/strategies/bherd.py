"""Luo et al., 2025: "BHerd: Accelerating Federated Learning by Selecting Beneficial Herd of Local Gradients"."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from pydantic import Field

from edgefl.fleet.requests import Selection
from edgefl.job import Job
from edgefl.job.table import Size
from edgefl.strategies import Fleet, Outcome, Strategy
from edgefl.strategies.fedavg import FedAvg
from edgefl.strategies.fednova import FedNova
from edgefl.strategies.scaffold import Scaffold
from edgefl_broker.protocol.capabilities import Capabilities, Capability
from edgefl_broker.protocol.replies import Remark
from edgefl_broker.protocol.tasks import Selector


@dataclass(frozen=True)
class BHerd(Strategy):
    """Each device sends only the local steps that best stand for the mean of them all."""

    needs_only_sums = True

    keep: Annotated[float, Field(ge=1e-6, le=1)] = 0.5
    selector: Literal["herding", "grab", "random"] = "herding"
    base: Literal["fedavg", "fednova", "scaffold"] = "fedavg"
    memory: Annotated[Size, Field(lt=2**42)] = 128_000_000

    def start(self, fleet: Fleet) -> Any:
        return self._base.start(fleet)

    def step(self, state: Any, fleet: Fleet) -> Any:
        state, kept = self._base.step(state, fleet), self.aggregate.state.kept
        replies = [one.reply for one in fleet.tasks.round.receipts if one.contributes and one.usable and one.reply]
        kept["updates"] = kept.get("updates", 0) + len(replies)
        kept["plain_updates"] = kept.get("plain_updates", 0) + sum(
            Remark.PLAIN_UPDATE in one.remarks for one in replies
        )
        return state

    def outcome(self, state: Any, fleet: Fleet) -> Outcome:
        counts = {key: self.aggregate.state.kept.get(key, 0) for key in ("updates", "plain_updates")}
        return replace(super().outcome(state, fleet), details=counts)

    def capabilities(self) -> Capabilities:
        return self._base.capabilities() | {Capability.HERDING}

    def weight(self, samples: int, steps: int, job: Job) -> float:
        return self._base.weight(samples, steps, job)

    @property
    def _base(self) -> Strategy:
        bases: dict[str, type[FedAvg | FedNova | Scaffold]] = {
            "fedavg": FedAvg,
            "fednova": FedNova,
            "scaffold": Scaffold,
        }
        selection = Selection(Selector[self.selector.upper()], self.keep, self.memory)
        return bases[self.base](selection, aggregate=self.aggregate)
