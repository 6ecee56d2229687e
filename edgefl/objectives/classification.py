"""A score for each class, trained by cross-entropy and judged by accuracy."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from edgefl.objectives.base import Measure, Objective
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.limits import MAX_CLASSES
from edgefl_device.data import agree_classes
from edgefl_device.objectives import Sums

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Classification(Objective):
    loss_name, outputs_are, labelled = "cross_entropy", "class scores", True

    classes: tuple[str, ...] | None = None  # the job's own list

    def agree(self, named: Iterable[Sequence[str]]) -> tuple[str, ...]:
        classes = self.classes or agree_classes(name for names in named for name in names)
        if not 2 <= len(classes) <= MAX_CLASSES:
            raise EdgeflError(
                f"The fleet has {len(classes):,} classes ({', '.join(classes[:5])}), and a model needs 2 to "
                f"{MAX_CLASSES:,}. Check data.label, raise fleet.min_devices, or list them all in data.classes."
            )
        return classes

    def describe(self, outputs: Sequence[str]) -> dict[str, Any]:
        return {"classes": outputs}

    def example_targets(self, batch: int, outputs: int) -> "Tensor":
        import torch

        return torch.eye(outputs)[torch.arange(batch) % outputs]

    def loss(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        import torch

        return torch.nn.functional.cross_entropy(outputs, targets.argmax(1), reduction="none")

    def traced_loss(self, outputs: "Tensor", targets: "Tensor", scale: "Tensor") -> tuple["Tensor", "Tensor"]:
        """Autograd's derivative is twice as long as need be, so it gets a linear surrogate with that slope."""
        log_shares = outputs.detach().log_softmax(1)
        return -(log_shares * targets).sum(), (outputs * ((log_shares.exp() - targets) * scale)).sum()

    def score(self, sums: Sums) -> float:
        return float(sums["correct"].sum() / sums["seen"].sum())

    def estimate_by_device(self, measure: Measure, census: Mapping[str, Mapping[str, Any]]) -> Measure:
        """What each device can expect, where devices differ only in their labels."""
        counts = {device: said["label_counts"] for device, said in census.items() if said["label_counts"]}
        if not counts:
            return measure
        recall = np.array(_recall(measure), dtype=float)
        tested = ~np.isnan(recall)
        weights = {device: np.asarray(own)[tested] for device, own in counts.items()}
        by_device = {device: float(own @ recall[tested] / own.sum()) for device, own in weights.items() if own.sum()}
        return replace(measure, by_device=by_device, by_device_source="test set, weighted by the device's labels")

    def figures(self, measure: Measure) -> dict[str, Any]:
        worst = min(measure.by_device.values(), default=None)
        return self._headline(measure) | {"class_accuracy": _recall(measure), "worst_accuracy": worst}

    def summary(self, measure: Measure) -> dict[str, Any]:
        return self._headline(measure) | {
            "accuracy_source": measure.source,
            "device_accuracy": measure.by_device,
            "device_accuracy_source": measure.by_device_source,
        }

    def in_words(self, measure: Measure) -> str:
        return f"{'personal ' * measure.personal}accuracy {self.score(measure.sums):.1%}" if measure.sums else ""

    def _headline(self, measure: Measure) -> dict[str, Any]:
        accuracy = self.score(measure.sums) if measure.sums else None
        return {"accuracy": accuracy, "accuracy_kind": "personal" if measure.personal else "global"}


def _recall(measure: Measure) -> list[float | None] | None:
    if not measure.sums or len(measure.sums["seen"]) == 1:
        return None
    pairs = zip(measure.sums["correct"], measure.sums["seen"], strict=True)
    return [float(right / count) if count else None for right, count in pairs]
