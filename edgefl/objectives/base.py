"""What every objective is: a model's outputs, a loss written in torch, and figures made from sums."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from numpy.typing import ArrayLike, NDArray
from typing_extensions import Self

from edgefl.job import Job
from edgefl.objectives.measure import Measure
from edgefl.objectives.own_loss import OwnLoss
from edgefl.objectives.ranking import NO_ERROR_RATE
from edgefl_device.objectives import Sums
from edgefl_device.support.traits import TRAITS

if TYPE_CHECKING:  # a coordinator answers its devices while torch loads
    from torch import Tensor

Metrics = dict[str, float]


@dataclass(frozen=True)
class Batch:
    """A program's inputs, as an objective sees them."""

    x: "Tensor"  # in the data's own units
    constants: Mapping[str, "Tensor"]  # by their slots' names
    targets: "Tensor"

    @property
    def normalised(self) -> "Tensor":
        shape = [-1] + [1] * (self.x.ndim - 2)
        return (self.x - self.constants["<mean>"].view(shape)) / self.constants["<deviation>"].view(shape)


@dataclass(frozen=True)
class Known:
    """What the fleet has told of its targets, where it has."""

    target_scale: NDArray[Any] | None = None  # [2, outputs]: mean and deviation
    class_counts: NDArray[Any] | None = None


@dataclass(frozen=True, kw_only=True)
class Objective(ABC):
    kind: ClassVar[str]  # in a job file
    loss_name: ClassVar[str]  # in a program's header
    outputs_are: ClassVar[str]  # in words
    headline: ClassVar[str]  # the metric by which devices are compared

    loss_source: str | None = None  # the user's own, as "file.py:name"
    own_scaling: bool = False

    @classmethod
    def of(cls, job: Job, **own: Any) -> Self:
        return cls(loss_source=job.objective.loss, own_scaling=job.data.normalize == "device", **own)

    @property
    def labelled(self) -> bool:
        return TRAITS[self.kind].has_classes

    # What the model gives

    @abstractmethod
    def agree(self, named: Iterable[Sequence[str]]) -> tuple[str, ...]:
        """A name for each of the program's outputs, given those that each holder of data knows."""

    @abstractmethod
    def named_by(self, job: Job) -> tuple[str, ...] | None:
        """Those names, if the job's own keys give them."""

    def over(self, columns: Sequence[str]) -> Self:
        """For samples whose channels have these names."""
        return self

    def behind(self, spectrogram: tuple[int, ...]) -> Self:
        """For a model whose front end makes a spectrogram of this shape."""
        return self

    def describe(self, outputs: Sequence[str]) -> dict[str, Any]:
        """What the outputs mean, for fleet.json and a model's metadata."""
        names = {"classes" if self.labelled else "outputs": outputs}
        return {"objective": self.kind} | names | ({"own_scaling": True} if self.own_scaling else {})

    def module_shapes(self, shape: Sequence[int], outputs: int) -> list[tuple[int, ...]]:
        """What the torch module may return for each sample. The methods below get it in the first of these."""
        return [(outputs,), ()] if outputs == 1 else [(outputs,)]

    def module_outputs(self, shape: Sequence[int], outputs: int) -> int:
        return math.prod(self.module_shapes(shape, outputs)[0])

    def constants(self, outputs: int, known: Known) -> dict[str, ArrayLike]:
        """Its own slots of the program, each a vector, by name."""
        return {}

    # What the compiler traces

    @property
    def has_own_loss(self) -> bool:
        return self.loss_source is not None

    @cached_property
    def own_loss(self) -> OwnLoss | None:
        return None if self.loss_source is None else OwnLoss(self.loss_source)

    @abstractmethod
    def example_targets(self, batch: int, outputs: int) -> "Tensor": ...

    def scores(self, outputs: "Tensor", batch: Batch) -> "Tensor":
        """What model.onnx gives, from what the module gives."""
        return outputs

    @abstractmethod
    def loss(self, outputs: "Tensor", batch: Batch) -> "Tensor":
        """Each sample's. The compiled program is checked against this."""

    def traced_loss(self, outputs: "Tensor", batch: Batch, scale: "Tensor") -> tuple["Tensor", "Tensor"]:
        """The summed loss, and any function of the outputs with `scale` times its slope."""
        loss = self.loss(outputs, batch).sum()
        return loss.detach(), (loss * scale).sum()

    def tallies(self, scores: "Tensor", batch: Batch) -> "Tensor | None":
        """A row for each sample, its loss first, whose sums are the metrics graph's. None if devices need no graph."""
        return None

    # What the sums come to

    @abstractmethod
    def metrics(self, sums: Sums) -> Metrics:
        """By name; those that these sums cannot give are left out."""

    def score(self, sums: Sums) -> float:
        return self.metrics(sums).get(self.headline, math.nan)

    def error_rate(self, sums: Sums) -> float:
        """For ranking models; without one, the loss ranks them."""
        return NO_ERROR_RATE

    def estimate_by_device(self, measure: Measure, census: Mapping[str, Mapping[str, Any]]) -> Measure:
        """With each device's likely score, where a test set's sums and what the devices said allow that."""
        return measure

    def figures(self, measure: Measure) -> dict[str, Any]:
        """For a line of metrics.jsonl."""
        metrics = self._finite_metrics(measure.sums)
        return {
            "accuracy": metrics.get("accuracy"),
            "accuracy_kind": "personal" if measure.personal else "global",
            "metrics": metrics,
            "measured_on": measure.coverage.devices,
        }

    def summary(self, measure: Measure) -> dict[str, Any]:
        """For summary.json."""
        figures = Objective.figures(self, measure)
        return figures | {
            "objective": self.kind,
            "headline": "f1" if self.headline == "loss" and "f1" in figures["metrics"] else self.headline,
            "metrics_source": measure.source,
            "accuracy_source": measure.source if self.labelled else None,
            "device_metrics": {device: self._finite_metrics(sums) for device, sums in measure.device_sums.items()},
            "coverage": asdict(measure.coverage),
            "withheld": measure.withheld,
            "caveats": [*measure.coverage.caveats(), *measure.advice, *self.caveats(figures["metrics"])],
        }

    def caveats(self, metrics: Metrics) -> list[str]:
        """What a reader of these metrics might overlook."""
        return []

    def in_words(self, measure: Measure) -> str:
        """For a round's line in the terminal; empty if nothing was measured."""
        if not (metrics := self._finite_metrics(measure.sums)):
            return ""
        devices = measure.coverage.in_words()
        return f"{'personal ' * measure.personal}{self.phrase(metrics)}{devices and ' on '}{devices}"

    @classmethod
    @abstractmethod
    def phrase(cls, metrics: Metrics) -> str:
        """The metrics that matter most, in a few words."""

    @classmethod
    @abstractmethod
    def sentence(cls, metrics: Metrics) -> str:
        """The rest, for the end of a run; or nothing."""

    def _finite_metrics(self, sums: Sums | None) -> Metrics:
        metrics = self.metrics(sums) if sums else {}
        return metrics if all(map(math.isfinite, metrics.values())) else {}
