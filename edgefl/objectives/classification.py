"""A score for each class, trained by cross-entropy and judged by accuracy."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import Self

from edgefl.job import Job
from edgefl.job.split import FLOOR_CURE
from edgefl.objectives.base import Batch, Known, Metrics, Objective
from edgefl.objectives.measure import Measure, shown
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.limits import MAX_CLASSES
from edgefl_device.data import agree_classes
from edgefl_device.objectives import Sums

if TYPE_CHECKING:
    from torch import Tensor

_HEAVIEST_CLASS = 100.0  # or one rare sample would throw a whole step off


@dataclass(frozen=True)
class Classification(Objective):
    kind, loss_name, outputs_are = "classification", "cross_entropy", "class scores"
    headline = "accuracy"

    classes: tuple[str, ...] | None = None  # the job's own list
    balance: bool = False

    @classmethod
    def of(cls, job: Job, **own: Any) -> Self:
        return super().of(job, classes=job.data.classes, balance=job.objective.balance)

    def agree(self, named: Iterable[Sequence[str]]) -> tuple[str, ...]:
        classes = self.classes or agree_classes(name for names in named for name in names)
        if not 2 <= len(classes) <= MAX_CLASSES:
            raise EdgeflError(
                f"The fleet has {len(classes):,} classes ({', '.join(classes[:5])}), and a model needs 2 to "
                f"{MAX_CLASSES:,}. Check data.label, raise fleet.min_devices, or list them all in data.classes. "
                f"{FLOOR_CURE}"
            )
        return classes

    def named_by(self, job: Job) -> tuple[str, ...] | None:
        return self.classes

    def module_shapes(self, shape: Sequence[int], outputs: int) -> list[tuple[int, ...]]:
        return [(2,), (1,), ()] if outputs == 2 else [(outputs,)]  # one logit can tell two classes apart

    def constants(self, outputs: int, known: Known) -> dict[str, ArrayLike]:
        """Balanced, every class weighs the same in all, and a sample weighs 1 on average."""
        if not self.balance:
            return {}
        counts = np.zeros(outputs)
        if known.class_counts is not None:
            counts[: len(known.class_counts)] = known.class_counts
        weights, held = np.ones(outputs), counts > 0
        weights[held] = np.minimum(counts.sum() / (held.sum() * counts[held]), _HEAVIEST_CLASS)
        return {"<class weights>": weights}

    @property
    def has_own_loss(self) -> bool:
        return self.balance or self.loss_source is not None

    def example_targets(self, batch: int, outputs: int) -> "Tensor":
        import torch

        return torch.eye(outputs)[torch.arange(batch) % outputs]

    def loss(self, outputs: "Tensor", batch: Batch) -> "Tensor":
        import torch

        if self.own_loss:
            losses = self.own_loss.of_classes(outputs, batch.targets)
        else:
            losses = torch.nn.functional.cross_entropy(outputs, batch.targets.argmax(1), reduction="none")
        return losses * (batch.targets * batch.constants["<class weights>"]).sum(1) if self.balance else losses

    def traced_loss(self, outputs: "Tensor", batch: Batch, scale: "Tensor") -> tuple["Tensor", "Tensor"]:
        """Autograd's derivative is twice as long as need be, so it gets a linear surrogate with that slope."""
        if self.own_loss:
            return super().traced_loss(outputs, batch, scale)
        log_shares, targets = outputs.detach().log_softmax(1), batch.targets
        if self.balance:
            weights = (targets * batch.constants["<class weights>"]).sum(1, keepdim=True)
            slope = (log_shares.exp() - targets) * (weights * scale)
            return -(log_shares * targets * weights).sum(), (outputs * slope).sum()
        return -(log_shares * targets).sum(), (outputs * ((log_shares.exp() - targets) * scale)).sum()

    def metrics(self, sums: Sums) -> Metrics:
        """Beside accuracy, means over the classes that occur or are predicted."""
        metrics = {"accuracy": float(sums["correct"].sum() / sums["seen"].sum())}
        if "confusion" in sums:
            occurs = sums["confusion"].any(axis=0) | sums["confusion"].any(axis=1)
            metrics |= {name: float(each[occurs].mean()) for name, each in _by_class(sums["confusion"]).items()}
        return metrics

    def error_rate(self, sums: Sums) -> float:
        return 1 - self.score(sums)

    def estimate_by_device(self, measure: Measure, census: Mapping[str, Mapping[str, Any]]) -> Measure:
        """What each device can expect, where devices differ only in their labels."""
        counts = {device: said["label_counts"] for device, said in census.items() if said["label_counts"]}
        counts = {device: own for device, own in counts.items() if len(own) == len(recall_by_class(measure) or ())}
        if not counts:
            return measure
        recall = np.array(recall_by_class(measure), dtype=float)
        tested = ~np.isnan(recall)
        weights = {device: np.asarray(own)[tested] for device, own in counts.items()}
        by_device = {device: float(own @ recall[tested] / own.sum()) for device, own in weights.items() if own.sum()}
        return replace(measure, by_device=by_device, by_device_source="test set, weighted by the device's labels")

    def figures(self, measure: Measure) -> dict[str, Any]:
        worst = min(measure.by_device.values(), default=None)
        return super().figures(measure) | {"class_accuracy": recall_by_class(measure), "worst_accuracy": worst}

    def summary(self, measure: Measure) -> dict[str, Any]:
        summary: dict[str, Any] = {
            "device_accuracy": measure.by_device,
            "device_accuracy_source": measure.by_device_source,
        }
        confusion = (measure.sums or {}).get("confusion")
        if confusion is not None:
            each = _by_class(confusion) | {"samples": confusion.sum(axis=1)}
            by_class = {
                name: {key: numbers[index].item() for key, numbers in each.items()}
                for index, name in enumerate(measure.outputs)
                if confusion[index].any()
            }
            return super().summary(measure) | summary | {"confusion": confusion.tolist(), "by_output": by_class}
        if (sums := measure.by_class or measure.sums) and len(sums["seen"]) > 1:
            counts = zip(measure.outputs, sums["correct"].tolist(), sums["seen"].tolist(), strict=False)
            summary["by_output"] = {
                name: {"recall": right / seen, "samples": seen} for name, right, seen in counts if seen
            }
        return super().summary(measure) | summary

    @classmethod
    def phrase(cls, metrics: Metrics) -> str:
        return f"accuracy {shown('accuracy', metrics['accuracy'])}"

    @classmethod
    def sentence(cls, metrics: Metrics) -> str:
        if "f1" not in metrics:
            return ""
        precision, recall, f1 = (shown(name, metrics[name]) for name in ("precision", "recall", "f1"))
        return f"Averaged over the classes: precision {precision}, recall {recall}, F1 {f1}."


def _by_class(confusion: NDArray[Any]) -> dict[str, NDArray[Any]]:
    right, true, predicted = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    return {
        "precision": right / np.maximum(predicted, 1),
        "recall": right / np.maximum(true, 1),
        "f1": 2 * right / np.maximum(true + predicted, 1),
    }


def recall_by_class(measure: Measure, least: int = 1) -> list[float | None] | None:
    """None for a class with under `least` samples."""
    if not (sums := measure.by_class or measure.sums) or len(sums.get("seen", ())) <= 1:
        return None
    pairs = zip(sums["correct"], sums["seen"], strict=True)
    return [float(right / count) if count >= least else None for right, count in pairs]
