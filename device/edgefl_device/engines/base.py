"""What every engine is: a way to train one program, and to run it forward."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.protocol.recipe import Recipe
from edgefl_device.program import Program, Values


class Data(Protocol):
    """Samples, and what each should give."""

    def __len__(self) -> int: ...
    def batch(self, positions: NDArray[np.intp]) -> NDArray[np.float32]: ...
    def targets(self, positions: NDArray[np.intp]) -> NDArray[np.float32]: ...


@dataclass(frozen=True)
class Trained:
    values: Values
    loss: float  # the mean over the samples seen
    steps: int


class Engine(Protocol):
    """It keeps no weights, so any number of devices can share one."""

    program: Program

    def train(
        self,
        values: Values,
        data: Data,
        recipe: Recipe,
        *,
        correction: NDArray[np.float32] | None = None,
        prototypes: NDArray[np.float32] | None = None,
        on_step: Callable[[NDArray[np.float32]], object] | None = None,
        micro_batch: int | None = None,
        stop: Callable[[], bool] | None = None,
    ) -> Trained:
        """Follow the recipe from `values`, which stay as they are.

        `correction` is added to every gradient. `prototypes` has a row for each class, of NaN where there is none.
        `on_step` sees each step's weight change, in an array that the next step overwrites. `micro_batch` bounds the
        samples in memory at once and leaves the result as it is. `stop` is asked after each step whether to end early.
        """

    def forward(self, values: Values, x: NDArray[np.float32]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The outputs and features of raw samples, in evaluation mode."""

    def piece_size(self, batch_size: int, micro_batch: int | None = None) -> int:
        """How many samples of a batch it holds at once."""
