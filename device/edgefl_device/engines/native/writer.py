"""What the rules write a network's passes with."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from edgefl_device.engines.native.layers import Activation
from edgefl_device.engines.native.layout import Layout
from edgefl_device.engines.native.tensors import COUNT, Tensor, axes_of, innermost, largest_divisor
from edgefl_device.program import Program
from edgefl_kernels.training import frame
from edgefl_kernels.training.code import FRAME, Address, Argument, Code, Pass
from edgefl_kernels.training.cpu import Cpu

Bounds = tuple[float, float]
Backward = Callable[[Tensor], None]  # writes a layer's backward pass, given the slopes of its result

UNBOUNDED = (-math.inf, math.inf)
NEAR = 6 << 10  # floats that the first-level cache holds with room to spare
_PIECE_VALUES, _MOST_PIECE = (
    96 << 10,
    64,
)  # what stays in a second-level cache, and what no product gains from exceeding


@dataclass(frozen=True)
class Step:
    """A layer's tensors. The `activation` after it may have been merged into it; only a norm takes any but a clamp."""

    y: Tensor
    sources: tuple[Tensor, ...]
    activation: Activation | None = None

    @property
    def function(self) -> tuple[int, float, float]:
        own = self.activation
        return (frame.ACTIVATIONS.index(own.function), own.a, own.b) if own else (frame.CLAMP, *UNBOUNDED)

    @property
    def bounds(self) -> Bounds:
        return self.function[1:]

    @property
    def x(self) -> Tensor:
        return self.sources[0]

    @property
    def values(self) -> int:
        return sum(tensor.length for tensor in (self.y, *self.sources))


class Writer:
    """`code` runs for each piece of a batch, `prepare` before the batch and `finish` after it.

    BatchNorm needs a batch whole, and cuts `code` into stages. Each of those takes the batch in pieces of its own.
    """

    def __init__(self, program: Program, target: Cpu, layout: Layout, *, training: bool) -> None:
        self.program, self.target, self.layout, self.training = program, target, layout, training
        self.lanes = target.lanes
        self.prepare, self.code, self.finish = Code(), Code(), Code()
        self.work = 0  # about the multiplications that a sample takes forward
        self.least_piece = 1
        self.seeds = Address(frame.EXTRAS)  # in the first sample's row, one for each mask
        self.extra_size = 0
        self.learnt: set[Tensor] = set()  # those that depend on a weight, and so need slopes
        self._slopes: dict[Tensor, Tensor] = {}
        self.passing: set[Tensor] = set()  # those whose slopes are made and used within one stage
        self.redo: dict[Tensor, Callable[[], None]] = {}  # how to make again a tensor that is not kept
        self.stages: dict[str, Code] = {}
        self.stage_values = self.stage_weights = 0  # the floats that the open stage visits: for each sample, and once
        self._staged = Code()
        self._free: dict[int, list[tuple[int, int]]] = {frame.SAMPLES: [], frame.PASSING: []}
        self._held: dict[Tensor, tuple[int, int]] = {}

    def piece(self, values: int, weights: int) -> int:
        """The samples to take at once. Each piece goes over the weights, which must be worth its while."""
        return min(max(max(_PIECE_VALUES, 4 * weights) // max(values, 1), self.least_piece), _MOST_PIECE)

    @contextmanager
    def whole_batch(self, x: Tensor) -> Iterator[None]:
        """What is written within runs when every thread has brought all its samples as far as x."""
        self._end_stage()
        self.stage_values, self.stage_weights = 2 * x.length, 0
        self.code.call("system.meet", FRAME)
        yield
        self._staged.body += self.code.cut().body

    def whole(self) -> Code:
        """All that was written to `code`."""
        if self.stages:
            self._end_stage()
        return self._staged if self.stages else self.code

    def _end_stage(self) -> None:
        self.stages[name := f"stage{len(self.stages)}"] = self.code.cut()
        self._staged.call("steps.in_pieces", FRAME, Pass(name), self.piece(2 * self.stage_values, self.stage_weights))

    def slopes(self, tensor: Tensor) -> tuple[Tensor, bool]:
        """Where a tensor's slopes go, and whether others are there already."""
        if adds := tensor in self._slopes:
            return self._slopes[tensor], adds
        base = frame.PASSING if tensor in self.passing else frame.SAMPLES
        if fitting := [block for block in self._free[base] if block[0] >= tensor.length]:
            self._free[base].remove(block := min(fitting))
        else:
            block = tensor.length, self.layout.reserve(frame.SAMPLES, tensor.length).offset
        self._held[tensor] = block
        self._slopes[tensor] = replace(tensor, origin=Address(base, block[1] + tensor.margin))
        return self._slopes[tensor], False

    def totals(self, tensor: Tensor) -> Tensor:
        """A tensor's slopes, to add to."""
        slopes, adds = self.slopes(tensor)
        if not adds:
            self.clear(slopes)
        return slopes

    def go_back(self, step: Step, backward: Backward) -> None:
        if step.y in self._slopes:
            if step.sources and step.x in self.redo:
                self.redo[step.x]()
            self.stage_values += step.values
            backward(self._slopes.pop(step.y))
            self._free[frame.PASSING if step.y in self.passing else frame.SAMPLES].append(self._held.pop(step.y))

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
