"""Gives out the memory of one network, and remembers where each of the program's values went."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgefl_device.engines.native.layer_list import UncoveredError
from edgefl_device.engines.native.layers import Shape
from edgefl_device.engines.native.tensors import COUNT, Index, Tensor
from edgefl_device.program import Program
from edgefl_kernels.training import frame
from edgefl_kernels.training.code import Address

LINE = frame.LINE  # everything starts on one
HOLE = -1  # in an index: a zero that stands for none of the program's values

Margins = tuple[int, int, int, int]


def padded(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def with_holes(index: Index, *sizes: int) -> Index:
    """The index, with its last axes lengthened to these sizes."""
    shape = (*index.shape[: index.ndim - len(sizes)], *sizes)
    return np.pad(index, [(0, new - old) for new, old in zip(shape, index.shape, strict=True)], constant_values=HOLE)


@dataclass(frozen=True)
class Parameter:
    values: Address
    slopes: Address | None = None  # where its gradient is summed, if it trains


class Layout:
    """`sample_size` is the distance from one sample's tensors to the next's, which a first attempt finds out."""

    def __init__(self, program: Program, lanes: int, sample_size: int) -> None:
        self.lanes, self.sample_size = lanes, sample_size
        self.sizes: Counter[int] = Counter()
        self.literals: dict[bytes, Address] = {}
        regions = {frame.WEIGHTS: program.weights, frame.BUFFERS: program.buffers, frame.CONSTANTS: program.constants}
        self._slots = {slot.name: (region, slot) for region, slots in regions.items() for slot in slots}
        self._placed: dict[str, int] = {}
        self._scratch: dict[tuple[Shape, Margins, str], Tensor] = {}
        self._lengths: dict[str, int] = {}
        # A value that the network does not use goes to the first place of its region, which nothing reads.
        self.places = {
            region: np.zeros(sum(slot.size for slot in slots), np.int32) for region, slots in regions.items()
        }
        for region in regions:
            self.reserve(region, 1)

    def reserve(self, region: int, floats: int) -> Address:
        address = Address(region, self.sizes[region])
        self.sizes[region] += padded(floats, LINE)
        return address

    def literal(self, values: ArrayLike) -> Address:
        floats: NDArray[np.float32] = np.asarray(values, np.float32)
        if (key := floats.tobytes()) not in self.literals:
            self.literals[key] = self.reserve(frame.CONSTANTS, floats.size)
        return self.literals[key]

    def parameter(self, name: str, index: Index) -> Parameter:
        """A tensor of the program, laid out so that each place holds the value that `index` names."""
        (region, slot), flat = self._slots[name], index.ravel()
        again = name in self._placed
        if not again:
            self._placed[name] = self.reserve(region, flat.size).offset
        offset, own = self._placed[name], self.places[region][slot.offset : slot.offset + slot.size]
        used = np.flatnonzero(flat != HOLE)
        if again and (self._lengths[name] != flat.size or not np.array_equal(own[flat[used]], offset + used)):
            raise UncoveredError(f'two unlike layers share "{name}"')
        own[flat[used]], self._lengths[name] = offset + used, flat.size
        return Parameter(Address(region, offset), Address(frame.GRADIENT, offset) if region == frame.WEIGHTS else None)

    def channel_values(self, name: str | None, channels: int, default: float = 0.0) -> Parameter:
        index = with_holes(np.arange(channels), padded(channels, self.lanes))
        return self.parameter(name, index) if name is not None else Parameter(self.literal(default * (index != HOLE)))

    def scratch(self, use: str, shape: Shape, margins: Margins = (0, 0, 0, 0)) -> Tensor:
        """For one sample, within one layer. Like layers share it, so it is in the cache."""
        if (key := (shape, margins, use)) not in self._scratch:
            self._scratch[key] = self.tensor(shape, margins, region=frame.OWN)
        return self._scratch[key]

    def tensor(
        self, shape: Shape, margins: Margins = (0, 0, 0, 0), *, tight: bool = False, region: int = frame.SAMPLES
    ) -> Tensor:
        """A tight tensor has no padding among its channels, so only products can read it."""
        (rows, columns, channels), (top, left, below, right) = shape, margins
        width = channels if tight else padded(channels, self.lanes)
        row = (left + columns + right) * width
        length, margin = padded((top + rows + below) * row + tight * self.lanes, LINE), top * row + left * width
        each = region == frame.SAMPLES
        strides = self.sample_size * each, row, width
        return Tensor(
            self.reserve(region, length) + margin,
            (rows, columns),
            channels,
            width,
            strides,
            COUNT if each else 1,
            margin,
            length,
        )
