"""Moving values between tensors."""

from collections.abc import Sequence

import numpy as np

from edgefl_device.engines.native.layer_list import UncoveredError
from edgefl_device.engines.native.layers import Arrange
from edgefl_device.engines.native.tensors import COUNT, Axis, Index, Tensor, axes_of, innermost, merged, strided
from edgefl_device.engines.native.writer import Backward, Step, Writer
from edgefl_kernels.training.code import Address, Code


def arrange(writer: Writer, layer: Arrange, step: Step) -> Backward:
    moves = []
    for run, x in zip(layer.runs, step.sources, strict=True):
        source, target = np.array([run.start]), np.array([run.to])
        for extent, source_stride, target_stride in run.axes:
            source = np.add.outer(source, source_stride * np.arange(extent)).ravel()
            target = np.add.outer(target, target_stride * np.arange(extent)).ravel()
        moves.append((x, step.y.places()[target], x.places()[source]))
        _move_places(writer, step.y, x, *moves[-1][1:], adds=False)

    def backward(slopes: Tensor) -> None:
        for x, in_y, in_x in moves:
            if x in writer.learnt:
                _move_places(writer, writer.totals(x), slopes, in_x, in_y, adds=True)

    return backward


def copy(writer: Writer, y: Tensor, x: Tensor, *, adds: bool) -> None:
    move(writer.code, y.origin, x.origin, merged([*axes_of(y, x), (x.width, (1, 1))]), adds=adds)


def move(code: Code, y: Address, x: Address, axes: Sequence[Axis], *, adds: bool) -> None:
    with innermost(code, axes, [y, x]) as (grid, planes):
        code.call("moving.move", *planes, grid, adds)


def _move_places(writer: Writer, y: Tensor, x: Tensor, in_y: Index, in_x: Index, *, adds: bool) -> None:
    axes = strided(in_y, in_x)
    if axes is None or len(axes) > 8:
        raise UncoveredError("it rearranges values irregularly")
    if axes and axes[-1][1] != (1, 1):
        axes.sort(key=lambda axis: int(axis[0]))  # type: ignore[arg-type]
    every: list[Axis] = [(COUNT, (y.strides[0], x.strides[0])), *(axes or [(1, (1, 1))])]
    move(writer.code, y.origin + int(in_y[0]), x.origin + int(in_x[0]), every, adds=adds)
