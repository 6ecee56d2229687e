"""What a sample should give."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.names import listed, name_key, quoted, suggestion

if TYPE_CHECKING:
    from edgefl_device.data.samples import Samples

ANOMALY = ("anomaly",)  # the name of an anomaly detector's one output


class Target(Protocol):
    @property
    def horizon(self) -> int:
        """How many rows past a sample's own it draws on."""

    def of(self, samples: "Samples", positions: NDArray[np.intp] | slice) -> NDArray[np.float32]:
        """A row for each of those samples, as a program's `targets` input takes it."""


@dataclass(frozen=True)
class Label:
    """Its class, one-hot."""

    horizon: int = 0

    def of(self, samples: "Samples", positions: NDArray[np.intp] | slice) -> NDArray[np.float32]:
        return one_hot(samples.labels[positions], len(samples.classes))


@dataclass(frozen=True)
class Answer:
    """The numbers that stand at its last row."""

    horizon: int = 0

    def of(self, samples: "Samples", positions: NDArray[np.intp] | slice) -> NDArray[np.float32]:
        assert samples.answers is not None
        return samples.answers[samples.last_rows(positions)]


@dataclass(frozen=True)
class Future:
    """The numbers of the rows that follow it in its log, step by step."""

    horizon: int

    def of(self, samples: "Samples", positions: NDArray[np.intp] | slice) -> NDArray[np.float32]:
        assert samples.answers is not None and samples.ahead is not None
        last, steps = samples.last_rows(positions)[:, None], np.arange(1, self.horizon + 1)
        future = samples.answers.take(last + steps, axis=0, mode="clip")
        future[steps > samples.ahead[last]] = np.nan
        return future.reshape(len(last), self.horizon * samples.answers.shape[1])


def channel_names(columns: Sequence[str], count: int) -> tuple[str, ...]:
    return tuple(columns) or tuple(f"channel {number}" for number in range(count))


def forecast_names(targets: Sequence[str], horizon: int) -> tuple[str, ...]:
    return tuple(f"{name}+{step}" for step in range(1, horizon + 1) for name in targets)


def forecast_channels(outputs: Sequence[str], columns: Sequence[str], channels: int) -> list[int]:
    """For each output of a forecast, the channel whose future it is."""
    return positions_of([name.rpartition("+")[0] for name in outputs], channel_names(columns, channels))


def positions_of(targets: Sequence[str], columns: Sequence[str]) -> list[int]:
    position = {name_key(name): index for index, name in enumerate(columns)}
    if absent := [name for name in targets if name_key(name) not in position]:
        raise EdgeflError(
            f"A forecast starts from its target's last value, but {quoted(absent[0])} (data.target) is not among "
            f"the features, {listed(columns)}.{suggestion(absent[0], columns)}"
        )
    return [position[name_key(name)] for name in targets]


def one_hot(labels: NDArray[np.intp], classes: int) -> NDArray[np.float32]:
    if labels.size and not 0 <= labels.min() <= labels.max() < classes:
        raise EdgeflError(f"A sample's label is not one of the model's {classes} classes.")
    rows = np.zeros((len(labels), classes), np.float32)
    rows[np.arange(len(labels)), labels] = 1
    return rows
