"""What the rules write a network's passes with."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from edgefl_device.engines.native.layout import Layout
from edgefl_device.engines.native.tensors import COUNT, Tensor, axes_of, innermost, largest_divisor
from edgefl_device.program import Program
from edgefl_kernels.training import frame
from edgefl_kernels.training.code import Address, Argument, Code
from edgefl_kernels.training.target import Target

Bounds = tuple[float, float]
Backward = Callable[[Tensor], None]  # writes a layer's backward pass, given the slopes of its result

UNBOUNDED = (-math.inf, math.inf)
NEAR = 6 << 10  # floats that the first-level cache holds with room to spare


@dataclass(frozen=True)
class Step:
    """A layer's tensors. Its result is clamped to `bounds`, where the layer after it was merged into it."""

    y: Tensor
    sources: tuple[Tensor, ...]
    bounds: Bounds = UNBOUNDED

    @property
    def x(self) -> Tensor:
        return self.sources[0]


class Writer:
    """`code` runs for each piece of a batch, `prepare` before the batch and `finish` after it."""

    def __init__(self, program: Program, target: Target, layout: Layout, *, training: bool) -> None:
        self.program, self.target, self.layout, self.training = program, target, layout, training
        self.lanes = target.lanes
        self.prepare, self.code, self.finish = Code(), Code(), Code()
        self.work = 0  # about the multiplications that a sample takes forward
        self.least_piece = 1
        self.seeds = Address(frame.EXTRAS)  # in the first sample's row, one for each mask
        self.extra_size = 0
        self.learnt: set[Tensor] = set()  # those that depend on a weight, and so need slopes
        self._slopes: dict[Tensor, Tensor] = {}
        self._free: list[tuple[int, int]] = []
        self._held: dict[Tensor, tuple[int, int]] = {}

    def slopes(self, tensor: Tensor) -> tuple[Tensor, bool]:
        """Where a tensor's slopes go, and whether others are there already."""
        if adds := tensor in self._slopes:
            return self._slopes[tensor], adds
        if fitting := [block for block in self._free if block[0] >= tensor.length]:
            self._free.remove(block := min(fitting))
        else:
            block = tensor.length, self.layout.reserve(frame.SAMPLES, tensor.length).offset
        self._held[tensor] = block
        self._slopes[tensor] = replace(tensor, origin=Address(frame.SAMPLES, block[1] + tensor.margin))
        return self._slopes[tensor], False

    def totals(self, tensor: Tensor) -> Tensor:
        """A tensor's slopes, to add to."""
        slopes, adds = self.slopes(tensor)
        if not adds:
            self.clear(slopes)
        return slopes

    def go_back(self, tensor: Tensor, backward: Backward) -> None:
        if tensor in self._slopes:
            backward(self._slopes.pop(tensor))
            self._free.append(self._held.pop(tensor))

    def clear(self, tensor: Tensor) -> None:
        with self.each_sample(tensor) as (one,):
            self.code.call("moving.clear", one.origin + -one.margin, one.length // self.lanes)

    @contextmanager
    def each_sample(self, *tensors: Tensor, unless: bool = False) -> Iterator[Sequence[Tensor]]:
        if unless or all(tensor.count == 1 for tensor in tensors):
            yield tensors
            return
        with self.code.loop(COUNT) as loop:
            yield [tensor.sample(loop) for tensor in tensors]

    @contextmanager
    def panels(self, tensor: Tensor, most: int) -> Iterator[tuple[int | None, int, int]]:
        """A loop over the channels, at most so many vectors at a time. Gives it, its step, and that many vectors."""
        vectors = tensor.width // self.lanes
        width = largest_divisor(vectors, most * self.target.registers // 16)
        with self.code.loop(vectors // width) as loop:
            yield loop, width * self.lanes, width

    def sweep(self, kernel: str, tensors: Sequence[Tensor], *numbers: Argument, given: Sequence[Argument] = ()) -> None:
        """Call kernel(*planes, *given, grid, width, *numbers) so that it visits every position."""
        with innermost(self.code, axes_of(*tensors), [tensor.origin for tensor in tensors]) as (grid, planes):
            self.code.call(kernel, *planes, *given, grid, tensors[0].width // self.lanes, *numbers)

    def unclamp(self, slopes: Tensor, step: Step) -> None:
        if step.bounds != UNBOUNDED:
            self.sweep("elementwise.unclamp", [slopes, step.y], step.bounds)

    def sum_channels(self, slopes: Tensor, totals: Address | None) -> None:
        if totals is not None:
            with (
                self.each_sample(slopes, unless=slopes.positions == 1) as (some,),
                self.panels(some, 8) as (loop, floats, _),
            ):
                part = replace(some.at(loop, floats), width=floats)
                self.sweep("elementwise.channel_sums", [part], given=[totals.at(loop, floats)])
