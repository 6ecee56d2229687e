"""One step size for the whole vector, and an entropy code for the few values that do not round to zero.

After Mitchell et al., 2022: "Optimizing the Communication-Accuracy Trade-off in Federated Learning with
Rate-Distortion Theory". The codes' unary and binary parts lie in separate streams, so that NumPy can write and read
them without a loop. Only `decode` and `fold`, which a coordinator calls, load Numba. docs/protocol.md has the bytes.
"""

import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import ProtocolError
from edgefl_broker.protocol.abilities import Ability
from edgefl_broker.protocol.tasks import CodecId
from edgefl_device.codecs.base import Codec, Packed
from edgefl_device.payloads import Floats, bounded, to_floats

SEGMENT = 1 << 16  # values coded at a time, which bounds a device's working memory
# The step, in root mean squares of the vector. Below 2, what rounding drops is always shorter than the vector was,
# so error feedback cannot run away.
COARSENESS = 1.5

_STEP, _LENGTHS = struct.Struct("<f"), struct.Struct("<II")
_LEAST_STEP, _MOST_STEP = 1e-30, 1e38

Segment = tuple[slice, memoryview, memoryview]  # its place in the vector, and its unary and binary streams


@dataclass(frozen=True, eq=False)
class Coded:
    """A vector that has been checked, and is still in its codes."""

    size: int
    step: np.float32
    segments: tuple[Segment, ...]
    code_squares: float


class Compact(Codec):
    id, needs, fallback = CodecId.COMPACT, Ability.COMPACT_CODEC, CodecId.INT8

    def encode(self, values: Floats) -> tuple[bytes, Floats]:
        squares = sum(np.square(values[place], dtype=np.float64).sum() for place in _places(values.size))
        if not math.isfinite(squares):
            raise ValueError("the values must be finite")
        step = np.float32(np.clip(COARSENESS * math.sqrt(squares / max(values.size, 1)), _LEAST_STEP, _MOST_STEP))
        parts, sent = [_STEP.pack(step)], np.empty(values.size, np.float32)
        for place in _places(values.size):
            codes = np.rint(values[place] / step).astype(np.int32)
            unary, binary = _written(codes)
            parts += [_LENGTHS.pack(len(unary), len(binary)), unary, binary]
            sent[place] = codes.astype(np.float32) * step
        return b"".join(parts), sent

    def decode(self, data: bytes | memoryview, size: int) -> Coded:
        from edgefl_kernels._compact import code_squares

        step, segments = self._split(data, size)
        try:
            squares = sum(code_squares(unary, binary, place.stop - place.start) for place, unary, binary in segments)
        except ValueError as error:
            raise ProtocolError(str(error)) from error
        return Coded(size, step, segments, squares)

    def read(self, data: bytes | memoryview, size: int) -> Floats:
        return _expanded(size, *self._split(data, size))

    def most_bytes(self, size: int) -> int:
        """A value costs at most 1.5 bits of gap, 1 of sign, and on average 1 / COARSENESS + 0.5 of magnitude."""
        return _STEP.size + (_LENGTHS.size + 2) * -(-size // SEGMENT) + size // 2

    def made(self, vector: Packed) -> bool:
        return isinstance(vector, Coded)

    def expand(self, vector: Coded) -> Floats:
        return _expanded(vector.size, vector.step, vector.segments)

    def scaled(self, vector: Coded, factor: np.float32) -> Coded:
        return replace(vector, step=vector.step * factor)

    def norm(self, vector: Coded) -> float:
        return abs(float(vector.step)) * math.sqrt(vector.code_squares)

    def fold(self, total: NDArray[np.float64], vectors: Sequence[Coded], weights: Sequence[float]) -> None:
        from edgefl_kernels._compact import add_codes

        if any(vector.size != total.size for vector in vectors):
            raise ValueError(f"an update does not have the total's {total.size} values")
        for vector, weight in zip(vectors, weights, strict=True):
            for place, unary, binary in vector.segments:
                add_codes(total[place], unary, binary, weight * float(vector.step))

    def _split(self, data: bytes | memoryview, size: int) -> tuple[np.float32, tuple[Segment, ...]]:
        if not _STEP.size <= len(data) <= self.most_bytes(size):
            raise ProtocolError(f"it has {len(data):,} bytes, and {size:,} values take up to {self.most_bytes(size):,}")
        view, (step,), segments, end = memoryview(data), _STEP.unpack_from(data), [], _STEP.size
        with np.errstate(over="ignore"):
            bounded(to_floats([step * 8 * len(data)]))  # no code exceeds the number of bits
        for place in _places(size):
            if (start := end + _LENGTHS.size) > len(data):
                raise ProtocolError("it is cut short")
            unary, binary = _LENGTHS.unpack_from(data, end)
            end = start + unary + binary
            segments.append((place, view[start : start + unary], view[start + unary : end]))
        if end != len(data) or step <= 0:
            raise ProtocolError("its lengths or its step are wrong")
        return np.float32(step), tuple(segments)


def _places(size: int) -> Iterator[slice]:
    return (slice(start, min(start + SEGMENT, size)) for start in range(0, size, SEGMENT))


def _written(codes: NDArray[np.int32]) -> tuple[bytes, bytes]:
    positions = np.flatnonzero(codes != 0)
    if not positions.size:
        return b"", b""
    codes, gaps = codes[positions], np.diff(positions, prepend=-1)
    widths = np.frexp(gaps)[1].astype(np.int64)
    ones = np.column_stack([widths, np.abs(codes)]).cumsum() - 1
    unary = np.zeros(ones[-1] + 1, np.uint8)
    unary[ones] = 1

    ends = widths.cumsum()
    starts, fields = ends - widths, (2 * gaps + (codes < 0)) ^ (1 << widths)  # the sign takes the leading bit's room
    wide = np.zeros(ends[-1] // 32 + 1, np.int64)
    np.add.at(wide, starts >> 5, fields << (starts & 31))
    wide[1:] |= wide[:-1] >> 32
    return np.packbits(unary, bitorder="little").tobytes(), wide.astype("<u4").tobytes()[: (ends[-1] + 7) // 8]


def _expanded(size: int, step: np.float32, segments: tuple[Segment, ...]) -> Floats:
    values = np.zeros(size, np.float32)
    for place, unary, binary in segments:
        if unary or binary:
            positions, codes = _read(unary, binary, place.stop - place.start)
            values[place][positions] = codes.astype(np.float32) * step
    return values


def _read(unary: memoryview, binary: memoryview, size: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    damaged = ProtocolError("its codes are damaged")
    stream = np.frombuffer(unary, np.uint8)
    count = int(np.bitwise_count(stream).sum())
    if not unary or not unary[-1] or count % 2 or count > 2 * size:
        raise damaged
    ones = np.flatnonzero(np.unpackbits(stream, bitorder="little").view(bool))
    widths, magnitudes = np.diff(ones, prepend=-1).reshape(-1, 2).T
    ends = widths.cumsum()
    if widths.max() > 32 or (ends[-1] + 7) // 8 != len(binary) or binary[-1] >> int((ends[-1] - 1) % 8 + 1):
        raise damaged
    words = np.ndarray(len(binary), "<i8", bytes(binary) + bytes(7), strides=1)  # one starts at each byte
    starts = ends - widths
    fields = words[starts >> 3] >> (starts & 7) & (1 << widths) - 1
    positions = ((fields | 1 << widths) >> 1).cumsum() - 1
    if positions[-1] >= size:
        raise damaged
    return positions, magnitudes * (1 - 2 * (fields & 1))
