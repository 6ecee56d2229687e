"""What a whole fleet agrees on about its data."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgefl.support.tags import stored
from edgefl_broker.errors import EdgeflError
from edgefl_device.data import Samples
from edgefl_device.support.payloads import Floats
from edgefl_device.tasks.local import fit


@stored("Schema")
@dataclass(frozen=True, eq=False)
class Schema:
    shape: tuple[int, ...]
    classes: tuple[str, ...]  # a name for each of the model's outputs
    columns: tuple[str, ...]
    pixels: bool  # every device stores its samples as bytes
    mean: Floats  # one for each entry of a sample's first axis
    deviation: Floats
    measured: Floats | None = None  # [2, channels]: the data's own mean and deviation, where they were asked for
    target_scale: Floats | None = None  # [2, outputs]: the same of the targets; of a forecast, of their change
    class_counts: NDArray[np.int64] | None = None  # where the loss is balanced
    features: int = 0  # of ridge, where the founders' firmware settled that

    @property
    def outputs(self) -> int:
        return len(self.classes)

    def fitted(self, samples: Samples, what: str) -> Samples:
        """Samples that the coordinator holds, in the fleet's class and column order."""
        known, unknown_classes = fit(samples, self.classes, self.columns)
        if known.shape != self.shape:
            raise EdgeflError(f"{what} has samples of shape {known.shape}, but the devices' are {self.shape}.")
        if unknown_classes:
            raise EdgeflError(
                f"{what} has the classes {', '.join(unknown_classes)}, which the run does not. "
                "Name them in data.classes and start a new run, or remove those samples."
            )
        return known
