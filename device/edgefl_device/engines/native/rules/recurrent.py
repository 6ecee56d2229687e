"""An LSTM or GRU: one product for the whole input, and a product and a cell for each time step."""

from dataclasses import replace

import numpy as np

from edgefl_device.engines.native.layers import Recurrent
from edgefl_device.engines.native.layout import Parameter, with_holes
from edgefl_device.engines.native.matrix import Matrix
from edgefl_device.engines.native.tensors import COUNT, Tensor
from edgefl_device.engines.native.writer import Backward, Step, Writer
from edgefl_kernels.training.code import Argument

MARGINS = (0, 1, 0, 1)  # of its result: the state before the first step, in either direction
_TAPS = (0, 0)
_LEAST_PIECE = 12  # samples, to fill the tiles of a step's product


def recurrent(writer: Writer, layer: Recurrent, step: Step) -> Backward:
    layout, code, y, lstm = writer.layout, writer.code, step.y, layer.gates == 4
    steps, size, width = y.size[1], layer.gates * y.width, y.width // writer.lanes
    (into, into_bias), (onward, onward_bias) = (
        _weights(writer, layer, n, x, y.width) for n, x in enumerate((step.x, y))
    )
    gates, hidden = layout.tensor((1, steps, size)), layout.tensor((1, 1 if lstm else steps, size))
    writer.least_piece, sign = _LEAST_PIECE, -1 if layer.backwards else 1
    if lstm:
        hidden = replace(hidden, size=(1, steps), strides=(hidden.strides[0], 0, 0))
        cells, squashed = layout.tensor((1, steps, y.width), MARGINS), layout.tensor((1, steps, y.width))
        carried = layout.tensor((1, 1, y.width))

    def before(tensor: Tensor) -> Tensor:
        return replace(tensor, origin=tensor.origin + -sign * tensor.strides[2])

    def now(tensor: Tensor, loop: int | None, direction: int) -> Tensor:
        origin = tensor.origin + (steps - 1) * (direction < 0) * tensor.strides[2]
        return replace(tensor, origin=origin.at(loop, direction * tensor.strides[2]), size=(1, 1))

    def pair(tensor: Tensor) -> Argument:
        """The step before, and this one."""
        return before(tensor).origin, tensor.strides[0], sign * tensor.strides[2]

    def by_gate(tensor: Tensor) -> Argument:
        return tensor.origin, tensor.strides[0], y.width

    into.forward(gates, step.x, _TAPS, into_bias.values)
    with code.loop(steps) as t:
        onward.forward(now(hidden, t, sign), before(now(y, t, sign)), _TAPS, onward_bias.values)
        planes = pair(now(y, t, sign)), by_gate(now(gates, t, sign)), by_gate(now(hidden, t, sign))
        if lstm:
            code.call("recurrent.lstm", planes, pair(now(cells, t, sign)), now(squashed, t, sign).rows, COUNT, width)
        else:
            code.call("recurrent.gru", planes, COUNT, width)

    def backward(slopes: Tensor) -> None:
        onward_slopes = gates if lstm else hidden
        if lstm:
            writer.clear(carried)
        with code.loop(steps) as t:
            slope, gate = now(slopes, t, -sign), by_gate(now(gates, t, -sign))
            if lstm:
                kept = pair(now(cells, t, -sign)), now(squashed, t, -sign).rows, carried.rows
                code.call("recurrent.lstm_back", pair(slope), gate, kept, COUNT, width)
            else:
                code.call(
                    "recurrent.gru_back",
                    pair(slope),
                    pair(now(y, t, -sign)),
                    gate,
                    by_gate(now(hidden, t, -sign)),
                    COUNT,
                    width,
                )
            onward.pass_back(before(slope), now(onward_slopes, t, -sign), _TAPS, size, adds=True)
        for matrix, bias, own, x in ((onward, onward_bias, onward_slopes, before(y)), (into, into_bias, gates, step.x)):
            writer.sum_channels(own, bias.slopes)
            matrix.sum_slopes(own, x, _TAPS)
        if step.x in writer.learnt:
            totals, adds = writer.slopes(step.x)
            into.pass_back(totals, gates, _TAPS, size, adds=adds)

    return backward


def _weights(writer: Writer, layer: Recurrent, which: int, x: Tensor, width: int) -> tuple[Matrix, Parameter]:
    """Each gate's outputs are padded to whole vectors."""
    rows = np.arange(layer.gates * layer.hidden).reshape(layer.gates, layer.hidden)
    index = with_holes(rows * x.channels + np.arange(x.channels)[:, None, None], x.width, layer.gates, width)
    writer.work += x.positions * index.size
    matrix, bias = (
        Matrix(writer, layer.weights[which], index.reshape(1, 1, 1, x.width, -1), x.channels),
        layer.biases[which],
    )
    if bias is None:
        return matrix, writer.layout.channel_values(None, layer.gates * width)
    return matrix, writer.layout.parameter(bias, with_holes(rows, width))
