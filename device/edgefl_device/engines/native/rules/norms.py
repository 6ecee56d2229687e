"""Group, batch and layer normalisation. The kernels' file explains their tables."""

from collections.abc import Sequence
from dataclasses import replace

from edgefl_device.engines.native.layers import BatchNorm, GroupNorm, LayerNorm, Norm
from edgefl_device.engines.native.layout import Parameter
from edgefl_device.engines.native.tensors import COUNT, Tensor
from edgefl_device.engines.native.writer import Backward, Step, Writer
from edgefl_kernels.training import frame
from edgefl_kernels.training.code import Address, Argument, Variable

_TOTAL, _THREAD = Variable(frame.TOTAL), Variable(frame.THREAD)


def group_norm(writer: Writer, layer: GroupNorm, step: Step) -> Backward:
    (gamma, beta), tables, x = _affine(writer, layer, step.x), _table(writer, step.x, frame.SAMPLES), step.x
    groups = layer.groups, x.channels // layer.groups, x.positions
    with writer.each_sample(step.y, x, tables) as (y, one, table):
        _sweep(writer, "moments", [one], [table])
        writer.code.call("norms.group_scales", table.origin, x.width, gamma.values, beta.values, groups, layer.epsilon)
        _sweep(writer, "scale_and_shift", [y, one], [table], step.function)

    def backward(slopes: Tensor) -> None:
        totals, adds = writer.slopes(x) if x in writer.learnt else (x, False)
        with writer.each_sample(totals, slopes, x, tables) as (total, slope, one, table):
            _sweep(writer, "slope_sums", [slope, one], [table, table], step.function)
            if x in writer.learnt:
                writer.code.call("norms.group_slopes", table.origin, x.width, gamma.values, groups)
                _sweep(writer, "input_slopes", [total, slope, one], [table], adds)
        _affine_slopes(writer, gamma, beta, tables, tables)

    return backward


def batch_norm(writer: Writer, layer: BatchNorm, step: Step) -> Backward:
    """Every thread works out the batch's statistics for itself, once all have summed their samples."""
    (gamma, beta), x, code, width = _affine(writer, layer, step.x), step.x, writer.code, step.x.width // writer.lanes
    table, tables = _table(writer, x, frame.OWN), _table(writer, x, frame.SAMPLES)
    everyone = _across(replace(tables, origin=replace(tables.origin, base=frame.BATCH)))
    statistics = tuple(writer.layout.channel_values(name, x.channels).values for name in (layer.mean, layer.variance))
    affine = gamma.values, beta.values, width, layer.epsilon
    if layer.batch:
        with writer.each_sample(x, tables) as (one, own):
            _sweep(writer, "moments", [one], [own])
        with writer.whole_batch(x):
            sizes = _TOTAL, width, x.positions
            code.call("norms.batch_moments", table.plane, everyone, statistics, sizes, layer.momentum, _THREAD)
            if layer.counter is not None:
                code.call("norms.count_batch", writer.layout.channel_values(layer.counter, 1).values, _THREAD)
            statistics = table.origin + frame.MEAN * x.width, table.origin + frame.SQUARES * x.width
            code.call("norms.batch_scales", table.plane, statistics, affine)
    else:
        code.call("norms.batch_scales", table.plane, statistics, affine)

    def normalise() -> None:
        with writer.each_sample(step.y, x, unless=x.positions == 1) as tensors:
            _sweep(writer, "scale_and_shift", tensors, [table], step.function)

    def backward(slopes: Tensor) -> None:
        with writer.each_sample(slopes, x, tables) as (slope, one, own):
            _sweep(writer, "slope_sums", [slope, one], [table, own], step.function)
        _affine_slopes(writer, gamma, beta, table, tables)
        if x in writer.learnt:
            if layer.batch:
                with writer.whole_batch(x):
                    code.call("norms.batch_slopes", table.plane, everyone, _TOTAL, width, x.positions)
            totals, adds = writer.slopes(x)
            with writer.each_sample(totals, slopes, x, unless=x.positions == 1) as tensors:
                _sweep(writer, "input_slopes", tensors, [table], adds)

    normalise()
    if step.y.origin.base == frame.PASSING:
        writer.redo[step.y] = normalise
    return backward


def layer_norm(writer: Writer, layer: LayerNorm, step: Step) -> Backward:
    (gamma, beta), x = _affine(writer, layer, step.x), step.x
    present, numbers = writer.layout.channel_values(None, x.channels, 1.0).values, (x.channels, layer.epsilon)
    writer.sweep("layer_norm.layer_norm", [step.y, x], numbers, given=[present, gamma.values, beta.values])

    def backward(slopes: Tensor) -> None:
        totals, adds = writer.slopes(x) if x in writer.learnt else (slopes, False)
        given = [present, gamma.values, *_sums(writer, gamma, beta, x.width)]
        writer.sweep("layer_norm.layer_norm_back", [totals, slopes, x], numbers, adds, given=given)

    return backward


def _affine(writer: Writer, layer: Norm, x: Tensor) -> tuple[Parameter, Parameter]:
    writer.work += 16 * x.positions * x.width
    return writer.layout.channel_values(layer.weight, x.channels, 1.0), writer.layout.channel_values(
        layer.bias, x.channels
    )


def _table(writer: Writer, x: Tensor, region: int) -> Tensor:
    return writer.layout.tensor((frame.NORM_ROWS, 1, x.channels), region=region)


def _across(tables: Tensor) -> Argument:
    """Tables as one plane, with a column for each sample."""
    return tables.origin, tables.strides[1], tables.strides[0]


def _sums(writer: Writer, gamma: Parameter, beta: Parameter, width: int) -> list[Address]:
    """Where their gradients go. Those of a frozen one go where nothing reads them."""
    return [each.slopes or writer.layout.reserve(frame.OWN, width) for each in (gamma, beta)]


def _affine_slopes(writer: Writer, gamma: Parameter, beta: Parameter, table: Tensor, tables: Tensor) -> None:
    if gamma.slopes or beta.slopes:
        sums, width = _sums(writer, gamma, beta, table.width), table.width // writer.lanes
        writer.code.call("norms.affine_slopes", *sums, _across(table), _across(tables), COUNT, width)


def _sweep(
    writer: Writer, kernel: str, tensors: Sequence[Tensor], tables: Sequence[Tensor], *numbers: Argument
) -> None:
    # Sums must stay in registers. The other sweeps wait on memory, which is fastest when it is read in order.
    with writer.panels(tensors[0], 4 if kernel in ("moments", "slope_sums") else 12) as (loop, floats, _):
        parts = [replace(each.at(loop, floats), width=floats) for each in tensors]
        writer.sweep(f"norms.{kernel}", parts, numbers, given=[table.at(loop, floats).plane for table in tables])
