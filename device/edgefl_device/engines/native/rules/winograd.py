"""A convolution that is three columns wide, in half the multiplications. The kernels' file has the transforms."""

from dataclasses import replace

from edgefl_device.engines.native.layers import Convolution
from edgefl_device.engines.native.rules.convolution import matrix_of
from edgefl_device.engines.native.tensors import Tensor
from edgefl_device.engines.native.writer import Backward, Step, Writer

_TILE, _TERMS = 4, 6
_LEAST_POSITIONS, _LEAST_DEPTH = 128, 48  # below these, the transforms take what the products save
_FEW_WEIGHTS = 64 * 64  # in a tap. Their terms stay in the cache, so half the positions will do


def gains(layer: Convolution, x: Tensor, lanes: int) -> bool:
    plain = layer.groups == 1 and layer.stride == layer.dilation == (1, 1) and layer.kernel[1] == 3
    least = _LEAST_POSITIONS // (2 if x.channels * layer.outputs <= _FEW_WEIGHTS else 1)
    large = layer.size[0] * layer.size[1] >= least and layer.kernel[0] * x.channels >= _LEAST_DEPTH
    covers = all(layer.size[n] + layer.kernel[n] - 1 >= x.size[n] + layer.padding[n] for n in (0, 1))
    return plain and large and covers and layer.size[1] % _TILE == x.width % lanes == 0


def winograd(writer: Writer, layer: Convolution, step: Step) -> Backward:
    layout, code, lanes, reach = writer.layout, writer.code, writer.lanes, layer.kernel[0] - 1
    (matrix, outputs), bias = (
        matrix_of(writer, layer, step.x, step.y.width),
        layout.channel_values(layer.bias, layer.outputs),
    )
    terms, (rows, tiles) = matrix.by_columns(_TERMS), (layer.size[0], layer.size[1] // _TILE)
    block, runs = matrix.depth * matrix.panel, matrix.outputs // matrix.panel * layer.kernel[0]
    in_terms, in_taps, sizes = (block, runs * block), (3 * block, block), (runs, block // lanes)
    writer.prepare.call("winograd.taps", (terms.weights.values, in_terms), (matrix.weights.values, in_taps), sizes)
    inputs = layout.scratch("inputs", (rows + reach, tiles, _TERMS * step.x.width))
    products = layout.scratch("products", (rows, tiles, _TERMS * step.y.width), (reach, 0, reach, 0))
    windows, taps = replace(inputs, size=(rows, tiles)), (inputs.strides[1], 0)

    def transform(x: Tensor) -> None:
        corner = x.windows(x.size, (1, 1), layer.padding)
        code.call("winograd.inputs", inputs.plane, corner.plane, inputs.size, x.width // lanes)

    with writer.each_sample(step.y, step.x) as (y, x):
        transform(x)
        terms.forward(products, windows, taps, None)
        code.call(
            "winograd.outputs", y.plane, products.plane, bias.values, products.size, y.width // lanes, step.bounds
        )

    def backward(slopes: Tensor) -> None:
        writer.unclamp(slopes, step)
        writer.sum_channels(slopes, bias.slopes)
        totals, adds = writer.slopes(step.x) if step.x in writer.learnt else (step.x, False)
        with writer.each_sample(totals, slopes, step.x) as (total, slope, x):
            code.call("winograd.outputs_back", products.plane, slope.plane, products.size, slope.width // lanes)
            if terms.weights.slopes:
                transform(x)
                terms.sum_slopes(products, windows, taps)
            if step.x in writer.learnt:
                real = (x.size[0], tiles), (1, 1), (-layer.padding[0], 0)
                terms.gather_back(own := inputs.windows(*real), products.windows(*real), outputs)
                corner = total.windows(x.size, (1, 1), (0, layer.padding[1]))
                code.call("winograd.inputs_back", corner.plane, own.plane, own.size, x.width // lanes, adds)
        if matrix.weights.slopes and terms.weights.slopes:
            writer.finish.call(
                "winograd.taps_back", (matrix.weights.slopes, in_taps), (terms.weights.slopes, in_terms), sizes
            )

    return backward
