"""What every engine is: a way to train one program, and to run it forward."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import TellableError
from edgefl_broker.protocol.training import TrainingConfig
from edgefl_device.engines.predictor import Predictor
from edgefl_device.program import Program, Values


class Data(Protocol):
    """Samples, and what each should give."""

    def __len__(self) -> int: ...
    def batch(self, positions: NDArray[np.intp]) -> NDArray[np.float32]: ...
    def targets(self, positions: NDArray[np.intp]) -> NDArray[np.float32]: ...


@dataclass(frozen=True)
class Encoded:
    """Samples as an engine's frozen layers leave them."""

    samples: Data
    rows: NDArray[np.float32]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def width(self) -> int:
        return int(self.rows.shape[1])

    def batch(self, positions: NDArray[np.intp]) -> NDArray[np.float32]:
        return self.rows[positions]

    def targets(self, positions: NDArray[np.intp]) -> NDArray[np.float32]:
        return self.samples.targets(positions)


@dataclass(frozen=True)
class TrainingResult:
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
        config: TrainingConfig,
        *,
        correction: NDArray[np.float32] | None = None,
        prototypes: NDArray[np.float32] | None = None,
        on_step: Callable[[NDArray[np.float32]], object] | None = None,
        micro_batch: int | None = None,
        stop: Callable[[], bool] | None = None,
    ) -> TrainingResult:
        """Follow the config from `values`, which stay as they are.

        `correction` is added to every gradient, after clipping.
        `prototypes` has a row for each class, of NaN where there is none.
        `on_step` sees each step's weight change, in an array that the next step overwrites. `micro_batch` bounds the
        samples in memory at once and leaves the result as it is. `stop` is asked every few steps whether to end early.
        """

    def clipped_sum(
        self, values: Values, data: Data, positions: NDArray[np.intp], config: TrainingConfig, clip: float
    ) -> NDArray[np.float32]:
        """The sum of these samples' own gradients, each first shortened to a Euclidean norm of `clip` if it is longer.

        A sample whose gradient is not finite adds nothing. Of the config, only the seed, crop and flip count.
        """

    def forward(self, values: Values, x: NDArray[np.float32]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The outputs and features of raw samples, in evaluation mode."""

    def predictor(self, values: Values) -> Predictor:
        """`forward` for many calls, during which the values must stay as they are."""

    def release(self) -> None:
        """Give back the memory that it keeps between calls."""

    def piece_size(self, batch_size: int, micro_batch: int | None = None) -> int:
        """How many samples of a batch it holds at once."""


def check_separable(program: Program) -> None:
    if program.batch_statistics:
        raise TellableError(
            "With BatchNorm a sample has no gradient of its own. Use GroupNorm, or freeze those layers."
        )


def check_whole(batch_size: int, micro_batch: int | None) -> None:
    if micro_batch is not None and micro_batch < batch_size:
        raise TellableError(
            "This model's BatchNorm needs each batch whole, so it cannot train in micro-batches. "
            "Lower training.batch_size, or use GroupNorm."
        )


def check_correction(values: Values, correction: NDArray[np.float32] | None) -> None:
    if correction is not None and correction.shape != values.weights.shape:
        raise TellableError(f"The correction has {correction.size} values for {values.weights.size} weights.")


def check_samples(shape: tuple[int, ...], x: NDArray[np.float32]) -> None:
    if x.shape[1:] != shape:
        raise TellableError(f"The model takes samples of shape {list(shape)}, not {list(x.shape[1:])}.")
