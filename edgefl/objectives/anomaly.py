"""How unusual a sample is: an error or a distance, over the device's own threshold. Above 1 is an alarm."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike
from typing_extensions import Self

from edgefl.job import Job
from edgefl.objectives.base import Batch, Known, Metrics, Objective
from edgefl.objectives.measure import Measure, shown
from edgefl_device.data.targets import ANOMALY
from edgefl_device.objectives import Sums

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Anomaly(Objective):
    kind = loss_name = "anomaly"
    outputs_are, headline = "rebuilt values", "loss"

    quantile: float = 0.99
    margin: float = 1.5
    spectrogram: tuple[int, ...] = ()  # if it is this that the module rebuilds; it then gives the original too

    @classmethod
    def of(cls, job: Job, **own: Any) -> Self:
        return super().of(job, quantile=job.objective.quantile, margin=job.objective.margin)

    def agree(self, named: Iterable[Sequence[str]]) -> tuple[str, ...]:
        return ANOMALY

    def named_by(self, job: Job) -> tuple[str, ...] | None:
        return ANOMALY

    def module_shapes(self, shape: Sequence[int], outputs: int) -> list[tuple[int, ...]]:
        return [(2, *self.spectrogram)] if self.spectrogram else [tuple(shape), (math.prod(shape),)]

    def behind(self, spectrogram: tuple[int, ...]) -> Self:
        return replace(self, spectrogram=spectrogram)

    def constants(self, outputs: int, known: Known) -> dict[str, ArrayLike]:
        return {"<threshold>": [1.0], "<quantile>": [self.quantile], "<margin>": [self.margin]}

    def example_targets(self, batch: int, outputs: int) -> "Tensor":
        import torch

        return torch.tensor([0, 1, torch.nan])[torch.arange(batch) % 3, None]

    def scores(self, outputs: "Tensor", batch: Batch) -> "Tensor":
        return self.loss(outputs, batch)[:, None] / batch.constants["<threshold>"]

    def loss(self, outputs: "Tensor", batch: Batch) -> "Tensor":
        rebuilt, original = (outputs[:, 0], outputs[:, 1].detach()) if self.spectrogram else (outputs, batch.normalised)
        if self.own_loss:
            return self.own_loss(rebuilt, original)
        return (rebuilt - original).square().flatten(1).mean(1)

    def tallies(self, scores: "Tensor", batch: Batch) -> "Tensor":
        """After the loss: whether it is an alarm, labelled normal, both; labelled an anomaly, and both."""
        import torch

        alarm, normal, fault = (scores > 1).float(), (batch.targets < 0.5).float(), (batch.targets > 0.5).float()
        loss = scores * batch.constants["<threshold>"]
        return torch.cat([loss, alarm, normal, normal * alarm, fault, fault * alarm], 1)

    def metrics(self, sums: Sums) -> Metrics:
        samples, (loss, alarms, normal, false, faults, found) = int(sums["samples"]), sums["totals"].tolist()
        metrics = {"loss": loss / samples, "alarm_rate": alarms / samples}
        if normal:
            metrics |= {"false_alarms": round(false), "false_alarm_rate": false / normal}
        if faults:
            metrics |= {
                "misses": round(faults - found),
                "miss_rate": 1 - found / faults,
                "precision": found / max(found + false, 1),
                "recall": found / faults,
                "f1": 2 * found / (faults + found + false),
                "trivial_f1": 2 * faults / (2 * faults + normal),
            }
        return metrics

    def summary(self, measure: Measure) -> dict[str, Any]:
        return super().summary(measure) | {"threshold": measure.threshold, "device_thresholds": measure.thresholds}

    def caveats(self, metrics: Metrics) -> list[str]:
        if metrics and "f1" not in metrics:
            return ["No held-out sample is labelled as an anomaly, so how many would be found is unknown."]
        return []

    @classmethod
    def phrase(cls, metrics: Metrics) -> str:
        if "f1" not in metrics:
            return f"alarms {shown('alarm_rate', metrics['alarm_rate'])}"
        false = metrics.get("false_alarm_rate")
        return f"F1 {shown('f1', metrics['f1'])}" + ("" if false is None else f" with {false:.1%} false alarms")

    @classmethod
    def sentence(cls, metrics: Metrics) -> str:
        if "f1" not in metrics:
            return f"The mean error is {shown('loss', metrics['loss'])}."
        missed, trivial = shown("miss_rate", metrics["miss_rate"]), shown("f1", metrics["trivial_f1"])
        return f"It missed {missed} of the anomalies. Always raising the alarm gives F1 {trivial}."
