"""Random filters for small or grey pictures, pooled over a grid (Coates, Ng and Lee, 2011)."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from edgefl.compiler.graph import BATCH, Value
from edgefl.features.builder import Builder
from edgefl.features.signals import even_edges, stretch_means
from edgefl.features.tables import add_plain
from edgefl_device.engines.augment import channels_last

_LONGEST_SIDE = 48  # a larger picture is scaled down first
_GRID = 5
_BELL = 0.35  # its deviation, in regions


def add_pictures(builder: Builder, pictures: Value, features: int) -> None:
    pictures = builder.turned(pictures, 0, 3, 1, 2) if channels_last(pictures.shape[1:]) else pictures
    if max(pictures.shape[2:]) > _LONGEST_SIDE:
        pictures = _region_means(builder, pictures, _LONGEST_SIDE)
    _, channels, *sides = pictures.shape
    grid = max(1, min(_GRID, max(sides) // 2, int((features / 8) ** 0.5)))
    means = _region_means(builder, pictures, grid)
    add_plain(builder, builder.flat(means), max(features // 8, 1))

    size = 5 if min(sides) >= 16 else 3
    count = max(1, (features - builder.width) // (means.shape[2] * means.shape[3]))
    filters = builder.random.normal(size=(count, channels, size, size))
    filters -= filters.mean(axis=(1, 2, 3), keepdims=True)
    filters /= np.sqrt(np.square(filters).sum(axis=(1, 2, 3), keepdims=True))
    weight = builder.constant("filters.weight", filters)
    outputs = builder.graph.add("Conv", pictures, weight, shape=(BATCH, count, *sides), pads=[size // 2] * 4)
    pooled = _region_means(builder, builder.op("Relu", outputs), grid, _bells)
    builder.blocks["filters"] = builder.flat(builder.op("Sqrt", builder.op("Add", pooled, 1e-4)))


def _boxes(side: int, count: int) -> NDArray[np.float64]:
    return stretch_means(side, even_edges(side, count))


def _bells(side: int, count: int) -> NDArray[np.float64]:
    """Regions that fade into each other, so that a small shift changes little."""
    offsets = (np.arange(side)[:, None] + 0.5) * count / side - (np.arange(count) + 0.5)
    weights = np.exp(-0.5 * np.square(offsets / _BELL))
    return np.asarray(weights / weights.sum(axis=0))


def _region_means(
    builder: Builder, pictures: Value, most: int, regions: Callable[[int, int], NDArray[np.float64]] = _boxes
) -> Value:
    """At most so many along each side. The result is turned about its diagonal, which no filter minds."""
    height, width = (regions(side, min(side, most)) for side in pictures.shape[2:])
    return builder.times(builder.turned(builder.times(pictures, width), 0, 1, 3, 2), height)
