"""A layer's weights as the product kernel reads them, and the three products that they take part in."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

from edgefl_device.engines.native.layers import Pair
from edgefl_device.engines.native.layout import HOLE, Parameter
from edgefl_device.engines.native.tensors import Axis, Index, Tensor, axes_of, largest_divisor, merged
from edgefl_device.engines.native.writer import NEAR, UNBOUNDED, Bounds, Writer
from edgefl_kernels.training import frame
from edgefl_kernels.training.code import Address, Argument

_FEW_TERMS = 32  # with fewer, a product mostly loads and stores its sums
_FEW_POSITIONS = 40  # with no more than these, a product takes all samples at once


class Matrix:
    """The weights lie as [group, panel of outputs, row, column, input, output within the panel].

    `index` is [group, row, column, input, output], padded as the tensors are. Of its inputs, `inputs` are real.
    Each `x` below holds the first position of each window, and `taps` are the strides within one.
    """

    def __init__(self, writer: Writer, name: str, index: Index, inputs: int) -> None:
        self._writer, self._inputs = writer, inputs
        self._groups, rows, columns, self.depth, self.outputs = index.shape
        self.kernel, self.taps = (rows, columns), rows * columns
        self.panel = panel_of(self._writer, self.outputs)
        panels = index.reshape(self._groups, -1, self.outputs // self.panel, self.panel).transpose(0, 2, 1, 3)
        self.weights = writer.layout.parameter(name, panels)
        self._size = index.size
        self._mask = panels != HOLE

    def by_columns(self, groups: int) -> "Matrix":
        """So many groups like one column of this kernel, in the scratch, for the caller to fill."""
        other, layout = copy.copy(self), self._writer.layout
        other._groups, other.kernel, other.taps = groups, (self.kernel[0], 1), self.kernel[0]
        other._size = groups * self._size // self.kernel[1]
        slopes = layout.reserve(frame.OWN, other._size) if self.weights.slopes and self._writer.training else None
        other.weights = Parameter(layout.reserve(frame.OWN, other._size), slopes)
        return other

    def forward(self, y: Tensor, x: Tensor, taps: Pair, bias: Address | None, bounds: Bounds = UNBOUNDED) -> None:
        writer = self._writer
        terms = merged(self._window(taps))
        writer.stage_weights += self._size
        with writer.each_sample(y, x, unless=y.positions <= _FEW_POSITIONS) as (y, x), self._panels() as (group, panel):
            product(
                self._writer,
                self._among_outputs(y.origin, group, panel),
                x.origin.at(group, self.depth),
                self._among_weights(self.weights.values, group, panel),
                axes_of(y, x),
                terms,
                self.panel,
                frame.ZERO if bias is None else frame.BIAS,
                bias and self._among_outputs(bias, group, panel),
                bounds,
            )

    def sum_slopes(self, slopes: Tensor, x: Tensor, taps: Pair) -> None:
        """Add to the weights' gradient, from as many rows at a time as stay near."""
        self._writer.stage_weights += self._size
        if self.weights.slopes is None:
            return
        writer, rows = self._writer, [(extent, strides[::-1]) for extent, strides in self._window(taps)]
        height = largest_divisor(slopes.size[0], NEAR // (slopes.strides[1] + x.strides[1]))
        while slopes.size[0] % height or height < min(slopes.size[0], _FEW_TERMS // slopes.size[1]):
            height += 1
        with (
            writer.each_sample(slopes, x, unless=slopes.positions < _FEW_POSITIONS // 2) as (slopes, x),
            writer.code.loop(slopes.size[0] // height) as band,
            self._panels() as (group, panel),
        ):
            x, slopes = (
                replace(each.at(band, height * each.strides[1]), size=(height, each.size[1])) for each in (x, slopes)
            )
            product(
                self._writer,
                self._among_weights(self.weights.slopes, group, panel),
                x.origin.at(group, self.depth),
                self._among_outputs(slopes.origin, group, panel),
                merged(rows),
                axes_of(x, slopes),
                self.panel,
                frame.ITSELF,
            )

    def pass_back(self, totals: Tensor, slopes: Tensor, taps: Pair, outputs: int, *, adds: bool) -> None:
        """For each tap, the slopes times its weights go to where that tap read. `outputs` of them are real."""
        code, panel, turned = self._writer.code, panel_of(self._writer, self.depth), self._turned
        with (
            self._writer.each_sample(totals, slopes, unless=slopes.positions <= _FEW_POSITIONS) as (totals, slopes),
            code.loop(self._groups) as group,
            code.loop(self.depth // panel) as part,
            code.loop(self.kernel[0]) as row,
            code.loop(self.kernel[1]) as column,
        ):
            block = self.outputs * panel
            turned = turned.at(group, self._size // self._groups).at(part, self.taps * block)
            product(
                self._writer,
                totals.origin.at(group, self.depth).at(part, panel).at(row, taps[0]).at(column, taps[1]),
                slopes.origin.at(group, self.outputs),
                turned.at(row, self.kernel[1] * block).at(column, block),
                axes_of(totals, slopes),
                [(outputs, (1, panel))],
                panel,
                frame.ITSELF if adds else frame.ZERO,
            )

    def gather_back(self, totals: Tensor, slopes: Tensor, outputs: int) -> None:
        """`pass_back` in one product, for one sample and a kernel of one column. Zeros must lie around the slopes."""
        code, panel, turned = self._writer.code, panel_of(self._writer, self.depth), self._turned
        with code.loop(self._groups) as group, code.loop(self.depth // panel) as part:
            product(
                self._writer,
                totals.origin.at(group, self.depth).at(part, panel),
                slopes.origin.at(group, self.outputs),
                turned.at(group, self._size // self._groups).at(part, self.taps * self.outputs * panel),
                axes_of(totals, slopes),
                [(self.taps, (-slopes.strides[1], self.outputs * panel)), (outputs, (1, panel))],
                panel,
                frame.ZERO,
            )

    def keep_holes(self) -> None:
        """For weights among which the products sum slopes where there is nothing."""
        if slopes := self.weights.slopes:
            mask, vectors = self._writer.layout.literal(self._mask), self._size // self._writer.lanes
            self._writer.finish.call(
                "elementwise.multiply", (slopes, 0, 0), (slopes, 0, 0), (mask, 0, 0), (1, 1), vectors, 0
            )

    @cached_property
    def _turned(self) -> Address:
        """A copy as [group, panel of inputs, row, column, output, input within the panel], made for each batch."""
        code, panel = self._writer.prepare, panel_of(self._writer, self.depth)
        turned, block = self._writer.layout.reserve(frame.OWN, self._size), self.outputs * panel
        with (
            code.loop(self._groups) as group,
            code.loop(self.taps) as tap,
            code.loop(self.outputs // self.panel) as outer,
            code.loop(self.depth // panel) as inner,
        ):
            source = (
                self._among_weights(self.weights.values, group, outer)
                .at(tap, self.depth * self.panel)
                .at(inner, panel * self.panel)
            )
            target = (
                turned.at(group, self._size // self._groups)
                .at(inner, self.taps * block)
                .at(tap, block)
                .at(outer, self.panel * panel)
            )
            code.call(
                "moving.turn", (target, panel, 0), (source, self.panel, 0), panel, self.panel // self._writer.lanes, 0
            )
        return turned

    def _window(self, taps: Pair) -> list[Axis]:
        """A window's values, with their strides in x and in a panel."""
        block = self.depth * self.panel
        return [
            (self.kernel[0], (taps[0], self.kernel[1] * block)),
            (self.kernel[1], (taps[1], block)),
            (self._inputs, (1, self.panel)),
        ]

    @contextmanager
    def _panels(self) -> Iterator[tuple[int | None, int | None]]:
        code = self._writer.code
        with code.loop(self._groups) as group, code.loop(self.outputs // self.panel) as panel:
            yield group, panel

    def _among_outputs(self, address: Address, group: int | None, panel: int | None) -> Address:
        return address.at(group, self.outputs).at(panel, self.panel)

    def _among_weights(self, address: Address, group: int | None, panel: int | None) -> Address:
        return address.at(group, self._size // self._groups).at(panel, self.taps * self.depth * self.panel)


def panel_of(writer: Writer, floats: int) -> int:
    """How many of so many outputs a product takes at once."""
    lanes, widths = writer.lanes, (4, 3, 2, 1) if writer.target.registers > 16 else (2, 3, 1)
    return lanes * next(width for width in widths if floats // lanes % width == 0)


def product(
    writer: Writer,
    c: Address,
    a: Address,
    b: Address,
    rows: Sequence[Axis],
    terms: Sequence[Axis],
    panel: int,
    start: int,
    bias: Address | None = None,
    bounds: Bounds = UNBOUNDED,
) -> None:
    width = panel // writer.lanes
    height = _height(rows, terms, width, writer.target.registers)
    writer.code.call("products.product", c, a, b, bias or c, _three(rows), _three(terms), height, width, start, bounds)


def _three(axes: Sequence[Axis]) -> Argument:
    """Three lengths, and their strides in each of two arrays. The number of samples stays outermost."""
    filled = list(axes)
    while len(filled) < 3:
        filled.insert(int(bool(axes) and not isinstance(axes[0][0], int)), (1, (0, 0)))
    return tuple(extent for extent, _ in filled), *zip(*(strides for _, strides in filled), strict=True)


def _height(rows: Sequence[Axis], terms: Sequence[Axis], width: int, registers: int) -> int:
    """The rows in a tile that take the fewest cycles, with two loads and two multiplications in each."""

    def count(axes: Sequence[Axis], samples: int) -> int:
        return math.prod(extent if isinstance(extent, int) else samples for extent, _ in axes)

    def cycles(height: int) -> float:
        inner = rows[-1][0] if rows else 1
        even = isinstance(inner, int) and inner % height == 0  # the tile's rows are then a constant stride apart
        if height > 8 and not even:
            return math.inf
        tile = max(height * width / 2, (height + width) / 2, 4.3) + 0.3
        return sum(
            -(-count(rows, samples) // height)
            * (count(terms, samples) * tile + height * (width + 3 * (not even)) + 6)
            / samples**0.5
            for samples in (10, 32)
        )

    return min(range(1, min(12, (registers - width - 1) // width) + 1), key=cycles)
