"""Max and average pooling."""

from edgefl_device.engines.native.layers import Pair, Pooling
from edgefl_device.engines.native.tensors import Tensor
from edgefl_device.engines.native.writer import Backward, Bounds, Step, Writer
from edgefl_kernels.training.code import Argument


def pool(writer: Writer, layer: Pooling, step: Step) -> Backward:
    return (_average if layer.average else _maximum)(writer, layer, step)


def find_winners(
    writer: Writer, layer: Pooling, y: Tensor, x: Tensor, marks: Tensor, mark: Pair, bounds: Bounds
) -> None:
    """For one sample."""
    planes, width = (y.plane, x.plane, marks.plane), x.width // writer.lanes
    writer.code.call("pooling.maximum", planes, y.size, width, _windows(layer, x), mark, writer.training, bounds)


def new_marks(writer: Writer, y: Tensor) -> Tensor:
    return writer.layout.tensor((*y.size, y.channels)) if writer.training else y


def _windows(layer: Pooling, x: Tensor) -> Argument:
    return x.size, layer.kernel, layer.stride, layer.padding


def _maximum(writer: Writer, layer: Pooling, step: Step) -> Backward:
    marks = new_marks(writer, step.y)
    with writer.each_sample(step.y, step.x, marks) as (y, x, own):
        find_winners(writer, layer, y, x, own, (layer.kernel[1], 1), step.bounds)

    def backward(slopes: Tensor) -> None:
        writer.unclamp(slopes, step)
        with writer.each_sample(slopes, writer.totals(step.x), marks) as tensors:
            planes = [each.plane for each in tensors]
            writer.code.call(
                "pooling.maximum_back", *planes, slopes.size, slopes.width // writer.lanes, _windows(layer, step.x)
            )

    return backward


def _average(writer: Writer, layer: Pooling, step: Step) -> Backward:
    def call(kernel: str, y: Tensor, x: Tensor) -> None:
        with writer.each_sample(y, x) as tensors, writer.panels(x, 8) as (loop, floats, width):
            planes = [each.at(loop, floats).plane for each in tensors]
            writer.code.call(kernel, *planes, y.size, width, _windows(layer, x), float(layer.divisor))

    call("pooling.average", step.y, step.x)
    return lambda slopes: call("pooling.average_back", slopes, writer.totals(step.x))
