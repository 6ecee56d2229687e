"""What every objective is: a model's outputs, a loss written in torch, and figures made from sums."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from edgefl_device.objectives import Sums

if TYPE_CHECKING:  # a coordinator answers its devices while torch loads
    from torch import Tensor


@dataclass(frozen=True)
class Measure:
    """How good a model is, and what that was measured on."""

    sums: Sums | None = None
    source: str | None = None
    personal: bool = False
    by_device: dict[str, float] = field(default_factory=dict)
    by_device_source: str | None = None


class Objective(ABC):
    loss_name: ClassVar[str]  # in a program's header
    outputs_are: ClassVar[str]  # in words
    labelled: ClassVar[bool]

    @abstractmethod
    def agree(self, named: Iterable[Sequence[str]]) -> tuple[str, ...]:
        """A name for each of the model's outputs, given those that each holder of data knows."""

    @abstractmethod
    def describe(self, outputs: Sequence[str]) -> dict[str, Any]:
        """What the outputs mean, for fleet.json and a model's metadata."""

    @abstractmethod
    def example_targets(self, batch: int, outputs: int) -> "Tensor": ...

    @abstractmethod
    def loss(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        """Each sample's. The compiled program is checked against this."""

    def traced_loss(self, outputs: "Tensor", targets: "Tensor", scale: "Tensor") -> tuple["Tensor", "Tensor"]:
        """The summed loss, and any function of the outputs with `scale` times its slope."""
        loss = self.loss(outputs, targets).sum()
        return loss.detach(), (loss * scale).sum()

    @abstractmethod
    def score(self, sums: Sums) -> float:
        """The one figure by which devices are compared."""

    def estimate_by_device(self, measure: Measure, census: Mapping[str, Mapping[str, Any]]) -> Measure:
        """With each device's likely score, where a test set's sums and what the devices said allow that."""
        return measure

    @abstractmethod
    def figures(self, measure: Measure) -> dict[str, Any]:
        """For a line of metrics.jsonl."""

    @abstractmethod
    def summary(self, measure: Measure) -> dict[str, Any]:
        """For summary.json."""

    @abstractmethod
    def in_words(self, measure: Measure) -> str:
        """For the terminal; empty if nothing was measured."""
