"""An epoch's samples as graph inputs, prepared many at a time so that a step costs little Python."""

import math
from collections.abc import Iterator
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.recipe import Recipe
from edgefl_device.augment import augmented, dropout_mask, sample_keys
from edgefl_device.program import Program
from edgefl_device.shuffle import shuffled

_CHUNK_VALUES = 1 << 16  # few enough to stay in the cache


class Data(Protocol):
    """Labelled samples."""

    @property
    def labels(self) -> NDArray[np.intp]: ...

    def batch(self, positions: NDArray[np.intp]) -> NDArray[np.float32]: ...


def sample_inputs(program: Program) -> dict[str, tuple[int, ...]]:
    """The training inputs that have a row for each sample, and the shape of that row."""
    shapes = {"x": program.training_shape, "targets": (program.outputs,)}
    if program.prototypes:
        shapes |= {"prototypes": (program.feature_width,), "pull": (1,)}
    return shapes | {f"mask{index}": (mask.size,) for index, mask in enumerate(program.masks)}


class Batches:
    def __init__(self, program: Program, data: Data, recipe: Recipe, prototypes: NDArray[np.float32] | None) -> None:
        self._program, self._data, self._recipe, self._labels = program, data, recipe, data.labels
        if not len(self._labels):
            raise EdgeflError("There are no samples to train on.")
        if self._labels.min() < 0 or self._labels.max() >= program.outputs:
            raise EdgeflError(f"A sample's label is not one of the model's {program.outputs} classes.")
        width = program.feature_width
        self._by_class: dict[str, NDArray[np.float32]] = {}
        if program.prototypes:
            table = np.full((program.outputs, width), np.nan) if prototypes is None else prototypes
            if table.shape != (program.outputs, width):
                raise EdgeflError(f"The model needs {program.outputs} prototypes of width {width}, not {table.shape}.")
            known = ~np.isnan(table).any(axis=1, keepdims=True)
            self._by_class["prototypes"] = np.where(known, table, 0).astype(np.float32)
            self._by_class["pull"] = np.where(known, recipe.prototype_weight / width, 0).astype(np.float32)
        elif prototypes is not None and recipe.prototype_weight:
            raise EdgeflError("This program was compiled without the prototype loss, and cannot train towards them.")
        self._chunk = max(1, _CHUNK_VALUES // sum(math.prod(shape) for shape in sample_inputs(program).values()))

    def pieces(self, epoch: int, most: int) -> Iterator[tuple[list[NDArray[np.float32]], int, bool]]:
        """Each batch in pieces of at most `most` samples: the inputs, the batch's size, and whether it ends here."""
        order = shuffled(len(self._labels), self._recipe.seed, epoch)
        inputs: list[NDArray[np.float32]] = []
        first = ready = 0  # the part of the order that `inputs` holds
        for batch_start in range(0, len(order), self._recipe.batch_size):
            batch_end = min(batch_start + self._recipe.batch_size, len(order))
            for start in range(batch_start, batch_end, most):
                end = min(start + most, batch_end)
                if end > ready:
                    first, ready = start, start + max(1, self._chunk // most) * most
                    inputs = self._prepare(order[first:ready], epoch)
                yield [rows[start - first : end - first] for rows in inputs], batch_end - batch_start, end == batch_end

    def _prepare(self, positions: NDArray[np.intp], epoch: int) -> list[NDArray[np.float32]]:
        program, recipe = self._program, self._recipe
        x, labels = self._data.batch(positions), self._labels[positions]
        if x.shape[1:] != program.training_shape:
            raise EdgeflError(
                f"The model takes samples of shape {list(program.training_shape)}, not {list(x.shape[1:])}."
            )
        targets = np.zeros((len(labels), program.outputs), np.float32)
        targets[np.arange(len(labels)), labels] = 1
        augments = (recipe.crop or recipe.flip) and not program.cached_features
        masks = []
        if augments or program.masks:
            keys = sample_keys(recipe.seed, epoch, positions)
            x = augmented(x, keys, recipe.crop, recipe.flip) if augments else x
            masks = [dropout_mask(keys, index, mask) for index, mask in enumerate(program.masks)]
        return [x, targets, *(table[labels] for table in self._by_class.values()), *masks]
