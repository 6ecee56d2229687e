"""What a sample should give."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import EdgeflError

if TYPE_CHECKING:
    from edgefl_device.data.samples import Samples


class Target(Protocol):
    def of(self, samples: "Samples", positions: NDArray[np.intp] | slice) -> NDArray[np.float32]:
        """A row for each of those samples, as a program's `targets` input takes it."""


@dataclass(frozen=True)
class Label:
    """Its class, one-hot."""

    def of(self, samples: "Samples", positions: NDArray[np.intp] | slice) -> NDArray[np.float32]:
        return one_hot(samples.labels[positions], len(samples.classes))


def one_hot(labels: NDArray[np.intp], classes: int) -> NDArray[np.float32]:
    if labels.size and not 0 <= labels.min() <= labels.max() < classes:
        raise EdgeflError(f"A sample's label is not one of the model's {classes} classes.")
    rows = np.zeros((len(labels), classes), np.float32)
    rows[np.arange(len(labels)), labels] = 1
    return rows
