"""ONNX's operators in torch. Each takes the node's attributes, then its inputs."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn import functional

Attributes = dict[str, Any]  # with the node's "outputs", counted, and whether it is "training"
Operator = Callable[..., Any]

# Inputs from this position on are sizes, axes or bounds: they arrive as NumPy arrays, and all others as tensors.
SETTINGS_FROM = dict.fromkeys(("Reshape", "Squeeze", "Unsqueeze", "Split", "Slice", "Pad", "Expand", "Dropout"), 1)
SETTINGS_FROM |= dict.fromkeys(("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "Clip", "Resize", "Pow"), 1)


def _plain(function: Callable[..., Tensor]) -> Operator:
    return lambda _, *inputs: function(*inputs)


def _ints(node: Attributes, name: str, given: Any) -> list[int]:
    """Later opsets take as an input what earlier ones took as an attribute."""
    return [int(each) for each in np.ravel(node.get(name, ()) if given is None else given)]


def _padded(node: Attributes, x: Tensor, kernel: Sequence[int], fill: float) -> tuple[Tensor, list[int]]:
    """The input and torch's padding. What is not the same on both sides is added here."""
    rank, mode = len(kernel), node.get("auto_pad", "NOTSET")
    pads = node.get("pads", [0] * 2 * rank)
    if mode.startswith("SAME"):
        sides = zip(
            x.shape[2:], kernel, node.get("strides", [1] * rank), node.get("dilations", [1] * rank), strict=True
        )
        totals = [max((-(-n // stride) - 1) * stride + (k - 1) * gap + 1 - n, 0) for n, k, stride, gap in sides]
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        pads = less + more if mode == "SAME_UPPER" else more + less
    if pads[:rank] == pads[rank:]:
        return x, pads[:rank]
    return functional.pad(x, _torch_order(pads), value=fill), [0] * rank


def _torch_order(pads: Sequence[int]) -> list[int]:
    rank = len(pads) // 2
    return [pads[axis + side] for axis in reversed(range(rank)) for side in (0, rank)]


def _conv(node: Attributes, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    x, padding = _padded(node, x, weight.shape[2:], 0)
    settings = node.get("strides", 1), padding, node.get("dilations", 1), node.get("group", 1)
    return getattr(functional, f"conv{x.ndim - 2}d")(x, weight, bias, *settings)


def _conv_transpose(node: Attributes, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    settings = node.get("strides", 1), 0, node.get("output_padding", 0), node.get("group", 1), node.get("dilations", 1)
    y = getattr(functional, f"conv_transpose{x.ndim - 2}d")(x, weight, bias, *settings)
    return functional.pad(y, [-pad for pad in _torch_order(node.get("pads", []))])


def _max_pool(node: Attributes, x: Tensor) -> Any:
    x, padding = _padded(node, x, node["kernel_shape"], float(np.finfo(np.float32).min))
    settings = node.get("strides", 1), padding, node.get("dilations", 1), bool(node.get("ceil_mode"))
    return getattr(functional, f"max_pool{x.ndim - 2}d")(x, node["kernel_shape"], *settings)


def _average_pool(node: Attributes, x: Tensor) -> Any:
    x, padding = _padded(node, x, node["kernel_shape"], 0)
    settings = node.get("strides", 1), padding, bool(node.get("ceil_mode")), bool(node.get("count_include_pad"))
    return getattr(functional, f"avg_pool{x.ndim - 2}d")(x, node["kernel_shape"], *settings)


def _gemm(node: Attributes, left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    product = (left.T if node.get("transA") else left) @ (right.T if node.get("transB") else right)
    scaled: Tensor = product * node.get("alpha", 1)
    return scaled if bias is None else scaled + bias * node.get("beta", 1)


def _layer_norm(node: Attributes, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return functional.layer_norm(x, x.shape[node.get("axis", -1) :], weight, bias, node.get("epsilon", 1e-5))


def _group_norm(node: Attributes, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.group_norm(x, node.get("num_groups", x.shape[1]), weight, bias, node.get("epsilon", 1e-5))


def _reshape(node: Attributes, x: Tensor, shape: Any) -> Tensor:
    sizes = [x.shape[axis] if size == 0 else size for axis, size in enumerate(_ints(node, "shape", shape))]
    return x.reshape(sizes)


def _squeeze(node: Attributes, x: Tensor, axes: Any = None) -> Tensor:
    return x.squeeze(_ints(node, "axes", axes) or list(range(1, x.ndim)))


def _unsqueeze(node: Attributes, x: Tensor, axes: Any = None) -> Tensor:
    places = _ints(node, "axes", axes)
    return reduce(Tensor.unsqueeze, sorted(place % (x.ndim + len(places)) for place in places), x)


def _split(node: Attributes, x: Tensor, sizes: Any = None) -> tuple[Tensor, ...]:
    axis = node.get("axis", 0)
    return torch.split(x, _ints(node, "split", sizes) or -(-x.shape[axis] // node["outputs"]), axis)


def _slice(
    node: Attributes, x: Tensor, starts: Any = None, ends: Any = None, axes: Any = None, steps: Any = None
) -> Tensor:
    first, last = _ints(node, "starts", starts), _ints(node, "ends", ends)
    along, strides = _ints(node, "axes", axes) or range(len(first)), _ints(node, "steps", steps) or [1] * len(first)
    for axis, start, end, step in zip(along, first, last, strides, strict=True):
        if step > 0:
            x = x[(slice(None),) * (axis % x.ndim) + (slice(start, end, step),)]
        else:
            x = x.index_select(axis, torch.tensor(range(x.shape[axis])[start:end:step]))
    return x


def _gather(node: Attributes, x: Tensor, positions: Tensor) -> Tensor:
    return x[(slice(None),) * (node.get("axis", 0) % x.ndim) + (positions.long(),)]


def _pad(node: Attributes, x: Tensor, pads: Any = None, fill: Any = None) -> Tensor:
    amounts, mode = _torch_order(_ints(node, "pads", pads)), node.get("mode", "constant")
    if mode == "constant":
        return functional.pad(x, amounts, value=node.get("value", 0.0) if fill is None else fill.item())
    return functional.pad(x, amounts[:-4], {"edge": "replicate", "wrap": "circular"}.get(mode, "reflect"))


def _reduce(function: Callable[..., Tensor], node: Attributes, x: Tensor, axes: Any = None) -> Tensor:
    return function(x, _ints(node, "axes", axes) or list(range(x.ndim)), keepdim=bool(node.get("keepdims", 1)))


def _clip(node: Attributes, x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    bounds: list[Any] = [
        node.get(name) if given is None else given.item() for name, given in (("min", low), ("max", high))
    ]
    return x.clamp(*bounds) if None in bounds else functional.hardtanh(x, *bounds)


def _resize(node: Attributes, x: Tensor, _: Any = None, scales: Any = None, sizes: Any = None) -> Any:
    size = (sizes if sizes is not None else np.array(x.shape) * scales)[2:].astype(int).tolist()
    if node.get("mode", "nearest") == "nearest":
        return functional.interpolate(x, size)
    corners = node.get("coordinate_transformation_mode") == "align_corners"
    return functional.interpolate(x, size, mode="linear" if x.ndim == 3 else "bilinear", align_corners=corners)


def _dropout(node: Attributes, x: Tensor, ratio: Any = None, _: Any = None) -> Tensor:
    return functional.dropout(x, node.get("ratio", 0.5) if ratio is None else ratio.item(), node["training"])


def _cast(node: Attributes, x: Tensor) -> Tensor:
    kind = onnx.helper.tensor_dtype_to_np_dtype(node["to"]).kind
    return x.to({"b": torch.bool, "i": torch.int64, "u": torch.int64}.get(kind, torch.float32))


_SAME_NAME = "Abs Cos Erf Exp Log Neg Reciprocal Relu Selu Sigmoid Sin Sqrt Tanh MatMul Where"

OPERATORS: dict[str, Operator] = {
    **{name: _plain(getattr(torch, name.lower())) for name in _SAME_NAME.split()},
    **{name: _plain(getattr(functional, name.lower())) for name in ("HardSwish", "Mish", "Softplus", "Softsign")},
    **{name: _plain(getattr(operator, name.lower())) for name in ("Add", "Sub", "Mul")},
    "Div": _plain(operator.truediv),
    "Equal": _plain(operator.eq),
    "Greater": _plain(operator.gt),
    "Less": _plain(operator.lt),
    "Identity": lambda _, x: x,
    "Pow": lambda _, x, exponent: x ** exponent.item(),
    "Max": lambda _, *inputs: reduce(torch.maximum, inputs),
    "Min": lambda _, *inputs: reduce(torch.minimum, inputs),
    "Sum": lambda _, *inputs: reduce(operator.add, inputs),
    "LeakyRelu": lambda node, x: functional.leaky_relu(x, node.get("alpha", 0.01)),
    "Elu": lambda node, x: functional.elu(x, node.get("alpha", 1.0)),
    "Gelu": lambda node, x: functional.gelu(x, approximate=node.get("approximate", "none")),
    "HardSigmoid": lambda node, x: (x * node.get("alpha", 0.2) + node.get("beta", 0.5)).clamp(0, 1),
    "PRelu": lambda _, x, slope: torch.where(x > 0, x, x * slope),
    "Softmax": lambda node, x: x.softmax(node.get("axis", -1)),
    "LogSoftmax": lambda node, x: x.log_softmax(node.get("axis", -1)),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Gemm": _gemm,
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "GlobalAveragePool": lambda _, x: x.mean(list(range(2, x.ndim)), keepdim=True),
    "GlobalMaxPool": lambda _, x: x.amax(list(range(2, x.ndim)), keepdim=True),
    "LayerNormalization": _layer_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _group_norm,
    "Flatten": lambda node, x: x.reshape(math.prod(x.shape[: node.get("axis", 1)]), -1),
    "Reshape": _reshape,
    "Transpose": lambda node, x: x.permute(node.get("perm") or list(range(x.ndim))[::-1]),
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Expand": lambda node, x, shape: x.expand(np.broadcast_shapes(x.shape, _ints(node, "shape", shape))),
    "Concat": lambda node, *inputs: torch.cat(inputs, node["axis"]),
    "Split": _split,
    "Slice": _slice,
    "Gather": _gather,
    "Pad": _pad,
    "Resize": _resize,
    "ReduceMean": partial(_reduce, torch.mean),
    "ReduceSum": partial(_reduce, torch.sum),
    "ReduceMax": partial(_reduce, torch.amax),
    "ReduceMin": partial(_reduce, torch.amin),
    "Clip": _clip,
    "Dropout": _dropout,
    "Cast": _cast,
    "CastLike": lambda _, x, like: x.to(like.dtype),
}
