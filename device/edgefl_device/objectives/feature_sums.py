"""All that a linear model needs to know of some samples. Such sums add and subtract."""

import struct
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from edgefl_broker.errors import ProtocolError
from edgefl_broker.protocol.wire import Cursor
from edgefl_device.support.payloads import Floats, bounded, to_array, to_bytes

Doubles = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class FeatureSums:
    """Over samples with features f and targets y.

    Σffᵀ is kept about the mean, so that float32 holds it well. A sum has the type of its wider scatter.
    """

    count: int
    features: Doubles  # Σf
    scatter: NDArray[Any]  # the lower triangle of Σ(f − mean)(f − mean)ᵀ, row by row
    cross: Doubles  # Σfyᵀ
    targets: Doubles  # Σy
    squares: Doubles  # Σy²

    @classmethod
    def zero(cls, width: int, outputs: int, dtype: type = np.float32) -> Self:
        triangle: NDArray[Any] = np.zeros(width * (width + 1) // 2, dtype)
        return cls(0, np.zeros(width), triangle, np.zeros((width, outputs)), np.zeros(outputs), np.zeros(outputs))

    @classmethod
    def of(cls, features: Floats, targets: NDArray[Any]) -> Self:
        count, y = len(features), targets.astype(np.float64)
        total = features.sum(axis=0, dtype=np.float64)
        shift = (total / max(count, 1)).astype(np.float32)
        centred = features - shift
        cross = centred.T @ y.astype(np.float32) + np.outer(shift, y.sum(axis=0))
        return cls(count, total, _products(centred), cross, y.sum(axis=0), np.square(y).sum(axis=0))

    @property
    def mean(self) -> Doubles:
        return self.features / max(self.count, 1)

    def square(self) -> Doubles:
        """The scatter as a whole matrix."""
        matrix, lower = np.empty((len(self.features),) * 2), np.tri(len(self.features), dtype=bool)
        matrix[lower] = matrix.T[lower] = self.scatter
        return matrix

    def variances(self) -> Doubles:
        diagonal = self.scatter[np.cumsum(np.arange(1, len(self.features) + 1)) - 1]
        return np.asarray(diagonal / max(self.count, 1), np.float64)

    def centred_cross(self) -> Doubles:
        return self.cross - np.outer(self.mean, self.targets)

    def relabelled(self, features: Floats, old: NDArray[Any], new: NDArray[Any]) -> Self:
        """With other targets for samples that are counted already."""
        change, squares = new.astype(np.float64) - old, np.square(new, dtype=np.float64) - np.square(old)
        cross, targets = self.cross + features.T @ change, self.targets + change.sum(axis=0)
        return replace(self, cross=cross, targets=targets, squares=self.squares + squares.sum(axis=0))

    def widened(self, outputs: int) -> Self:
        """With further classes, which none of these samples has."""
        more = (0, outputs - len(self.targets))
        cross, targets, squares = (
            np.pad(self.cross, [(0, 0), more]),
            np.pad(self.targets, more),
            np.pad(self.squares, more),
        )
        return replace(self, cross=cross, targets=targets, squares=squares)

    def __add__(self, other: Self) -> Self:
        return self.plus(other)

    def __sub__(self, other: Self) -> Self:
        return self.plus(other, sign=-1)

    def plus(self, other: Self, out: NDArray[Any] | None = None, sign: int = 1) -> Self:
        """By Chan, Golub and LeVeque's rule, 1979. The scatter may go `out` to an array, also to one of the two."""
        count = self.count + sign * other.count
        scatter = (np.add if sign > 0 else np.subtract)(self.scatter, other.scatter, out=out)
        if self.count and other.count and count:
            gap = (self.mean - other.mean).astype(scatter.dtype)
            weighted = gap * (sign * self.count * other.count / count)
            for rows, span, lower in bands(len(gap)):
                scatter[span] += np.outer(weighted[rows], gap[: rows.stop])[lower]
        rest = {key: getattr(self, key) + sign * getattr(other, key) for key in _PLAIN}
        return replace(self, count=count, scatter=scatter, **rest)

    def without_scatter(self) -> Doubles:
        """All the rest, as one vector that adds up."""
        return np.concatenate([[self.count], *(getattr(self, key).ravel() for key in _PLAIN)], dtype=np.float64)

    @classmethod
    def from_products(cls, rest: Doubles, products: Doubles, outputs: int) -> Self:
        """From `without_scatter`, and the lower triangle of Σffᵀ, which is overwritten."""
        width = (len(rest) - 1 - 2 * outputs) // (1 + outputs)
        count, features, cross, targets, squares = np.split(rest, np.cumsum([1, width, width * outputs, outputs]))
        samples = round(count[0])
        for rows, span, lower in bands(width):
            products[span] -= np.outer(features[rows] / max(samples, 1), features[: rows.stop])[lower]
        return cls(samples, features, products, cross.reshape(width, outputs), targets, squares)

    def to_bytes(self) -> bytes:
        """Sums of no samples have no triangle."""
        return b"".join([self._head(), np.asarray(self.scatter if self.count else (), "<f4").data])

    def _head(self) -> bytes:
        plain = (to_bytes(getattr(self, key), "<f8") for key in _PLAIN)
        return b"".join([struct.pack("<QII", self.count, *self.cross.shape), *plain])

    def buffer(self) -> bytes | memoryview:
        """Its bytes, without a copy if it is `packed`."""
        return _SOURCES.get(self) or self.to_bytes()

    @classmethod
    def from_bytes(cls, data: bytes | memoryview) -> Self:
        cursor = Cursor(data)
        count, width, outputs = cursor.fields("QII")
        shapes = (width,), (width, outputs), (outputs,), (outputs,)
        arrays = [bounded(to_array(cursor.take(8 * int(np.prod(shape))), shape, "<f8")) for shape in shapes]
        if width > MOST_FEATURES:
            raise ProtocolError(f"it has {width:,} features")
        size = width * (width + 1) // 2
        scatter = bounded(to_array(cursor.take(cursor.remaining), (size,))) if count else np.zeros(size, np.float32)
        return cls(count=count, scatter=scatter, **dict(zip(_PLAIN, arrays, strict=True)))

    def packed(self, more: Self | None = None) -> Self:
        """With `more` added, in float32, and lying within its own bytes, which then take no more memory."""
        data = np.empty(self.most_bytes(*self.cross.shape), np.uint8)
        triangle = data[len(data) - 4 * len(self.scatter) :].view("<f4")
        triangle[:] = self.scatter
        sums = replace(self, scatter=triangle).plus(more, triangle) if more else replace(self, scatter=triangle)
        data[: len(data) - triangle.nbytes] = np.frombuffer(sums._head(), np.uint8)
        source = data.data.toreadonly()[: None if sums.count else len(data) - triangle.nbytes]
        _SOURCES[(sums := self.from_bytes(source))] = source
        return sums

    @staticmethod
    def most_bytes(width: int, outputs: int) -> int:
        return 16 + 8 * (width + (width + 2) * outputs) + 2 * width * (width + 1)


MOST_FEATURES = 4096  # their triangle has 34 MB
_BAND = 32
_SOURCES: "WeakKeyDictionary[FeatureSums, memoryview]" = WeakKeyDictionary()
_PLAIN = ("features", "cross", "targets", "squares")


@lru_cache(maxsize=2)
def bands(width: int) -> list[tuple[slice, slice, NDArray[np.bool_]]]:
    """A triangle, a few rows at a time: the rows, their place in it, and which of their products it holds."""
    edges, lower = [*range(0, width, _BAND), width], np.tri(_BAND, width + _BAND, width, dtype=bool)
    return [
        (slice(top, end), slice(top * (top + 1) // 2, end * (end + 1) // 2), lower[: end - top, width - top :][:, :end])
        for top, end in pairwise(edges)
    ]


def _products(features: Floats) -> Floats:
    triangle = np.empty((width := features.shape[1]) * (width + 1) // 2, np.float32)
    for rows, span, lower in bands(width):
        triangle[span] = (features[:, rows].T @ features[:, : rows.stop])[lower]
    return triangle


def lower_triangle(matrix: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(matrix[np.tri(len(matrix), dtype=bool)])
