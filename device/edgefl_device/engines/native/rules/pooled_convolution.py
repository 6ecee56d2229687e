"""A convolution and the max pooling after it, as one layer whose backward pass visits only the winners."""

from edgefl_device.engines.native.layers import Convolution, Pooling
from edgefl_device.engines.native.layout import padded
from edgefl_device.engines.native.matrix import Matrix
from edgefl_device.engines.native.rules.arranging import move
from edgefl_device.engines.native.rules.convolution import matrix_of, taps_of, windows_of
from edgefl_device.engines.native.rules.pooling import find_winners, new_marks
from edgefl_device.engines.native.tensors import Axis, Tensor, largest_divisor
from edgefl_device.engines.native.writer import NEAR, Backward, Step, Writer
from edgefl_kernels.training import frame
from edgefl_kernels.training.code import Address, Code


def can_pool(layer: Convolution, pool: Pooling) -> bool:
    """With smaller windows, so many positions win that the whole products are faster."""
    simple = layer.groups == 1 and layer.dilation[1] == 1 and not pool.average and pool.padding == (0, 0)
    return simple and pool.stride[0] * pool.stride[1] >= 4


def pooled_convolution(writer: Writer, layer: Convolution, pool: Pooling, step: Step) -> Backward:
    layout, windows, taps = writer.layout, windows_of(layer, step.x), taps_of(layer, step.x)
    whole, marks = layout.tensor((*layer.size, layer.outputs), region=frame.OWN), new_marks(writer, step.y)
    matrix, _ = matrix_of(writer, layer, step.x, whole.width)
    bias = layout.channel_values(layer.bias, layer.outputs)
    with writer.each_sample(step.y, windows, marks) as (y, x, own):
        matrix.forward(whole, x, taps, bias.values)
        find_winners(writer, pool, y, whole, own, windows.strides[1:], step.bounds)

    def backward(slopes: Tensor) -> None:
        writer.unclamp(slopes, step)
        writer.sum_channels(slopes, bias.slopes)
        passes_back, run = step.x in writer.learnt, padded(layer.kernel[1] * matrix.depth, writer.lanes)
        size = matrix.outputs * layer.kernel[0] * run
        kernels, kernel_slopes = (layout.reserve(frame.OWN, size) for _ in range(2))
        if passes_back:
            _by_channel(writer, writer.prepare, matrix, kernels, matrix.weights.values, run, back=False)
        if matrix.weights.slopes:
            _by_channel(writer, writer.finish, matrix, kernel_slopes, matrix.weights.slopes, run, back=True)
            writer.finish.call("moving.clear", kernel_slopes, size // writer.lanes)

        totals = windows_of(layer, writer.totals(step.x)) if passes_back else windows
        corners = [each.windows(pool.size, pool.stride, (0, 0)) for each in (totals, windows)]
        rows = largest_divisor(pool.size[0], NEAR // ((1 + passes_back) * corners[0].strides[1]))
        room, vectors = writer.target.registers - 4, run // writer.lanes
        width = largest_divisor(vectors, room)
        found = [layout.reserve(frame.OWN, floats * (rows * pool.size[1] + 1)) for floats in (2, 1)]
        with writer.each_sample(*corners, slopes, marks) as tensors, writer.code.loop(pool.size[0] // rows) as band:
            back, x, own_slopes, own = (each.at(band, rows * each.strides[1]) for each in tensors)
            writer.code.call(
                "winners.winners_back",
                (kernel_slopes, back.origin, x.origin, kernels, own_slopes.origin, own.origin, *found),
                (layer.outputs, (rows, pool.size[1]), own_slopes.strides[1:], own.strides[1:], x.strides[1:]),
                ((layer.kernel[0], vectors), taps[0], (largest_divisor(layer.kernel[0], room // width), width)),
                (matrix.weights.slopes is not None, passes_back),
            )

    return backward


def _by_channel(
    writer: Writer, code: Code, matrix: Matrix, own: Address, panels: Address, run: int, *, back: bool
) -> None:
    """Copy the weights' panels to [output, row, a run of columns and inputs], or add such rows back to panels."""
    rows, panel, length = matrix.kernel[0], matrix.panel, matrix.kernel[1] * matrix.depth
    with code.loop(matrix.outputs // panel) as loop:
        own, panels = own.at(loop, panel * rows * run), panels.at(loop, panel * rows * length)
        if length != run:
            axes: list[Axis] = [(rows, (run, length * panel)), (length, (1, panel)), (panel, (rows * run, 1))]
            if back:
                move(code, panels, own, [(extent, strides[::-1]) for extent, strides in axes], adds=True)
            else:
                move(code, own, panels, axes, adds=False)
        elif back:
            code.call("moving.turn", (panels, panel, 0), (own, rows * run, 0), panel, rows * run // writer.lanes, 1)
        else:
            code.call("moving.turn", (own, rows * run, 0), (panels, panel, 0), rows * run, panel // writer.lanes, 0)
