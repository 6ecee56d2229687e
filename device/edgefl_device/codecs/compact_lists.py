"""A list of positions and signed magnitudes in exponential Golomb codes, written and read without a loop.

That is possible because the codes' unary and binary parts lie in separate streams.
docs/internals/protocol.md has the bits.
"""

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import ProtocolError

HEAD = struct.Struct("<BII")  # the order, and the bytes of each stream
DAMAGED = "its codes are damaged"

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class CodeList:
    place: slice  # in the vector
    large: bool  # its magnitudes are 2 or more; otherwise they are all 1, and are left out
    order: int  # how many low bits of each gap go in binary alone
    unary: memoryview
    binary: memoryview


def write_list(positions: NDArray[np.intp], codes: NDArray[np.int32], *, large: bool) -> bytes:
    if not positions.size:
        return HEAD.pack(0, 0, 0)
    zeros = np.diff(positions, prepend=-1) - 1
    orders = range(int(_bit_lengths(zeros).mean()) + 1)
    order = min(orders, key=lambda order: 2 * _bit_lengths(zeros + (1 << order)).sum() - order * zeros.size)
    numbers = zeros + (1 << order)
    widths = _bit_lengths(numbers)
    ones = (np.column_stack([widths - order, np.abs(codes) - 1]) if large else widths - order).cumsum() - 1
    marks = np.zeros(ones[-1] + 1, np.uint8)
    marks[ones] = 1
    unary = np.packbits(marks, bitorder="little").tobytes()

    ends = widths.cumsum()
    starts, fields = ends - widths, (2 * numbers + (codes < 0)) ^ (1 << widths)  # the sign takes the top bit's room
    words = np.zeros(ends[-1] // 32 + 1, np.int64)
    np.add.at(words, starts >> 5, fields << (starts & 31))
    words[1:] |= words[:-1] >> 32
    binary = words.astype("<u4").tobytes()[: (ends[-1] + 7) // 8]
    return HEAD.pack(order, len(unary), len(binary)) + unary + binary


def read_list(codes: CodeList) -> tuple[Integers, Integers]:
    """The positions within its place, and their codes."""
    unary, binary, size = codes.unary, codes.binary, codes.place.stop - codes.place.start
    if not unary and not binary:
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    stream, each = np.frombuffer(unary, np.uint8), 1 + codes.large
    count = int.from_bytes(unary, "little").bit_count()
    if not unary or not unary[-1] or count % each or count > each * size:
        raise ProtocolError(DAMAGED)
    counted = np.diff(np.flatnonzero(np.unpackbits(stream, bitorder="little").view(bool)), prepend=-1)
    widths, magnitudes = counted[::each] + codes.order, counted[1::2] + 1 if codes.large else 1
    ends = widths.cumsum()
    if widths.max() > 32 or (ends[-1] + 7) // 8 != len(binary) or binary[-1] >> int((ends[-1] - 1) % 8 + 1):
        raise ProtocolError(DAMAGED)
    words: Integers = np.ndarray(len(binary), "<i8", bytes(binary) + bytes(7), strides=1)  # one starts at each byte
    starts = ends - widths
    fields = words[starts >> 3] >> (starts & 7) & (1 << widths) - 1
    positions = (((fields | 1 << widths) >> 1) - (1 << codes.order) + 1).cumsum() - 1
    if positions[-1] >= size:
        raise ProtocolError(DAMAGED)
    return positions, magnitudes * (1 - 2 * (fields & 1))


def _bit_lengths(numbers: NDArray[Any]) -> Integers:
    lengths: NDArray[np.int32] = np.frexp(numbers)[1]
    return lengths.astype(np.int64)
