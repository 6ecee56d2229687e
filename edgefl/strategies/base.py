"""What every strategy is: a way to make state, and a way to advance it by a round."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Protocol, runtime_checkable

from typing_extensions import Self

from edgefl.fleet.fleet import Fleet
from edgefl.fleet.model import Model
from edgefl.fleet.results import Evaluation
from edgefl.job import Job
from edgefl.strategies.aggregation import Aggregator, weighted_mean
from edgefl.strategies.shared_set import SharedSet
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.capabilities import NOTHING, Capabilities
from edgefl_broker.protocol.training import TrainingConfig
from edgefl_device.support.payloads import Floats


@dataclass(frozen=True, eq=False)
class Outcome:
    """What a state amounts to: the models to evaluate and, after the last round, to write out.

    One model without `assigned` is the global model. Several without it are not a result yet; the coordinator's
    test set scores them by the sum of their scores.
    """

    models: tuple[Model, ...]
    _: KW_ONLY
    assigned: Mapping[str, int] | None = None  # which of the models each device uses
    own_weights: bool = False  # the models are only where devices started; each has weights of its own
    prototypes: Floats | None = None  # predict by the nearest of these
    module: Callable[[], Any] | None = None  # makes the torch module, where it is not the job's
    evaluations: Sequence[Evaluation] | None = None  # if the strategy has asked the devices already
    phase: str = ""
    details: Mapping[str, Any] = field(default_factory=dict)  # for summary.json

    @property
    def single(self) -> Model | None:
        return self.models[0] if len(self.models) == 1 and self.assigned is None else None

    def users(self, devices: list[str]) -> dict[str, int]:
        """Which model each of those devices uses, as far as it has one."""
        if self.assigned is None:
            return dict.fromkeys(devices, 0)
        return {device: self.assigned[device] for device in devices if device in self.assigned}


@dataclass(frozen=True)
class Strategy:
    """A frozen dataclass whose fields are its keys under [strategy].

    State is models, arrays, plain values, and lists, tuples, dicts and dataclasses of those. It is never changed in
    place. The defaults here suit a state that is one model, or has one as `state.model`.
    """

    personal: ClassVar[bool] = False  # devices end with different models, scored on their own validation parts
    needs: ClassVar[Capabilities] = NOTHING  # beyond plain training
    needs_labels: ClassVar[bool] = False
    needs_only_sums: ClassVar[bool] = False  # it only averages a round's updates, so secure aggregation can hide them
    iterative: ClassVar[bool] = True  # more rounds on the same data can do better; if not, `step` follows fleet.schema
    start_figure: ClassVar[str] = ""  # if `start` trains, the name under which summary.json gives that model's score

    _: KW_ONLY
    aggregate: Aggregator = weighted_mean

    def start(self, fleet: Fleet) -> Any:
        return fleet.new_model()

    def step(self, state: Any, fleet: Fleet) -> Any:
        raise EdgeflError(f"The strategy {type(self).__name__} must define step(self, state, fleet).")

    def outcome(self, state: Any, fleet: Fleet) -> Outcome:
        return Outcome((state if isinstance(state, Model) else state.model,))

    def commit(self, state: Any, fleet: Fleet) -> None:
        """The state is in a checkpoint now, so files that only earlier ones needed can go."""

    def rounds_left(self, state: Any, fleet: Fleet) -> int:
        """Asked between rounds."""
        return fleet.job.rounds - fleet.round

    def settle(self, state: Any, fleet: Fleet) -> Any:
        """Bring a job without `rounds` to an end. Called after each round, once it has stopped improving."""
        return state

    def due(self, state: Any, fleet: Fleet) -> bool:
        """Whether the devices' new data is worth a round yet. Asked while a job without an end waits."""
        return True

    def capabilities(self) -> Capabilities:
        """What every device must be able to do."""
        return self.needs

    def training_config(self, job: Job) -> TrainingConfig:
        """How its devices train, for what must know that before the run."""
        return job.config()

    def weight(self, samples: int, steps: int, job: Job) -> float:
        """How much an update counts in the mean. Secure aggregation applies it before it sums."""
        return samples

    def shared_set(self) -> SharedSet | None:
        """Where the samples come from that it needs on the coordinator, as `fleet.shared`."""
        return None

    def hurried(self, rounds: int) -> Self:
        """For profiling: giving the same tasks, but with at most that many rounds of any phase of its own."""
        return self


Widen = Callable[[Model], Model]


@runtime_checkable
class Forgetting(Protocol):
    """A strategy that can take what a device has taught it out again."""

    def without(self, state: Any, device: str, fleet: Fleet) -> Any: ...


@runtime_checkable
class Growing(Protocol):
    """A strategy that cannot just start again from its one model when classes are added."""

    def widened(self, state: Any, fleet: Fleet, widen: Widen) -> Any:
        """The state for the fleet's longer list of classes. `widen` gives a model the further outputs."""
