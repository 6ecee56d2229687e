"""The kinds of layer that the native engine runs. Kernels check no bounds, so each layer checks all that it names.

A tensor is one sample's, as [rows, columns, channels]. Tensor 0 is the normalised sample, flat, and tensor n is the
result of the n-th layer. Parameters are named by their slots in the program.
"""

import math
from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import astuple

from edgefl_device.program import Program, Slot
from edgefl_kernels.training.frame import ACTIVATIONS

MOST_VALUES = 1 << 22  # in a tensor with its margins, so that a float can hold any place in it
MOST_WEIGHTS = 1 << 25  # in a layer, were it not grouped

Count = Annotated[int, Meta(ge=0, le=MOST_VALUES)]
Pair = tuple[Count, Count]
Shape = tuple[Count, Count, Count]


def require(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(what)


def _holds(program: Program, name: str | None, size: int) -> None:
    if name is not None:
        sizes = [slot.size for slot in (*program.weights, *program.buffers, *program.constants) if slot.name == name]
        require(sizes == [size], f"the program has no tensor {name!r:.60} of {size} values")


class Layer(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag_field="kind"):
    """Checkpoints store its tag and its fields' names."""

    sources: tuple[Count, ...]

    def result(self, program: Program, *shapes: Shape) -> Shape:
        """Its shape, given those of the sources. Raises ValueError unless all fits."""
        raise NotImplementedError

    def names(self, slots: Iterable[Slot]) -> bool:
        """Whether it reads any of those tensors."""
        named = [name for value in astuple(self) for name in (value if isinstance(value, tuple) else [value])]
        return any(slot.name in named for slot in slots)


class Run(Struct, frozen=True, forbid_unknown_fields=True):
    """Values that move together. Each axis is a length, a stride in the source and a stride in the result."""

    start: Count
    to: Count
    axes: tuple[Shape, ...]


class Arrange(Layer, frozen=True, kw_only=True, tag="Arrange"):
    """Reshapes, transposes, slices, pads and joins, by a run from each source. What no run reaches is zero."""

    shape: Shape
    runs: tuple[Run, ...]

    def result(self, program: Program, *shapes: Shape) -> Shape:
        require(1 <= len(self.runs) == len(shapes) <= 32, "it needs a run for each source")
        lengths = [math.prod(axis[0] for axis in run.axes) for run in self.runs]
        require(min(lengths) > 0 and sum(lengths) <= math.prod(self.shape), "its runs do not fit")
        for run, shape in zip(self.runs, shapes, strict=True):
            require(len(run.axes) <= 8, "a run has too many axes")
            for side, first, size in ((1, run.start, math.prod(shape)), (2, run.to, math.prod(self.shape))):
                require(first + sum((axis[0] - 1) * axis[side] for axis in run.axes) < size, "a run passes the end")
        return self.shape


class Held(Layer, frozen=True, kw_only=True, tag="Held"):
    """Values of one of the program's tensors, such as a position's embedding, the same for every sample."""

    name: str
    size: Count
    shape: Shape
    run: Run

    def result(self, program: Program, *shapes: Shape) -> Shape:
        require(not shapes, "it has a source")
        _holds(program, self.name, self.size)
        return Arrange(sources=(), shape=self.shape, runs=(self.run,)).result(program, (1, 1, self.size))


class Window(Layer, frozen=True, kw_only=True):
    kernel: Pair
    size: Pair  # of the result
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)  # before the first row and column; `size` implies what follows the last


