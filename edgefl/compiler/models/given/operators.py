"""ONNX's operators in torch. Each takes the node's attributes, then its inputs."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn import functional

from edgefl.compiler.models.given import spatial
from edgefl.compiler.models.given.recurrent import USUAL_ACTIVATIONS, step_by_step
from edgefl.compiler.models.given.spatial import Attributes, ints

Operator = Callable[..., Any]

# Inputs from this position on are sizes, axes or bounds: they arrive as NumPy arrays, and all others as tensors.
SETTINGS_FROM = dict.fromkeys(("Reshape", "Squeeze", "Unsqueeze", "Split", "Slice", "Pad", "Expand", "Dropout"), 1)
SETTINGS_FROM |= dict.fromkeys(("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "Clip", "Resize", "Pow"), 1)
SETTINGS_FROM |= dict.fromkeys(("Tile", "Upsample", "ReverseSequence", "Gather", "ArrayFeatureExtractor"), 1)
SETTINGS_FROM |= dict.fromkeys(USUAL_ACTIVATIONS, 4)


def _plain(function: Callable[..., Tensor]) -> Operator:
    return lambda _, *inputs: function(*inputs)


def _gemm(node: Attributes, left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    product = (left.T if node.get("transA") else left) @ (right.T if node.get("transB") else right)
    scaled: Tensor = product * node.get("alpha", 1)
    return scaled if bias is None else scaled + bias * node.get("beta", 1)


def _layer_norm(node: Attributes, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return functional.layer_norm(x, x.shape[node.get("axis", -1) :], weight, bias, node.get("epsilon", 1e-5))


def _group_norm(node: Attributes, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.group_norm(x, node.get("num_groups", x.shape[1]), weight, bias, node.get("epsilon", 1e-5))


def _reshape(node: Attributes, x: Tensor, shape: Any) -> Tensor:
    sizes = [x.shape[axis] if size == 0 else size for axis, size in enumerate(ints(node, "shape", shape))]
    return x.reshape(sizes)


def _squeeze(node: Attributes, x: Tensor, axes: Any = None) -> Tensor:
    return x.squeeze(ints(node, "axes", axes) or list(range(1, x.ndim)))


def _unsqueeze(node: Attributes, x: Tensor, axes: Any = None) -> Tensor:
    places = ints(node, "axes", axes)
    return reduce(Tensor.unsqueeze, sorted(place % (x.ndim + len(places)) for place in places), x)


def _split(node: Attributes, x: Tensor, sizes: Any = None) -> tuple[Tensor, ...]:
    axis = node.get("axis", 0)
    return torch.split(x, ints(node, "split", sizes) or -(-x.shape[axis] // node["outputs"]), axis)


def _slice(
    node: Attributes, x: Tensor, starts: Any = None, ends: Any = None, axes: Any = None, steps: Any = None
) -> Tensor:
    first, last = ints(node, "starts", starts), ints(node, "ends", ends)
    along, strides = ints(node, "axes", axes) or range(len(first)), ints(node, "steps", steps) or [1] * len(first)
    for axis, start, end, step in zip(along, first, last, strides, strict=True):
        if step > 0:
            x = x[(slice(None),) * (axis % x.ndim) + (slice(start, end, step),)]
        else:
            x = x.index_select(axis, torch.tensor(range(x.shape[axis])[start:end:step]))
    return x


def _gather(node: Attributes, x: Tensor, positions: Any) -> Tensor:
    axis = node.get("axis", 0) % x.ndim
    if isinstance(positions, Tensor):
        return x[(slice(None),) * axis + (positions.long(),)]
    if not positions.ndim:
        return x.select(axis, int(positions))
    places = torch.from_numpy(positions.ravel().astype(np.int64) % x.shape[axis])
    return x.index_select(axis, places).reshape(*x.shape[:axis], *positions.shape, *x.shape[axis + 1 :])


def _softmax(function: Callable[..., Tensor], node: Attributes, x: Tensor) -> Tensor:
    if node["opset"] >= 13:
        return function(x, node.get("axis", -1))
    return function(x.flatten(node.get("axis", 1)), -1).reshape(x.shape)  # over all axes from that one on


def _reverse_sequence(node: Attributes, x: Tensor, _: Any) -> Tensor:
    """Every sample has the whole length."""
    return x.index_select(axis := node.get("time_axis", 0), torch.arange(x.shape[axis] - 1, -1, -1))


def _normalizer(node: Attributes, x: Tensor) -> Tensor:
    kind = node.get("norm", "MAX")
    size = x.amax(1, True) if kind == "MAX" else x.abs().sum(1, True) if kind == "L1" else (x * x).sum(1, True)
    size = torch.where(size == 0, 1, size)
    return x / (size.sqrt() if kind == "L2" else size)


def _reduce(function: Callable[..., Tensor], node: Attributes, x: Tensor, axes: Any = None) -> Tensor:
    return function(x, ints(node, "axes", axes) or list(range(x.ndim)), keepdim=bool(node.get("keepdims", 1)))


def _clip(node: Attributes, x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    bounds: list[Any] = [
        node.get(name) if given is None else given.item() for name, given in (("min", low), ("max", high))
    ]
    return x.clamp(*bounds) if None in bounds else functional.hardtanh(x, *bounds)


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
    "Softmax": partial(_softmax, torch.softmax),
    "LogSoftmax": partial(_softmax, torch.log_softmax),
    **{name: partial(step_by_step, name) for name in USUAL_ACTIVATIONS},
    "Conv": spatial.conv,
    "ConvTranspose": spatial.conv_transpose,
    "Gemm": _gemm,
    "MaxPool": spatial.max_pool,
    "AveragePool": spatial.average_pool,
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
    "Expand": lambda node, x, shape: x.expand(np.broadcast_shapes(x.shape, ints(node, "shape", shape))),
    "Concat": lambda node, *inputs: torch.cat(inputs, node["axis"]),
    "Split": _split,
    "Slice": _slice,
    "Gather": _gather,
    "Pad": spatial.pad,
    "Resize": spatial.resize,
    "Upsample": spatial.upsample,
    "Tile": lambda node, x, repeats: x.repeat(ints(node, "repeats", repeats)),
    "ReverseSequence": _reverse_sequence,
    "Stack": lambda _, *inputs: torch.stack(inputs),  # the steps of an unrolled Loop
    "ArrayFeatureExtractor": lambda _, x, places: _gather({"axis": -1}, x, places.ravel()),
    "Normalizer": _normalizer,
    "ReduceMean": partial(_reduce, torch.mean),
    "ReduceSum": partial(_reduce, torch.sum),
    "ReduceMax": partial(_reduce, torch.amax),
    "ReduceMin": partial(_reduce, torch.amin),
    "Clip": _clip,
    "Dropout": _dropout,
    "Cast": _cast,
    "CastLike": lambda _, x, like: x.to(like.dtype),
}
