"""An epoch's samples as graph inputs, prepared many at a time so that a step costs little Python."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import TellableError
from edgefl_broker.protocol.training import TrainingConfig
from edgefl_device.data import Samples
from edgefl_device.engines.augment import augmented, dropout_mask, sample_keys
from edgefl_device.engines.base import Data, Encoded, check_samples
from edgefl_device.objectives.prototypes import prototype_tables
from edgefl_device.program import Program
from edgefl_device.support.shuffle import shuffled

_CHUNK_VALUES = 1 << 16  # few enough to stay in the cache


def sample_inputs(program: Program) -> dict[str, tuple[int, ...]]:
    """The training inputs that have a row for each sample, and the shape of that row."""
    shapes = {"x": program.training_shape, "targets": (program.outputs,)}
    if program.prototypes:
        shapes |= {"prototypes": (program.feature_width,), "pull": (1,)}
    return shapes | {f"mask{index}": (mask.size,) for index, mask in enumerate(program.masks)}


class Batches:
    def __init__(
        self, program: Program, data: Data, config: TrainingConfig, prototypes: NDArray[np.float32] | None
    ) -> None:
        self._program, self._data, self._config = program, data, config
        if not len(data):
            raise TellableError("There are no samples to train on.")
        self._augments = (config.crop or config.flip) and not program.cached_features
        self.shape = (data.width,) if isinstance(data, Encoded) else program.training_shape
        self.pixels = isinstance(data, Samples) and data.values.dtype == np.uint8
        self._bare = data.stored if isinstance(data, Samples) and self.pixels else data.batch
        self._pulls = prototype_tables(program, prototypes, config.prototype_weight)
        self._chunk = max(1, _CHUNK_VALUES // sum(math.prod(shape) for shape in sample_inputs(program).values()))

    def pieces(self, epoch: int, most: int) -> Iterator[tuple[list[NDArray[np.float32]], int, bool]]:
        """Each batch in pieces of at most `most` samples: the inputs, the batch's size, and whether it ends here."""
        order = shuffled(len(self._data), self._config.seed, epoch)
        inputs: list[NDArray[np.float32]] = []
        first = ready = 0  # the part of the order that `inputs` holds
        for batch_start in range(0, len(order), self._config.batch_size):
            batch_end = min(batch_start + self._config.batch_size, len(order))
            for start in range(batch_start, batch_end, most):
                end = min(start + most, batch_end)
                if end > ready:
                    first, ready = start, start + max(1, self._chunk // most) * most
                    inputs = self.prepare(order[first:ready], epoch)
                yield [rows[start - first : end - first] for rows in inputs], batch_end - batch_start, end == batch_end

    def prepare(self, positions: NDArray[np.intp], epoch: int, *, bare: bool = False) -> list[NDArray[np.float32]]:
        """These samples' inputs. `bare` leaves out the masks, and leaves `pixels` as bytes."""
        program, config = self._program, self._config
        x, targets = (self._bare if bare else self._data.batch)(positions), self._data.targets(positions)
        check_samples(self.shape, x)
        if targets.shape[1] != program.outputs:
            raise TellableError(f"The model has {program.outputs} outputs, and a sample {targets.shape[1]} targets.")
        masks = []
        if self._augments or (program.masks and not bare):
            keys = sample_keys(config.seed, epoch, positions)
            x = augmented(x, keys, config.crop, config.flip) if self._augments else x
            masks = [dropout_mask(keys, index, mask) for index, mask in enumerate(program.masks) if not bare]
        return [x, targets, *(table[targets.argmax(axis=1)] for table in self._pulls), *masks]
