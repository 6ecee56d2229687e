"""Products of two tensors, and softmax."""

from edgefl_device.engines.native.layers import Product, Softmax
from edgefl_device.engines.native.matrix import panel_of, product
from edgefl_device.engines.native.rules.arranging import move
from edgefl_device.engines.native.tensors import Tensor
from edgefl_device.engines.native.writer import Backward, Step, Writer
from edgefl_kernels.training import frame


def tensor_product(writer: Writer, layer: Product, step: Step) -> Backward:
    left, right = step.sources
    writer.work += step.y.positions * step.y.width * left.channels

    def multiply(y: Tensor, a: Tensor, b: Tensor, *, turned: bool = False, adds: bool = False) -> None:
        """One sample's. With `turned`, a is read about its diagonal."""
        panel, (down, across) = panel_of(writer, y.width), (a.strides[2], 1)[:: -1 if turned else 1]
        with writer.code.loop(y.size[0]) as row, writer.code.loop(y.width // panel) as part:
            into, first, second = (each.origin.at(row, each.strides[1]) for each in (y, a, b))
            sizes = [(y.size[1], (y.strides[2], down))], [(b.size[1], (across, b.strides[2]))]
            start = frame.ITSELF if adds else frame.ZERO
            product(writer, into.at(part, panel), first, second.at(part, panel), *sizes, panel, start)

    with writer.each_sample(step.y, left, right) as tensors:
        multiply(*tensors)

    def backward(slopes: Tensor) -> None:
        if left in writer.learnt:
            totals, adds = writer.slopes(left)
            turned = writer.layout.scratch("turned", (right.size[0], right.channels, right.size[1]))
            with writer.each_sample(totals, slopes, right) as (total, slope, b):
                strides = (turned.strides[1], b.strides[1]), (1, b.strides[2]), (turned.strides[2], 1)
                move(
                    writer.code,
                    turned.origin,
                    b.origin,
                    [*zip((*b.size, b.channels), strides, strict=True)],
                    adds=False,
                )
                multiply(total, slope, turned, adds=adds)
        if right in writer.learnt:
            totals, adds = writer.slopes(right)
            with writer.each_sample(totals, left, slopes) as tensors:
                multiply(*tensors, turned=True, adds=adds)

    return backward


def softmax(writer: Writer, layer: Softmax, step: Step) -> Backward:
    present = writer.layout.channel_values(None, step.x.channels, 1.0).values
    writer.sweep("softmax.softmax", [step.y, step.x], layer.factor, given=[present])

    def backward(slopes: Tensor) -> None:
        totals, adds = writer.slopes(step.x)
        writer.sweep("softmax.softmax_back", [totals, slopes, step.y], layer.factor, adds)

    return backward