class Convolution(Window, frozen=True, kw_only=True, tag="Convolution"):
    """A dense layer too, whose kernel is the whole tensor or one position."""

    weight: str
    bias: str | None
    outputs: Count
    dilation: Pair = (1, 1)
    groups: Count = 1
    channels_last: bool = False  # the weight is [outputs, rows, columns, inputs], not torch's usual

    def margins(self, shape: Shape) -> tuple[int, int, int, int]:
        """The zeros that it reads above, to the left of, below and to the right of a tensor."""
        reach = [(self.size[n] - 1) * self.stride[n] + (self.kernel[n] - 1) * self.dilation[n] + 1 for n in (0, 1)]
        below, right = (max(0, reach[n] - self.padding[n] - shape[n]) for n in (0, 1))
        return *self.padding, below, right

    def result(self, program: Program, *shapes: Shape) -> Shape:
        (shape,) = shapes
        require(
            min(*self.kernel, *self.size, *self.stride, *self.dilation, self.outputs, self.groups) > 0, "a size is 0"
        )
        require(shape[2] % self.groups == self.outputs % self.groups == 0, "the groups do not divide the channels")
        top, left, below, right = self.margins(shape)
        require((top + shape[0] + below) * (left + shape[1] + right) * shape[2] <= MOST_VALUES, "too much padding")
        weights = math.prod(self.kernel) * shape[2] * self.outputs
        require(weights <= MOST_WEIGHTS, "too many weights")
        _holds(program, self.weight, weights // self.groups)
        _holds(program, self.bias, self.outputs)
        return *self.size, self.outputs


class Pooling(Window, frozen=True, kw_only=True, tag="Pool"):
    average: bool = False
    divisor: Count = 0  # of an average; 0 counts the values within the tensor

    def result(self, program: Program, *shapes: Shape) -> Shape:
        (shape,) = shapes
        require(min(*self.kernel, *self.size, *self.stride) > 0 and math.prod(self.kernel) <= MOST_VALUES, "a size")
        for n in (0, 1):
            last = (self.size[n] - 1) * self.stride[n] - self.padding[n]
            require(self.padding[n] < self.kernel[n] and last < shape[n], "a window lies outside the tensor")
        return *self.size, shape[2]


class Norm(Layer, frozen=True, kw_only=True):
    weight: str | None
    bias: str | None
    epsilon: float

    def result(self, program: Program, *shapes: Shape) -> Shape:
        (shape,) = shapes
        require(0 < self.epsilon < math.inf, "its epsilon")
        _holds(program, self.weight, shape[2])
        _holds(program, self.bias, shape[2])
        return shape


class LayerNorm(Norm, frozen=True, kw_only=True, tag="LayerNorm"):
    """Over the channels at each position."""


class GroupNorm(Norm, frozen=True, kw_only=True, tag="GroupNorm"):
    groups: Count

    def result(self, program: Program, *shapes: Shape) -> Shape:
        shape = super().result(program, *shapes)
        require(self.groups and shape[2] % self.groups == 0, "the groups do not divide the channels")
        return shape


class BatchNorm(Norm, frozen=True, kw_only=True, tag="BatchNorm"):
    mean: str
    variance: str
    batch: bool  # it uses the batch's statistics, and moves the running ones toward them
    momentum: float = 0.0
    counter: str | None = None

    def result(self, program: Program, *shapes: Shape) -> Shape:
        shape = super().result(program, *shapes)
        for name, size in ((self.mean, shape[2]), (self.variance, shape[2]), (self.counter, 1)):
            _holds(program, name, size)
            require(not self.batch or name in (None, *(slot.name for slot in program.buffers)), "it needs buffers")
        require(0 <= self.momentum <= 1 and (program.batch_statistics or not self.batch), "its batch statistics")
        return shape


class Activation(Layer, frozen=True, kw_only=True, tag="Activation"):
    function: str
    a: float = 0.0  # the lower bound of "clamp", the factor of "affine", or the negative side's
    b: float = 0.0  # the upper bound, or the term

    def result(self, program: Program, *shapes: Shape) -> Shape:
        (shape,) = shapes
        require(self.function in ACTIVATIONS, f"the function {self.function!r:.40} is unknown")
        require(not math.isnan(self.a) and not math.isnan(self.b), "a bound is no number")
        return shape


class Dropout(Layer, frozen=True, kw_only=True, tag="Dropout"):
    mask: Count
    numbering: Shape  # the strides by which that mask of the program counts the tensor's values

    def result(self, program: Program, *shapes: Shape) -> Shape:
        (shape,) = shapes
        require(self.mask < len(program.masks) and program.masks[self.mask].keep > 0, "the program has no such mask")
        return shape


class Add(Layer, frozen=True, kw_only=True, tag="Add"):
    def result(self, program: Program, *shapes: Shape) -> Shape:
        first, second = shapes
        require(first == second, "the shapes differ")
        return first


class Multiply(Layer, frozen=True, kw_only=True, tag="Multiply"):
    """The second tensor may have one position, which then scales all."""

    def result(self, program: Program, *shapes: Shape) -> Shape:
        first, second = shapes
        require(second in (first, (1, 1, first[2])), "the shapes differ")
        return first


class Product(Layer, frozen=True, kw_only=True, tag="Product"):
    """For each row, the matrix product of the two tensors' columns and channels."""

    def result(self, program: Program, *shapes: Shape) -> Shape:
        first, second = shapes
        require(first[::2] == second[:2], "the shapes differ")
        return *first[:2], second[2]


class Softmax(Layer, frozen=True, kw_only=True, tag="Softmax"):
    """Over the channels at each position, of `factor` times the values."""

    factor: float = 1.0

    def result(self, program: Program, *shapes: Shape) -> Shape:
        (shape,) = shapes
        require(math.isfinite(self.factor), "its factor")
        return shape


class Recurrent(Layer, frozen=True, kw_only=True, tag="Recurrent"):
    """One direction of one layer of an LSTM (4 gates) or a GRU (3), along the columns, from a state of zeros."""

    gates: Count
    hidden: Count
    backwards: bool
    weights: tuple[str, str]  # the input's, then the state's
    biases: tuple[str | None, str | None]

    def result(self, program: Program, *shapes: Shape) -> Shape:
        ((rows, steps, inputs),) = shapes
        size = self.gates * self.hidden
        require(rows == 1 and self.gates in (3, 4) and 0 < size * steps <= MOST_VALUES, "its sizes")
        for weight, bias, width in zip(self.weights, self.biases, (inputs, self.hidden), strict=True):
            require(size * width <= MOST_WEIGHTS, "too many weights")
            _holds(program, weight, size * width)
            _holds(program, bias, size)
        return 1, steps, self.hidden


_Norms = LayerNorm | GroupNorm | BatchNorm
_ByValue = Activation | Dropout | Add | Multiply
AnyLayer = Arrange | Held | Convolution | Pooling | _Norms | _ByValue | Product | Softmax | Recurrent
