"""Numbers in their own units, learnt on a common scale by squared error."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgefl.job import Job
from edgefl.objectives.base import Batch, Known, Metrics, Objective
from edgefl.objectives.measure import Measure, shown
from edgefl.support.plaintext import listed
from edgefl_broker.errors import EdgeflError
from edgefl_device.objectives import Sums

if TYPE_CHECKING:
    from torch import Tensor

_LEAST_GAIN = 0.01


@dataclass(frozen=True)
class Regression(Objective):
    """The module gives each target's distance from the trivial prediction, in deviations of that distance."""

    kind: ClassVar[str] = "regression"
    loss_name: ClassVar[str] = "regression"
    outputs_are, headline = "numbers", "rmse"
    trivial_is: ClassVar[str] = "always answering the mean"

    def agree(self, named: Iterable[Sequence[str]]) -> tuple[str, ...]:
        names = Counter(tuple(each) for each in named if each)
        if not names:
            raise EdgeflError("No device has anything to predict. Name the column in data.target.")
        return names.most_common(1)[0][0]

    def named_by(self, job: Job) -> tuple[str, ...] | None:
        return job.reader().targets if job.data.target or job.data.time_left else None

    def constants(self, outputs: int, known: Known) -> dict[str, ArrayLike]:
        mean, deviation = (np.zeros(outputs), np.ones(outputs)) if known.target_scale is None else known.target_scale
        return {"<target mean>": mean, "<target deviation>": deviation}

    def example_targets(self, batch: int, outputs: int) -> "Tensor":
        import torch

        targets = torch.randn(batch, outputs)
        targets[0, 0] = torch.nan
        return targets

    def trivial(self, batch: Batch) -> "Tensor":
        return batch.constants["<target mean>"]

    def scores(self, outputs: "Tensor", batch: Batch) -> "Tensor":
        return outputs * batch.constants["<target deviation>"] + self.trivial(batch)

    def loss(self, outputs: "Tensor", batch: Batch) -> "Tensor":
        """A missing target is taken to be what the model gave, and passes no gradient."""
        missing, fixed = batch.targets.isnan(), outputs.detach()
        targets = fixed.where(missing, self._scaled(batch.targets, batch))
        if self.own_loss:
            return self.own_loss(fixed.where(missing, outputs), targets)
        return (outputs - targets).square().mean(1)

    def tallies(self, scores: "Tensor", batch: Batch) -> "Tensor":
        """After the loss, each for every output: whether it is known, and the model's and the trivial errors."""
        import torch

        missing = batch.targets.isnan()
        errors = [(guess - batch.targets).masked_fill(missing, 0) for guess in (scores, self.trivial(batch))]
        sizes = [size for error in errors for size in (error.square(), error.abs())]
        return torch.cat([self.loss(self._scaled(scores, batch), batch)[:, None], (~missing).float(), *sizes], 1)

    def metrics(self, sums: Sums) -> Metrics:
        errors = _errors(_by_output(sums).sum(axis=1))
        return errors and errors | {"loss": float(sums["totals"][0] / sums["samples"])}

    def summary(self, measure: Measure) -> dict[str, Any]:
        summary = super().summary(measure)
        if measure.sums and summary["metrics"]:
            each = zip(measure.outputs, map(_errors, _by_output(measure.sums).T), strict=False)
            summary["by_output"] = {name: errors for name, errors in each if errors}
            useless = [name for name, own in summary["by_output"].items() if _is_useless(own, _LEAST_GAIN)]
            if useless and not self.caveats(summary["metrics"]):
                summary["caveats"].append(f"For {listed(useless)}, the model is hardly better than {self.trivial_is}.")
        return summary

    def caveats(self, metrics: Metrics) -> list[str]:
        return [f"The model is no better than {self.trivial_is}."] if metrics and _is_useless(metrics) else []

    @classmethod
    def phrase(cls, metrics: Metrics) -> str:
        return f"RMSE {shown('rmse', metrics['rmse'])}"

    @classmethod
    def sentence(cls, metrics: Metrics) -> str:
        mae, trivial_rmse, trivial_mae = (shown(name, metrics[name]) for name in ("mae", "trivial_rmse", "trivial_mae"))
        return f"MAE {mae}; {cls.trivial_is} gives RMSE {trivial_rmse} and MAE {trivial_mae}."

    def _scaled(self, numbers: "Tensor", batch: Batch) -> "Tensor":
        return (numbers - self.trivial(batch)) / batch.constants["<target deviation>"]


def _is_useless(errors: Metrics, margin: float = 0) -> bool:
    return errors["rmse"] >= (1 - margin) * errors["trivial_rmse"]


def _by_output(sums: Sums) -> NDArray[np.float64]:
    return sums["totals"][1:].reshape(5, -1)


def _errors(totals: NDArray[np.float64]) -> Metrics:
    if not totals[0]:
        return {}
    squared, absolute, trivial_squared, trivial_absolute = (totals[1:] / totals[0]).tolist()
    return {
        "rmse": squared**0.5,
        "mae": absolute,
        "trivial_rmse": trivial_squared**0.5,
        "trivial_mae": trivial_absolute,
    }
