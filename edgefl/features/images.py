"""Random filters for small or grey pictures, pooled over a grid (Coates, Ng and Lee, 2011)."""

import numpy as np

from edgefl.compiler.graph import BATCH, Value
from edgefl.features.builder import Builder
from edgefl.features.signals import even_edges, stretch_means
from edgefl.features.tables import add_plain
from edgefl_device.engines.augment import channels_last

_LONGEST_SIDE = 48  # a larger picture is scaled down first
_GRID = 5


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
    pooled = _region_means(builder, builder.op("Relu", outputs), grid)
    builder.blocks["filters"] = builder.flat(builder.op("Sqrt", builder.op("Add", pooled, 1e-4)))


def _region_means(builder: Builder, pictures: Value, most: int) -> Value:
    """At most so many along each side. The result is turned about its diagonal, which no filter minds."""
    height, width = (stretch_means(side, even_edges(side, min(side, most))) for side in pictures.shape[2:])
    return builder.times(builder.turned(builder.times(pictures, width), 0, 1, 3, 2), height)
